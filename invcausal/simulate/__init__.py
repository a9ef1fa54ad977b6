"""Data with a known causal graph, and scores for how much of it a method recovers.

Examples
--------
>>> from invcausal.simulate import random_data, score
>>> data = random_data(8, environments=5, rows=200, rng=0)
>>> data.X.shape
(1000, 8)
>>> score(data.parents[:1], data).precision
1.0
"""

from invcausal.simulate.family import random_data, random_sem
from invcausal.simulate.interventions import Do, Scale, Shift
from invcausal.simulate.sample import Sample
from invcausal.simulate.scores import Score, score
from invcausal.simulate.sem import LinearSEM

__all__ = [
    "Do",
    "LinearSEM",
    "Sample",
    "Scale",
    "Score",
    "Shift",
    "random_data",
    "random_sem",
    "score",
]
