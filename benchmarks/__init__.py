"""Measurements of speed, memory, error rates and recovery: `python -m benchmarks --help`."""
