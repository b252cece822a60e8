"""Checks and benchmarks that need a CUDA GPU."""
