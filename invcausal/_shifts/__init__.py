"""Whole graphs from the changes between environments."""
