"""Generalised linear models, for binary and count targets."""
