"""Octavo's own exceptions."""


class ModelError(ValueError):
    """A file or a message is not a model that can be read. The text is one line, and names the cause."""


class OutsideFolderError(ModelError):
    """A model names a file outside its folder. Older releases of onnxruntime would read it."""
