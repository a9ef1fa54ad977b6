"""Building and drawing networkx graphs."""
