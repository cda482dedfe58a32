"""Leaves the padding out of a transformer's layers, by packing the tokens that matter into one sequence."""
