"""The version, as a literal: asking importlib.metadata for it would slow every start."""

VERSION = "0.1.0"
