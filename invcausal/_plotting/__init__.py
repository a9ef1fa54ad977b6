"""Pictures of graphs and results, in matplotlib."""
