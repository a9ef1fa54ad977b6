"""How the environments of this data set tend to differ, measured on the fitted mechanisms.

Real runs drift, and real mechanisms misfit where their parents are moved far. Neither should count
as evidence of a direction, so the model learns how much of each is usual.
"""

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._shifts.mechanisms import Mechanisms
from invcausal._shifts.score import Habits

# A drift of a twentieth of the noise's standard deviation is no change, however many rows show it.
FIRST_HABITS = Habits(change=0.15, misfit=0.1, level_drift=0.05, spread_drift=0.05)
_DRIFTS = np.sqrt(2) ** np.arange(7)  # times the first; anything larger is a change
# The log prior against each step of drift. Without it, the one shift of a small system is a drift.
_STEP_COST = 2.0


def measure_habits(found: Mechanisms, habits: Habits) -> Habits:
    """One step of expectation and maximisation from `habits`."""
    told = ~np.isnan(found.moved)
    changed, moved = found.changed[told], found.moved[told]
    change, misfit = habits.change, habits.misfit
    for _ in range(10):  # with a few changes' worth of prior
        own = changed * change / (change + (1 - change) * misfit * moved)
        exposed = changed - own + (1 - changed) * moved * (1 - misfit) / (1 - misfit * moved)
        change = min((own.sum() + 1) / (len(own) + 7), 0.5)
        misfit = min(((changed - own).sum() + 0.3) / (exposed.sum() + 3), 0.95)
    rates = np.minimum(FIRST_HABITS.change + misfit * moved, 0.95)
    levels = found.misses[told] / found.deviations[told]
    level_drift = _drift(levels, found.level_errors[told], rates, FIRST_HABITS.level_drift)
    spread_drift = _drift(
        found.ratios[told], found.spread_errors[told], rates, FIRST_HABITS.spread_drift
    )
    return Habits(float(change), float(misfit), level_drift, spread_drift)


def differ(one: Habits, other: Habits) -> bool:
    """Whether they are far enough apart to score everything again."""

    def features(habits: Habits) -> Floats:
        rates = np.array([habits.change, habits.change + (1 - habits.change) * habits.misfit])
        return np.log([*(rates / (1 - rates)), habits.level_drift**2, habits.spread_drift**2])

    return bool(np.abs(features(one) - features(other)).max() > 1)


def _drift(values: Floats, errors: Floats, rates: Floats, least: float) -> float:
    """The likeliest drift, if each value is normal but for a change of Cauchy's law."""
    variances = errors + 2 * (least * _DRIFTS[:, None]) ** 2  # the common value has drifted too
    kept = np.exp(-(values**2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
    evidence = np.log((1 - rates) * kept + rates / (np.pi * (1 + values**2))).sum(axis=1)
    return float(least * _DRIFTS[(evidence - _STEP_COST * np.arange(len(_DRIFTS))).argmax()])
