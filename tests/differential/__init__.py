"""Random graphs, run by onnxruntime as written and by Octavo. docs/architecture.md says how to run more of them."""
