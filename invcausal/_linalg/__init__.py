"""Compiled linear algebra and distribution tails, shared by every method."""
