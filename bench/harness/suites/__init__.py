"""The benchmarks of each feature."""
