"""Replaces products, convolutions and the nodes between them by Octavo's operators."""
