"""A layer is a function of a `RandomGraph` and a float value, which adds nodes and returns a float value."""
