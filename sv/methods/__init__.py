"""Floor 2: methods on arrays, knowing no paths."""
