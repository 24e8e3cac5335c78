"""Floor 3: methods applied to files."""
