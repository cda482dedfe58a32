"""Octavo's own exceptions."""


class ModelError(ValueError):
    """A file or a message is not a model that can be read. The text is one line, and names the cause."""


class OutsideFolderError(ModelError):
    """A model names a file outside its folder. Older releases of onnxruntime would read it."""


class TooLargeError(ModelError):
    """A model that may well be valid is past one of Octavo's limits."""


class RewriteError(ModelError):
    """A rule raised, or onnxruntime refuses the rewritten model although it opens the original. It is Octavo's bug."""


class RewriteWarning(RuntimeWarning):
    """Rewriting failed, so the session runs the original model, at stock speed."""
