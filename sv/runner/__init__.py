"""Floor 4: steps, recipes and the command line."""
