"""Recognizes patterns in a graph. Nothing here changes it."""
