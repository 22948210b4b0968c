"""Compiling, caching and launching kernels: the way from a plan to running threads."""
