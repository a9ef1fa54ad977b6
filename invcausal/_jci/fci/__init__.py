"""Fast causal inference (FCI): from tests of independence to a partial ancestral graph.

Every mark is a statement about ancestry that tests have shown, whether or not its edge is real. So
a search that stops early leaves too many edges, but no wrong mark.

The skeleton comes from `guided.py`, which starts from the shift model, or else from `skeleton.py`.
"""
