"""Embedding networks and their training. Only `settings` loads without torch."""
