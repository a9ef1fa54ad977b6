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

from invcausal.simulate.benchmarking import benchmark, plot_benchmark
from invcausal.simulate.interventions import Do, Scale, Shift
from invcausal.simulate.scenarios import SCENARIOS, Scenario, random_data, random_sem
from invcausal.simulate.scores import Score, score
from invcausal.simulate.sem import LinearSEM, Sample
from invcausal.simulate.tasks import ChainData, ShiftTask, chain_data, colored_mnist, unit_test_data

__all__ = [
    "SCENARIOS",
    "ChainData",
    "Do",
    "LinearSEM",
    "Sample",
    "Scale",
    "Scenario",
    "Score",
    "Shift",
    "ShiftTask",
    "benchmark",
    "chain_data",
    "colored_mnist",
    "plot_benchmark",
    "random_data",
    "random_sem",
    "score",
    "unit_test_data",
]
