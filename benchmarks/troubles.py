"""Simulated studies with the troubles of real data, from which the shift model's rules are fitted.

A study is a random system under a random design. A trouble changes its mechanisms, adds hidden
causes, changes what environments do, or spoils the measurements. Several may come at once.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

MECHANISMS = (
    "amounts",
    "saturation",
    "networks",
    "products",
    "categories",
    "switches",
    "unsteady noise",
)
HIDDEN = ("hidden pairs", "hidden factor", "moving factor", "unmeasured columns", "selection")
ENVIRONMENTS = ("batch offset", "batch scale", "broad shifts", "trend", "rescaling", "equal shifts")
MEASUREMENTS = ("exponentials", "counts", "dropout", "thresholds", "noisy sensors", "bent sensors")
OTHERS = ("heavy tails", "bad rows", "bad cells", "feedback", "a total", "cell types", "a survey")
TROUBLES = MECHANISMS + HIDDEN + ENVIRONMENTS + MEASUREMENTS + OTHERS

# How many times as often as the others these come, since they are the hardest to learn.
_MORE_COMMON = {
    "moving factor": 4.5,
    "hidden pairs": 4.5,
    "networks": 5,
    "trend": 3,
    "rescaling": 4,
    "unmeasured columns": 2,
    "categories": 2,
    "batch scale": 2,
    "broad shifts": 2,
}

_LAWS = {
    "normal": stats.norm(),
    "t": stats.t(5),
    "uniform": stats.uniform(),
    "lognormal": stats.lognorm(0.8),
    "exponential": stats.expon(),
}


class Design(NamedTuple):
    """The size of a study, and what its experiments do."""

    columns: int = 8
    degree: float = 2.6
    shape: str = "random"  # or "hubs", "tree", or "sensors": columns that a few sources drive
    weights: tuple[float, float] = (0.5, 1.2)
    signal: float | None = None  # if given, the parents' part has about so many noises' spread
    noise: str = "normal"
    experiments: int = 5
    targets: int = 1  # of each experiment
    kind: str = "shift"  # or "scale", "both", "cut" (from the parents), "hold", "slopes", "calm"
    strength: tuple[float, float] = (1.5, 3.0)
    rows: int = 300  # of each experiment
    control: float = 1  # its rows, relative to an experiment's; 0 for none
    curvature: float = 0.0  # of every mechanism: real ones are never quite straight
    drift: float = 0.0  # of every level between environments, in standard deviations of the noise
    dosed: bool = False  # every environment sets the first column, almost exactly
    bent: bool = False  # the mechanisms are neural networks, whatever else the troubles are
    levels: int = 0  # if given, the first column is a category of so many
    idle: int = 0  # further environments, in which no experiment is made


class Study(NamedTuple):
    """The table, and the truth about it. Matrices are indexed by (cause, effect)."""

    table: pd.DataFrame
    env: np.ndarray
    edges: np.ndarray
    direct: np.ndarray  # also the paths that no column blocks, as it is measured
    ancestors: np.ndarray
    changed: np.ndarray  # (columns, environments): the environment acts on its own mechanism
    targets: dict[int, list[int]]  # what the experimenter aimed at
    nothing_hidden: bool  # no hidden cause, noisy measurement or feedback joins two columns


def random_design(rng: np.random.Generator) -> Design:
    """From a wide range of sizes, densities and experiments."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    screen = rng.random() < 0.16  # with an experiment for each column
    columns = pick(2, 2, 3, 3, 3, 4, 4, 5, 6, 8, 8, 9, 9, 10, 10, 12, 16, 20, pick(20, 30))
    dense = pick(6, 8) if columns < 12 else 2
    degree = pick(pick(0.3, 1), 1.5, 2, 2, 2.6, 2.6, 3, 3, 4, dense, dense if screen else 2)
    degree = max(degree, 1.5) if columns < 5 else degree
    weak = rng.uniform(0.4, 2)
    design = Design(
        columns=columns,
        degree=degree,
        shape=pick(*["random"] * 6, "hubs", "sensors", "sensors"),
        weights=pick((0.5, 1.2), (0.5, 1.0), (0.5, 1.0), (0.1, 1.0), (0.3, 1.5)),
        signal=pick(None, None, None, None, rng.uniform(0.4, 1.2), rng.uniform(1, 3), 8),
        noise=pick(*["normal"] * 5, *_LAWS),
        experiments=pick(
            rng.integers(1, 5), 4, 5, rng.integers(columns // 2, columns + 1), columns
        ),
        targets=pick(1, 1, 1, 2 if columns > 3 else 1, max(round(columns / 5), 1)),
        kind=pick("shift", "shift", "shift", "both", "both", "scale", "cut", "cut", "hold"),
        strength=pick((1.5, 3.0), (1.5, 3.0), (0.0, 3.5), (0.0, 3.5), (weak, 2 * weak), (2.0, 8.0)),
        rows=pick(50, 100, 200, 200, 300, 300, 500, 500, 1000, 2000 if columns < 12 else 300),
        control=pick(1, 1, 1, 1, 1, 4, 0),
        curvature=pick(0, 0, 0, 0, 0.01, 0.05),
        drift=pick(0, 0, 0, 0, 0.03, 0.08),
        dosed=rng.random() < 0.04,
    )
    if design.shape == "sensors" and rng.random() < 0.6:  # precise, and pushed far
        design = design._replace(signal=pick(3, 8), strength=(2.0, 8.0), curvature=pick(0.02, 0.1))
        screen |= rng.random() < 0.4
    if columns < 5 and rng.random() < 0.6:
        design = design._replace(experiments=pick(1, 1, 2), targets=1, rows=pick(200, 500, 1000))
    if screen:
        design = design._replace(experiments=columns, targets=1, rows=pick(200, 500))
    elif rng.random() < 0.03:  # many environments of a few rows
        design = design._replace(experiments=rng.integers(10, 60), rows=pick(2, 3, 5, 15))
    return design


def small_design(rng: np.random.Generator) -> Design:
    """A few columns in a chain or a tree, and an experiment or two, as in a focused study."""
    return Design(
        columns=rng.choice([2, 3, 3, 3, 4, 4, 5]),
        shape="tree",
        weights=(0.5, 1.5),
        experiments=rng.choice([1, 1, 2, 2, 3]),
        kind=rng.choice(["shift"] * 4 + ["both", "scale", "cut", "hold"]),
        strength=(0.5, 4.0),
        rows=rng.choice([100, 300, 500, 1000, 1000]),
    )


def subtle_design(rng: np.random.Generator) -> Design:
    """Experiments that change slopes, remove noise, or change the mix of many categories."""
    design = small_design(rng)._replace(experiments=rng.integers(1, 8))
    if rng.random() < 0.4:
        return design._replace(levels=rng.integers(3, 14), kind="shift", strength=(0.3, 1.5))
    return design._replace(kind=rng.choice(["slopes", "calm"]))


def sites_design(rng: np.random.Generator) -> Design:
    """Many small environments, such as shops or days, of which a few stand out."""
    design = random_design(rng)._replace(columns=rng.choice([2, 3, 3, 4, 6, 10]), dosed=False)
    design = design._replace(degree=min(design.degree, 3), targets=1, control=1)
    idle, rows = round(np.exp(rng.uniform(2, 5.7))), rng.choice([4, 8, 8, 15, 30, 60])
    return design._replace(experiments=rng.integers(1, 9), idle=idle, rows=rows)


def screen_design(rng: np.random.Generator) -> Design:
    """An experiment for each of many columns, in a precise device or in a network."""
    design, columns = random_design(rng), rng.choice([10, 10, 14, 20])
    design = design._replace(columns=columns, experiments=columns, targets=1, dosed=False)
    design = design._replace(degree=rng.choice([1.5, 2, 3, 7 if columns == 10 else 2]), rows=400)
    if rng.random() < 0.3:
        return design._replace(shape="sensors", signal=8, strength=(2.0, 8.0), curvature=0.05)
    return design._replace(shape="random", bent=True, kind=rng.choice(["cut", "shift", "both"]))


def random_troubles(design: Design, rng: np.random.Generator) -> set[str]:
    """Up to three. A study of very few columns, or a large screen, more often has none."""
    controlled = design.columns < 5 or min(design.columns, design.experiments) >= 10
    count = rng.choice(4, p=[0.58, 0.33, 0.08, 0.01] if controlled else [0.3, 0.52, 0.15, 0.03])
    common = np.array([_MORE_COMMON.get(name, 1) for name in TROUBLES])
    troubles = set(rng.choice(TROUBLES, count, replace=False, p=common / common.sum()).tolist())
    if design.shape == "tree" and rng.random() < 0.6:  # its mechanisms at most
        troubles = set(rng.choice([*MECHANISMS, *["none"] * 7], 1).tolist()) - {"none"}
    if design.bent:
        troubles.add("networks")
    if design.shape == "sensors" and rng.random() < 0.25:  # physical laws multiply
        troubles.add("products")
    if "rescaling" in troubles and rng.random() < 0.6:  # as between sites, with no experiment
        troubles |= {
            "no experiments",
            rng.choice(["unmeasured columns", "proxies", "rescaling", "rescaling"]),
        }
    elif not troubles and rng.random() < 0.06:
        troubles = {"no experiments"}
    return troubles


def draw_study(design: Design, troubles: Collection[str], rng: np.random.Generator) -> Study:
    """The columns come in a random order."""
    unmeasured = rng.integers(1, design.columns // 2 + 2)
    unmeasured *= "unmeasured columns" in troubles or "proxies" in troubles
    weights = _draw_weights(design, design.columns + unmeasured * ("proxies" not in troubles), rng)
    # The columns that many others depend on are the likeliest to be unmeasured.
    missing = np.argsort(-rng.normal(np.count_nonzero(weights, axis=1), 1.5))[:unmeasured]
    if "proxies" in troubles:  # each of those has an effect that is measured in its place
        weights = np.pad(weights, (0, unmeasured))
        weights[missing, range(-unmeasured, 0)] = 1
    weights = np.abs(weights) if "amounts" in troubles else weights
    sizes = [round(design.rows * design.control)] + [design.rows] * design.experiments
    sizes = sizes if design.control else [design.rows] * max(design.experiments, 2)
    sizes += [design.rows] * design.idle
    env = np.repeat(range(len(sizes)), sizes)
    aimed = _draw_targets(design, troubles, weights, len(sizes), rng)
    loadings = _hidden_loadings(design, troubles, len(weights), rng)
    noise, changed = _draw_noise(design, troubles, aimed, loadings, env, rng)
    if "feedback" in troubles:
        weights = _with_feedback(weights, rng)
        values = noise @ np.linalg.inv(np.eye(len(weights)) - weights)
        levels = np.zeros(len(weights), int)
    else:
        values, levels = _run_system(design, troubles, weights, noise, aimed, env, rng)
    if "selection" in troubles:
        chosen = stats.zscore(values[:, rng.permutation(len(weights))[-2:]] + 1e-9 * noise[:, :1])
        kept = rng.normal(chosen.sum(axis=1)) > rng.uniform(-1.5, 0)
        kept[np.unique(env, return_index=True)[1]] = True
        values, env = values[kept], env[kept]
    blurred = _measure(troubles, values, levels, env, rng)

    edges = weights != 0
    missing = np.isin(range(len(weights)), missing)
    shown = rng.permutation(np.flatnonzero(~missing))
    changed |= _paths(edges, missing).T @ (changed & missing[:, None])
    table = pd.DataFrame(values[:, shown])
    for place in np.flatnonzero(levels[shown] > 2):
        table[place] = pd.Categorical(table[place])
    through = missing, missing | blurred, np.ones_like(missing)
    truth = [_paths(edges, inner)[np.ix_(shown, shown)] for inner in through]
    targets = {e: np.flatnonzero(aimed[shown, e]).tolist() for e in range(len(sizes))}
    joined = not {"selection", "feedback", "trend"}.isdisjoint(troubles)
    hidden = len(loadings) or unmeasured or blurred.any() or joined
    study = Study(
        table, env, *truth, changed[shown], {e: t for e, t in targets.items() if t}, not hidden
    )
    return _with_total(study, rng) if "a total" in troubles and not levels.any() else study


def _paths(edges: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The pairs that a directed path joins, with only `inner` nodes on the way."""
    reach = edges.copy()
    for via in np.flatnonzero(inner):
        reach[reach[:, via]] |= reach[via]
    np.fill_diagonal(reach, False)
    return reach


def _signs(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.choice([-1.0, 1.0], shape)


def _draw_weights(design: Design, size: int, rng: np.random.Generator) -> np.ndarray:
    """Upper triangular. In a third of the systems all are positive, as among loads or delays."""
    appeal = np.triu(np.ones((size, size)), 1)
    if design.shape == "hubs":
        appeal /= (1 + np.arange(size)[:, None]) ** 1.5
    if design.shape == "sensors":
        sources = max(size // 2, 1)
        appeal[sources:] = appeal[:, :sources] = 0
        appeal *= rng.exponential(size=(size, 1))
    chances = np.minimum(appeal * design.degree * size / 2 / appeal.sum(), 0.9)
    if design.shape == "tree":
        later, chances = np.arange(1, size), np.zeros((size, size))
        chances[np.where(rng.random(size - 1) < 0.6, later - 1, rng.integers(later)), later] = 1
    signs = _signs(rng, size, size) if rng.random() < 2 / 3 else 1
    return (rng.random((size, size)) < chances) * rng.uniform(*design.weights, (size, size)) * signs


def _draw_targets(
    design: Design, troubles: Collection[str], weights: np.ndarray, count: int, rng
) -> np.ndarray:
    """By column and environment. Cell types differ in all their master regulators."""
    size, first = len(weights), int(design.control > 0)
    aimed, turns = np.zeros((size, count), bool), rng.permutation(size)
    if design.shape == "tree" and rng.random() < 0.6:  # the first experiment is on the root
        turns = np.roll(turns, first - turns.argmin())
    for e in range(first, count - design.idle):
        several = rng.permutation(size)[: design.targets]
        aimed[turns[e % size] if design.targets == 1 else several, e] = True
    if "cell types" in troubles:
        aimed[:, first:] = ~weights.any(axis=0)[:, None]
    return aimed & {"a survey", "no experiments"}.isdisjoint(troubles)


def _draw_noise(
    design: Design,
    troubles: Collection[str],
    aimed: np.ndarray,
    loadings: np.ndarray,
    env: np.ndarray,
    rng,
) -> tuple[np.ndarray, np.ndarray]:
    """All that enters a mechanism but its parents; and which mechanisms the environments change."""
    (size, count), rows = aimed.shape, len(env)
    law, changed = _LAWS[design.noise], aimed.copy()
    noise = (law.rvs((rows, size), random_state=rng) - law.mean()) / law.std()
    if "heavy tails" in troubles:
        noise = rng.standard_t(rng.uniform(2, 3.5), (rows, size))
    shifts = aimed * rng.uniform(*design.strength, aimed.shape) * _signs(rng, size, count)
    scales = np.where(aimed, rng.uniform(1, 2, aimed.shape), 1.0)
    shifts *= design.kind not in ("scale", "slopes", "calm")
    if design.kind in ("slopes", "calm"):
        scales = np.where(
            aimed, rng.choice([0.1, 0.3, 0.6, 1.0][: 3 + (design.kind == "slopes")]), 1
        )
    scales = {"shift": 1 + 0 * scales, "cut": 1 + 0 * scales, "hold": 1.0 * ~aimed}.get(
        design.kind, scales
    )
    if "amounts" in troubles:  # such as delays: skewed, never negative, and added up
        noise, shifts = np.abs(noise) ** rng.uniform(1, 2), np.abs(shifts)
    if "equal shifts" in troubles:
        shifts += np.roll(shifts, rng.integers(1, 3), axis=0)
    if "broad shifts" in troubles:
        shifts += rng.normal(0, rng.uniform(0.3, 2), aimed.shape)
    if "a survey" in troubles:  # groups of people differ a little, in many ways or in none
        shifts += rng.normal(0, rng.choice([0, 0.1, 0.3, 0.6]), aimed.shape) * (
            rng.random((size, 1)) < rng.uniform(0.2, 1)
        )
    if "rescaling" in troubles:
        common = rng.permutation(np.geomspace(1, rng.uniform(3, 25), count))
        rescaled = rng.random(size) < rng.choice([0.8, 1])
        rescaled[design.columns :] &= "proxies" not in troubles
        scales = scales * (common / np.median(common)) ** rescaled[:, None]
        changed |= np.ptp(scales, axis=1)[:, None] > 1
    if design.dosed:
        shifts[0], scales[0] = rng.normal(0, 2, count), rng.choice([1e-3, 0.03])
    changed |= shifts != 0
    noise *= scales.T[env] * rng.uniform(0.7, 1.3, size) ** rng.integers(2)
    noise += (shifts + design.drift * rng.normal(size=aimed.shape)).T[env]
    if "trend" in troubles:
        noise += np.outer(np.arange(rows) / design.rows, rng.normal(0, rng.uniform(0.2, 1), size))

    hidden = rng.normal(size=(rows, len(loadings)))
    if "rescaling" in troubles:
        hidden *= np.median(scales, axis=0)[env, None]
    if "moving factor" in troubles or ("a survey" in troubles and rng.random() < 0.5):
        moved = rng.permutation(count)[: rng.integers(1, 3)]
        hidden[:, -1] += (np.isin(range(count), moved) * rng.normal(0, 2, count))[env]
    held = (aimed & (design.kind == "hold")).T[env]
    return noise + ~held * (hidden @ loadings), changed


def _hidden_loadings(design: Design, troubles: Collection[str], size: int, rng) -> np.ndarray:
    """A row for each hidden cause."""
    reaches = []
    shared_noise = design.shape == "sensors" and rng.random() < 0.4
    if "hidden pairs" in troubles or "a survey" in troubles:
        causes = rng.integers(1, size // 4 + 2) + size // 2 * ("a survey" in troubles)
        reaches += rng.choice([2, 2, 2, 3, 4], causes).tolist()
    if not {"hidden factor", "moving factor", "a survey"}.isdisjoint(troubles):
        reaches.append(max(round(size * rng.choice([0.3, 0.5, 1, 1])), 2))
    loadings = np.zeros((len(reaches), size))
    for row, reach in zip(loadings, reaches, strict=True):
        row[rng.permutation(size)[:reach]] = rng.uniform(0.5, 1.5, min(reach, size))
        row *= _signs(rng, size) ** rng.integers(2) * rng.choice([0.6, 1, 1])
    for first in range(size // 2, size - 1, 3) if shared_noise else ():  # sensors side by side
        loadings = np.vstack(
            [rng.uniform(1, 2) * np.isin(range(size), [first, first + 1]), loadings]
        )
    return loadings


def _with_feedback(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Some edges, and some paths of two, are closed into loops that settle."""
    weights, ends = weights * 0.7, np.argwhere((weights != 0) | (weights @ weights != 0))
    for cause, effect in rng.permutation(ends)[: rng.integers(1, 4)]:
        weights[effect, cause] = rng.uniform(0.2, 0.5) * _signs(rng)
    return weights / max(np.abs(np.linalg.eigvals(weights)).max() / 0.8, 1)


def _run_system(
    design: Design,
    troubles: Collection[str],
    weights: np.ndarray,
    noise: np.ndarray,
    aimed: np.ndarray,
    env: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each column from its parents. Also returns its number of levels, or 0 for a quantity."""
    values, levels = np.zeros_like(noise), np.zeros(len(weights), int)
    if "categories" in troubles:
        levels = rng.choice([2, 2, 3, 3, 4], len(weights))
    elif "switches" in troubles:
        levels = rng.choice([0, 0, 0, 0, 2, 2, 4, rng.integers(5, 13)], len(weights))
    levels[0] = design.levels or levels[0]
    bend, signal, inner_noise = rng.uniform(0.3, 1), design.signal, rng.random() < 0.3
    if signal is None and not {"networks", "products", "categories"}.isdisjoint(troubles):
        signal = rng.uniform(0.8, 4)
    for j, slopes in enumerate(weights.T):
        parents, connected = values[:, slopes != 0], ~aimed[j, env]
        connected |= design.kind not in ("cut", "hold")
        if signal is not None or levels.any():
            parents = _standard(parents)
        effect = parents @ slopes[slopes != 0]
        if parents.size:
            effect = _bent(troubles, parents, slopes[slopes != 0], bend, rng)
            effect = (
                effect if signal is None else _standard(effect) * signal * rng.uniform(0.6, 1.4)
            )
        effect += design.curvature * effect.std() * np.tanh(_standard(effect)) ** 2
        spread = 1.0
        if "unsteady noise" in troubles and parents.size:
            spread = np.exp(bend * np.tanh(_standard(parents @ rng.normal(size=parents.shape[1]))))
        if "networks" in troubles and parents.size and inner_noise:
            effect = (
                _standard(
                    _bent(
                        troubles,
                        np.c_[parents, noise[:, j] / 2],
                        np.append(slopes[slopes != 0], 0.5),
                        bend,
                        rng,
                    )
                )
                * signal
            )
            spread = np.where(connected, 0.2, 1.0)
        if design.kind == "slopes":
            effect = effect * np.where(aimed[j, env], rng.choice([-1, 0.3, 2]), 1)
        values[:, j] = connected * effect + spread * noise[:, j]
        if levels[j]:
            cuts = np.quantile(values[:, j], np.cumsum(rng.dirichlet([2] * levels[j]))[:-1])
            values[:, j] = rng.permutation(levels[j])[np.digitize(values[:, j], cuts)]
    return values, levels


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


def _bent(
    troubles: Collection[str], parents: np.ndarray, slopes: np.ndarray, bend: float, rng
) -> np.ndarray:
    """The parents' part of a mechanism."""
    line = parents @ slopes
    if "networks" in troubles or "categories" in troubles:
        inner = parents @ rng.normal(size=(len(slopes), 6)) + rng.normal(size=6)
        units = np.tanh(inner) if rng.random() < 0.5 else np.maximum(inner, inner / 4)
        return bend * _standard(units @ rng.normal(size=6)) + (1 - bend) * _standard(line)
    if "products" in troubles:
        return np.prod(1 + bend * np.tanh(parents * slopes / 2), axis=1)
    if "saturation" in troubles:
        return 2.2 * np.tanh(parents * bend) @ slopes
    return line


def _measure(
    troubles: Collection[str],
    values: np.ndarray,
    levels: np.ndarray,
    env: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Spoil the quantities in place. Returns the columns that no longer show their true value."""
    X, count, blurred = values[:, levels == 0], env.max() + 1, np.zeros(len(levels), bool)
    size, lost = X.shape[1], np.zeros(X.shape[1], bool)
    unit = X[env == 0].std(axis=0) + 0.2 * X.std(axis=0) + 1e-9
    if "bent sensors" in troubles:
        X = X + rng.uniform(0.3, 1.2) * X * np.abs(X) / unit * (rng.random(size) < 0.8)
        unit = X.std(axis=0) + 1e-9
    if "noisy sensors" in troubles:
        X = rng.normal(X, unit * rng.uniform(0.05, rng.uniform(0.3, 0.8), size))
        lost[:] = True
    if "batch offset" in troubles:
        loadings = rng.choice([1, rng.uniform(0, 2)], size) * unit
        X = X + np.outer(rng.normal(0, rng.uniform(0.2, 1), count)[env], loadings)
    if "batch scale" in troubles:
        X = (X + rng.uniform(3, 8) * unit) * rng.lognormal(0, rng.uniform(0.05, 0.3), count)[
            env, None
        ]
    logs = ((X - np.median(X, axis=0)) / unit).clip(-9, 9)
    if "counts" in troubles:
        depth = rng.normal(0, rng.choice([0, 0, 0.4]), (len(X), 1))
        X = rng.poisson(np.exp(rng.uniform(-1, 3.5) + depth + rng.uniform(0.4, 1) * logs)) * 1.0
        lost[:] = True
    elif "exponentials" in troubles:
        X = np.where(rng.random(size) < 0.9, np.exp(rng.uniform(0.3, 1.2) * logs), X)
    elif "dropout" in troubles:
        X = X + rng.uniform(2, 4) * unit
    if "dropout" in troubles:
        X = X * (
            rng.random(X.shape) > rng.uniform(0.05, 0.5) * special.expit(2 - rng.random() * logs)
        )
        lost[:] = True
    if "thresholds" in troubles:
        cut = rng.random(size) < rng.uniform(0.2, 0.6)
        X, lost = np.where(cut, logs > rng.normal(0, 0.5, size), X), lost | cut
    if "bad cells" in troubles:
        X = np.where(rng.random(X.shape) < rng.uniform(0.001, 0.01), 10 * (X + 5 * unit), X)
    if "bad rows" in troubles:
        X[rng.integers(len(X), size=rng.integers(1, 4))] = rng.choice([-999, 99999])
    values[:, levels == 0], blurred[levels == 0] = X, lost
    return blurred


def _with_total(study: Study, rng: np.random.Generator) -> Study:
    """One more column, which is the sum of a few others."""
    table, size = study.table.copy(), study.table.shape[1]
    parts = rng.permutation(size)[: rng.integers(2, 5)]
    table[size] = table[parts].sum(axis=1)
    edges, direct, ancestors = (np.pad(matrix, (0, 1)) for matrix in study[2:5])
    edges[parts, size] = direct[parts, size] = True
    ancestors[:, size] = edges[:, size] | ancestors[:, parts].any(axis=1)
    changed = np.pad(study.changed, [(0, 1), (0, 0)])
    return Study(table, study.env, edges, direct, ancestors, changed, *study[6:])
