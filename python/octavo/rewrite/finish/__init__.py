"""Makes the rewritten graph safe to hand to onnxruntime."""
