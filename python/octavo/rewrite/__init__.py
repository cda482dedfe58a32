"""The graph rewriter. `pipeline` lists its stages, and docs/architecture.md describes them."""
