"""`discover`: a whole graph, from the shift model or from ICP on each column."""
