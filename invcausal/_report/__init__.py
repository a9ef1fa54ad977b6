"""Results as text, HTML and networkx graphs."""
