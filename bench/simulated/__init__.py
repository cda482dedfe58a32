"""The speed of the kernels on CPUs that are not at hand, by simulation."""
