"""The types and sizes of a graph's values, and the values that follow from constants."""
