"""From a graph to answers: what changed, by how much, and what if."""
