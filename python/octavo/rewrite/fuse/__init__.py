"""Joins several nodes into one of Octavo's."""
