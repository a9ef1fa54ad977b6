"""Reading input into a problem, and the moments of its environments."""
