"""Comparison of the current code's outputs with the records under tests/fixtures."""
