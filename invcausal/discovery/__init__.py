"""The discovery methods and their results."""
