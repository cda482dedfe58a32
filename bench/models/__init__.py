"""Recipes for the models that are timed. `python -m bench.models` times them."""
