"""Causal discovery via invariance."""

__version__ = "0.1.0"
