"""What the benchmarks share: the engines, the limits of the core, and tables."""
