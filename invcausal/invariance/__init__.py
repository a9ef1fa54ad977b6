"""Is this set invariant? The tests that a search can ask."""
