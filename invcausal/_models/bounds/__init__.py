"""Branch and bound for the tests of nested fits, and the local search beside it."""
