"""Searching the subsets of the variables, asking a test about each."""
