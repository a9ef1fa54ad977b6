"""Finding the sets that a model accepts. It knows a model only by its protocol."""
