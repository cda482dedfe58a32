"""Octavo's own exception."""


class ModelError(ValueError):
    """A file or a message is not a model that can be read. The text is one line, and names the cause."""
