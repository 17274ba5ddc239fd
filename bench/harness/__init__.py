"""Runs the benchmarks, and builds the virtual networks that they and the tests use."""
