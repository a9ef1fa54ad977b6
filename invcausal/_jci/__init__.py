"""Joint causal inference: contexts, tests of independence, FCI and LCD."""
