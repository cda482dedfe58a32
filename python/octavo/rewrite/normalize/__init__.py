"""Clears the graph of what would hide a pattern."""
