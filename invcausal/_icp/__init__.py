"""Invariant causal prediction: the call, its search, its result and its diagnosis."""
