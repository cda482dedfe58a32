"""onnxruntime optimizes the rewritten model too. These rules keep it from doing what it would get wrong."""
