"""Rigs for the tests and the benchmarks."""
