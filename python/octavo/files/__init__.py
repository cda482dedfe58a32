"""Models, their weights and their inputs, as files."""
