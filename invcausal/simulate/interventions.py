"""The ways in which an environment can change a node's equation, and the laws of its noise."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import e, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from invcausal._data.validators import read_number


@dataclass(frozen=True)
class Shift:
    """Add `by` to a node's noise.

    Parameters
    ----------
    by : float
        In the node's own units.

    See Also
    --------
    Scale, Do : The other interventions.
    LinearSEM.sample : Applies them.

    Examples
    --------
    >>> Shift(2.0)
    Shift(by=2.0)
    """

    by: float

    def __post_init__(self) -> None:
        read_number("Shift's by", self.by)


@dataclass(frozen=True)
class Scale:
    """Multiply the standard deviation of a node's noise by `by`.

    A `Shift` of the same node is not scaled, whichever is listed first.

    Parameters
    ----------
    by : float
        The factor.

    See Also
    --------
    Shift, Do : The other interventions.
    LinearSEM.sample : Applies them.

    Examples
    --------
    >>> Scale(1.5)
    Scale(by=1.5)
    """

    by: float

    def __post_init__(self) -> None:
        read_number("Scale's by", self.by, 0)


@dataclass(frozen=True)
class Do:
    """Cut a node's incoming edges and set it to `value`, plus noise of standard deviation `sd`.

    Parameters
    ----------
    value : float
        The node's new mean.
    sd : float
        Its new standard deviation. By default the node is constant.

    See Also
    --------
    Shift, Scale : Interventions that keep the node's parents.
    LinearSEM.sample : Applies them.

    Examples
    --------
    >>> Do(3.0)
    Do(value=3.0, sd=0)
    """

    value: float
    sd: float = 0

    def __post_init__(self) -> None:
        read_number("Do's value", self.value)
        read_number("Do's sd", self.sd, 0)


Intervention = Shift | Scale | Do
Environment = Mapping[Hashable, Intervention | Sequence[Intervention]]
Design = dict[Hashable, dict[Hashable, tuple[Intervention, ...]]]

KINDS: dict[str, Callable[[np.random.Generator], tuple[Intervention, ...]]] = {
    "shift+scale": lambda rng: (Shift(rng.normal(0, 2)), Scale(rng.uniform(1, 2))),
    "shift": lambda rng: (Shift(rng.normal(0, 2)),),
    "scale": lambda rng: (Scale(rng.uniform(1, 2)),),
    "do": lambda rng: (Do(rng.normal(0, 2)),),
}


def read_design(
    interventions: Iterable[Environment] | Mapping[Hashable, Environment],
    nodes: Container[Hashable],
) -> Design:
    """Return a checked copy in the form ``{label: {node: tuple of interventions}}``."""
    labelled = (
        interventions.items() if isinstance(interventions, Mapping) else enumerate(interventions)
    )
    design = {label: _read_environment(label, changes, nodes) for label, changes in labelled}
    if not design:
        raise ValueError("interventions has no environment. Pass [{}] for observational data.")
    return design


def _read_environment(
    label: Hashable, changes: object, nodes: Container[Hashable]
) -> dict[Hashable, tuple[Intervention, ...]]:
    if not isinstance(changes, Mapping):
        raise TypeError(
            f"Environment {label!r} must be a mapping {{node: intervention}}, not {changes!r}. "
            "Pass one mapping per environment, as in [{}, {'x1': Shift(2)}]."
        )
    checked = {}
    for node, change in changes.items():
        where = f"Environment {label!r} intervenes on {node!r}"
        if node not in nodes:
            raise ValueError(f"{where}, which is not a node of the graph.")
        steps = tuple(change) if isinstance(change, list | tuple) else (change,)
        if not all(isinstance(step, Intervention) for step in steps):
            raise TypeError(f"{where} with {change!r}. Use Shift, Scale, Do or a list of them.")
        if len(steps) > 1 and any(isinstance(step, Do) for step in steps):
            raise ValueError(f"{where} with Do, which replaces the equation and must stand alone.")
        checked[node] = steps
    return checked


# --------------------------------------------------------------------------------------------------
# Noise laws with mean 0 and variance 1.
# --------------------------------------------------------------------------------------------------

Law = Callable[[np.random.Generator, int], ArrayLike]
Seed = int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None

LAWS: dict[str, Law] = {
    "gaussian": lambda rng, size: rng.standard_normal(size),
    "uniform": lambda rng, size: rng.uniform(-sqrt(3), sqrt(3), size),
    "laplace": lambda rng, size: rng.laplace(0, sqrt(1 / 2), size),
    "t5": lambda rng, size: rng.standard_t(5, size) / sqrt(5 / 3),
    "t3": lambda rng, size: rng.standard_t(3, size) / sqrt(3),
    "lognormal": lambda rng, size: (rng.lognormal(0, 1, size) - sqrt(e)) / sqrt(e * (e - 1)),
}


def noise_law(noise: str | Law) -> Law:
    """Return the function behind a `noise=` option."""
    if callable(noise):
        return noise
    if not isinstance(noise, str) or noise not in LAWS:
        raise ValueError(
            f"noise must be one of {list(LAWS)} or a function (rng, size), not {noise!r}."
        )
    return LAWS[noise]


def draw_noise(noise: str | Law, rng: np.random.Generator, size: int) -> NDArray[np.float64]:
    """Return `size` independent draws."""
    draws = np.asarray(noise_law(noise)(rng, size), dtype=np.float64)
    if draws.shape != (size,):
        raise ValueError(f"noise(rng, {size}) must return shape ({size},), not {draws.shape}.")
    if not np.isfinite(draws).all():
        raise ValueError("noise(rng, size) returned values that are not finite.")
    return draws
