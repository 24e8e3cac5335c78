"""Other audio, laid out as each licensed corpus is distributed. One module for each recipe."""
