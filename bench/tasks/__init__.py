"""Real tasks, on which Octavo's rounding is judged against the float model. docs/quantize.md has the results."""
