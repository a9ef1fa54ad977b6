"""Parents found and false parents, beside other methods and packages."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import peer_r
from benchmarks.common import (
    Jobs,
    Row,
    Settings,
    by_environment,
    found_and_false,
    in_parallel,
    job,
    pair,
    run,
)
from benchmarks.peers import SKIPPED, installed, peer
from invcausal import icp, irm, jci
from invcausal.simulate import SCENARIOS, Scenario, benchmark, random_data

# Variables, environments, rows in each, mean degree and least weight.
TIER_ROWS = (
    (12, 5, 500, 3, 0.5),
    (30, 5, 500, 3, 0.5),
    (30, 5, 200, 3, 0.1),
    (20, 5, 500, 6, 0.5),
    (20, 5, 500, 10, 0.3),
    (20, 10, 500, 8, 0.3),
)
_icp = partial(icp, progress=False, n_jobs=1)
METHODS: dict[str, Callable[..., Any]] = {
    "icp": _icp,
    "likely_parents": lambda X, y, env: _icp(X, y, env).likely_parents,
    "irm": irm,
    "jci": lambda X, y, env: jci(X.join(y), env, progress=False, n_jobs=1).parents(y.name),
}


def _causalicp(X: pd.DataFrame, y: pd.Series, env: pd.Series) -> Any:
    return X.columns[
        list(peer("causalicp").fit(by_environment(X, y, env), X.shape[1]).estimate or ())
    ]


def _icpy(X: pd.DataFrame, y: pd.Series, env: pd.Series) -> Any:
    arrays = (part.to_numpy() for part in (X, y, env))
    return X.columns[peer("icpy").invariant_causal_prediction(*arrays, alpha=0.05).S_hat]


def noise(settings: Settings) -> Jobs:
    """The default test beside the classic one, at p = 8 and 5 x 200 rows, in 2,000 runs."""

    def once(seed: list[int], law: str) -> list[float]:
        data = random_data(8, noise=law, rng=seed)
        result, classic = run(data, screen=None), run(data, test="classic", screen=None)
        ends = [result.confidence_intervals.get(name, (0, 0)) for name in data.parents]
        covered = [a <= w <= b for (a, b), w in zip(ends, data.coefficients.values(), strict=True)]
        return [*found_and_false(result, data), *found_and_false(classic, data), np.mean(covered)]

    def measure(law: str) -> Row:
        runs = in_parallel(once, settings.seeds(2000), law)
        return {
            "default": pair(runs[:, :2]),
            "classic": pair(runs[:, 2:4]),
            "parents' intervals cover": runs[:, 4].mean(),
        }

    for law in ("gaussian", "t5", "lognormal"):
        yield job({"noise": law}, measure, law)


def scenarios(settings: Settings) -> Jobs:
    """simulate.benchmark on its default scenarios, in 400 runs."""

    def measure(name: str) -> Row:
        runs = len(settings.seeds(400))
        table = benchmark(
            METHODS,
            {name: SCENARIOS[name]},
            runs=runs,
            n_jobs=settings.size(-1, 1),
            progress=False,
            rng=settings.seed,
        )
        return {
            row.method: pair([(row.recall, row.false_parent_rate)])
            + f" ({row.failed} failed)" * bool(row.failed)
            for row in table.itertuples()
        }

    for name in SCENARIOS:
        yield job({"scenario": name}, measure, name)


def tiers(settings: Settings) -> Jobs:
    """Both tiers beside R's default, in 400 runs a row."""

    def ours(seed: list[int], scenario: Scenario, columns: dict[int, list[int]]) -> list[float]:
        data = scenario(seed)
        result = run(data, n_jobs=1)
        # R chose the columns. The classic test, which gives R's answers, does the rest sooner.
        own = columns.get(seed[-1])
        theirs = _icp(data.X.iloc[:, own], data.y, data.env, test="classic").parents if own else ()
        return [found_and_false(s, data) for s in (result.parents, result.likely_parents, theirs)]

    def measure(seeds: list[list[int]], scenario: Scenario) -> Row:
        problems = ((data.X, data.y, data.env) for data in map(scenario, seeds))
        chosen = [own for _, own in peer_r.in_r(settings, peer_r.DEFAULT_SELECTION, problems)]
        rates = in_parallel(ours, seeds, scenario, dict(enumerate(chosen)))
        return {
            "parents": pair(rates[:, 0]),
            "likely_parents": pair(rates[:, 1]),
            "R's default": pair(rates[:, 2]) if chosen else SKIPPED,
        }

    for law in settings.size(("gaussian", "t5", "lognormal"), ("gaussian",)):
        for i, row in enumerate(settings.size(TIER_ROWS, TIER_ROWS[:2])):
            labels = {"noise": law, "p, E, rows, degree, weight": ", ".join(map(str, row))}
            yield job(labels, measure, settings.seeds(400, i), Scenario(*row, noise=law))


def _from_sempler(
    seed: list[int], kind: str
) -> tuple[pd.DataFrame, pd.Series, pd.Series, list[int]]:
    generators, rng = peer("sempler"), np.random.default_rng(seed)
    states = iter(rng.integers(2**31, size=1000).tolist())
    weights = np.zeros((7, 7))
    while not weights.any():
        weights = generators.dag_avg_deg(7, 3, 0.5, 1, random_state=next(states))
    target = int(rng.choice(np.flatnonzero(weights.any(axis=0))))
    model = import_module("sempler").LGANM(weights, (0, 1), (0.5, 1.5), random_state=next(states))
    others = np.delete(range(7), target)
    changes = [
        {},
        *(
            {int(j): (rng.normal(0, 2), 3) for j in rng.choice(others, 2, replace=False)}
            for _ in range(4)
        ),
    ]
    table = pd.DataFrame(
        np.vstack(
            [
                model.sample(500, random_state=next(states), **{f"{kind}_interventions": own})
                for own in changes
            ]
        )
    )
    parents = np.flatnonzero(weights[:, target]).tolist()
    return table[others], table[target], pd.Series(np.repeat(range(5), 500)), parents


def sempler(settings: Settings) -> Jobs:
    """Data from sempler's generator: 6 covariates, 5 x 500 rows, two variables changed in each
    environment but the first; 300 runs."""
    methods = METHODS | {
        name: own for name, own in [("causalicp", _causalicp), ("icpy", _icpy)] if installed(name)
    }

    def once(seed: list[int], kind: str) -> list[tuple[float, bool]]:
        *data, parents = _from_sempler(seed, kind)
        return [found_and_false(method(*data), parents) for method in methods.values()]

    def measure(kind: str) -> Row:
        row = dict.fromkeys([*METHODS, "causalicp", "icpy"], SKIPPED)
        if installed("sempler"):
            rates = in_parallel(once, settings.seeds(300), kind).swapaxes(0, 1)
            row |= dict(zip(methods, map(pair, rates), strict=True))
        return row

    for kind in ("shift", "do", "noise"):
        yield job({"interventions": kind}, measure, kind)
