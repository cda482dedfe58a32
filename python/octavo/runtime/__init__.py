"""Opening a model in onnxruntime, in Octavo's session or in another library's."""
