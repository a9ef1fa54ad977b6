"""Families of problems for a benchmark, some of which break a method's assumptions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from invcausal._data.validators import read_number
from invcausal.simulate.family import random_sem
from invcausal.simulate.interventions import Shift
from invcausal.simulate.noise import Law, Seed
from invcausal.simulate.sem import Sample


@dataclass(frozen=True)
class Scenario:
    """The benchmark family at some settings. Call it with an `rng` to draw a `Sample`.

    Parameters
    ----------
    p, environments, rows, degree, min_weight, noise, kind, hidden
        As for `random_data`.
    target_shift : float
        The last environment also shifts the target by this much.
    bend : float
        Each covariate x is observed as ``x + bend * x * |x| / std(x)``. The graph stays the same,
        but the target is no longer linear in its parents.

    See Also
    --------
    benchmark : Runs methods on scenarios.
    random_data : One problem of the family.

    Examples
    --------
    >>> [scenario.name for scenario in Scenario(p=5).vary(noise=["gaussian", "t5"])]
    ['p=5', 'p=5, noise=t5']
    >>> Scenario(p=5)(0).X.shape
    (1000, 5)
    """

    p: int = 8
    environments: int = 5
    rows: int = 200
    degree: float = 3
    min_weight: float = 0.5
    noise: str | Law = "gaussian"
    kind: str = "shift+scale"
    hidden: int = 0
    target_shift: float = 0.0
    bend: float = 0.0

    @property
    def name(self) -> str:
        """The settings that differ from the defaults."""
        own, default = vars(self), vars(Scenario())
        changed = (name for name in own if not np.array_equal(own[name], default[name]))
        return ", ".join(f"{k}={getattr(own[k], '__name__', own[k])}" for k in changed) or "default"

    def vary(self, **choices: Iterable[Any]) -> list["Scenario"]:
        """This scenario at every combination of the given values."""
        for name, values in choices.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"{name} must be a list of values, such as [{values!r}].")
        combinations = product(*choices.values())
        return [replace(self, **dict(zip(choices, own, strict=True))) for own in combinations]

    def __call__(self, rng: Seed = None) -> Sample:
        rng, bend = np.random.default_rng(rng), read_number("bend", self.bend, 0)
        sem = random_sem(
            self.p,
            degree=self.degree,
            min_weight=self.min_weight,
            noise=self.noise,
            hidden=self.hidden,
            rng=rng,
        )
        design = sem.random_interventions(self.environments, kind=self.kind, rng=rng)
        if self.target_shift:
            design[self.environments - 1][sem.target] = (Shift(self.target_shift),)
        data = sem.sample(self.rows, design, rng=rng)
        return (
            replace(data, X=data.X + bend * data.X * data.X.abs() / data.X.std()) if bend else data
        )


Draw = Callable[[np.random.Generator], Sample]

SCENARIOS: dict[str, Draw] = {
    "default": Scenario(),
    "more rows": Scenario(rows=2000),
    "more variables": Scenario(p=20),
    "dense": Scenario(degree=6),
    "t5 noise": Scenario(noise="t5"),
    "lognormal noise": Scenario(noise="lognormal"),
    "shifts only": Scenario(kind="shift"),
    "scales only": Scenario(kind="scale"),
    "do interventions": Scenario(kind="do"),
    "hidden confounder": Scenario(hidden=1),
    "shifted target": Scenario(target_shift=1),
    "nonlinear": Scenario(bend=1),
}
