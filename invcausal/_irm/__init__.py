"""Linear invariant risk minimisation."""
