"""Whether claims hold, and probabilities mean what they say, on data with troubles."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import signal

from benchmarks import refit
from benchmarks.common import Jobs, Row, Settings, in_parallel, job
from benchmarks.real import without_data
from benchmarks.troubles import TROUBLES, Design, Study, draw_study
from invcausal import discover, jci
from invcausal._data.subsets import ancestry
from invcausal._shifts.rule import EDGES

# The rules were not fitted on these, which were written after them.
UNSEEN = (
    "coarse rounding",
    "a detection limit",
    "repeated rows",
    "wrong labels",
    "serial noise",
    "a stuck sensor",
    "a ratio",
    "other units at one site",
    "two populations",
    "half comply",
)
_BAND, _SURE = (0.7, 0.95), 0.99


def draw_unseen(trouble: str, rng: np.random.Generator) -> Study:
    """A linear system of the default design, with one of `UNSEEN`."""
    design = Design()
    size, env = design.columns, np.repeat(range(design.experiments + 1), design.rows)
    edges = np.triu(rng.random((size, size)) < design.degree / (size - 1), 1)
    weights = edges * rng.uniform(*design.weights, edges.shape) * rng.choice([-1, 1], edges.shape)
    changed = np.zeros((size, design.experiments + 1), bool)
    changed[rng.permutation(size)[: design.experiments], range(1, design.experiments + 1)] = True
    shifts = changed * rng.uniform(*design.strength, changed.shape) * rng.choice([-1, 1], (size, 1))
    noise, half = rng.normal(size=(len(env), size)), rng.random((len(env), 1)) < 0.5
    if trouble == "serial noise":
        noise = signal.lfilter([0.6], [1, -0.8], noise, axis=0)
    noise += shifts.T[env] * (half if trouble == "half comply" else 1)
    X = noise @ np.linalg.inv(np.eye(size) - weights)
    if trouble == "two populations":
        other = weights * rng.uniform(0, 2, edges.shape)
        X = np.where(half, X, noise @ np.linalg.inv(np.eye(size) - other))

    one, two = rng.permutation(size)[:2]
    match trouble:
        case "coarse rounding":
            X = (X / X[env == 0].std(axis=0)).round()
        case "a detection limit":
            X = np.maximum(X, np.quantile(X, 0.25, axis=0))
        case "repeated rows":
            rows = rng.choice(np.arange(0, len(env), 3), len(env))
            X, env = X[rows], env[rows]
        case "wrong labels":
            env = np.where(rng.random(len(env)) < 0.1, rng.permutation(env), env)
        case "a stuck sensor":
            start = rng.integers(len(env) - 150)
            X[start : start + 150, one] = X[start, one]
        case "other units at one site":
            site = rng.integers(env.max() + 1)
            X[env == site, one] = 2.54 * (X[env == site, one] + 5) - 5
            changed[one, site] = True
        case "a ratio":
            X = X - X.min(axis=0) + X.std(axis=0)
            X, edges = np.c_[X, X[:, one] / X[:, two]], np.pad(edges, (0, 1))
            edges[[one, two], size], changed = True, np.pad(changed, [(0, 1), (0, 0)])
    ancestors = ancestry(edges) & ~np.eye(len(edges), dtype=bool)
    return Study(pd.DataFrame(X), env, edges, edges, ancestors, changed, {}, False)


def _in_the_mixture(trouble: str, rng: np.random.Generator) -> Study:
    return draw_study(Design(), {trouble}, rng)


def _judge(seed: Any, draw: Callable[..., Study], trouble: str) -> list[float]:
    study = draw(trouble, np.random.default_rng(seed))
    graph = discover(study.table, study.env, progress=False)
    ancestors = jci(study.table, study.env, progress=False).ancestors
    counts = [study.edges.sum()]
    for found in (nx.to_numpy_array(g, range(len(g)), weight=None) > 0 for g in (graph, ancestors)):
        counts += [np.sum(found & study.edges), np.any(found & ~study.ancestors)]
    shifted = [(j, e) for j, labels in graph.nodes("shifted") for e in json.loads(labels)]
    counts += [sum(study.changed[cell] for cell in shifted), len(shifted)]
    frame = graph.to_frame()
    right = study.ancestors[frame["cause"].to_numpy(int), frame["effect"].to_numpy(int)]
    return counts + _calibration(frame["probability"].to_numpy(), right)


def _calibration(chances: np.ndarray, right: np.ndarray) -> list[float]:
    sure, band = chances > _SURE, (chances > _BAND[0]) & (chances <= _BAND[1])
    return [sure.sum(), right[sure].sum(), band.sum(), chances[band].sum(), right[band].sum()]


def _calibration_row(sure: float, right: float, band: float, said: float, seen: float) -> Row:
    return {
        "above 0.99: right": f"{right / sure:.3f}" if sure else "-",
        "0.7 to 0.95: said / right": f"{said / max(band, 1):.2f} / {seen / max(band, 1):.2f}",
    }


def _table(settings: Settings, draw: Callable[..., Study], names: tuple[str, ...]) -> Jobs:
    totals = {}

    def measure(trouble: str) -> Row:
        chosen = names if trouble == "all" else [trouble]
        for name in set(chosen) - totals.keys():
            seeds = settings.seeds(100, *name.encode())
            totals[name] = in_parallel(_judge, seeds, draw, name)
        runs = np.vstack([totals[name] for name in chosen])
        edges, found, wrong, by_jci, wrong_by_jci, changes, claimed, *rest = runs.sum(axis=0)
        return {
            "discover": f"{found / edges:.2f} / {wrong / len(runs):.2f}",
            "jci": f"{by_jci / edges:.2f} / {wrong_by_jci / len(runs):.2f}",
            "shifted: right": f"{changes / max(claimed, 1):.2f}",
        } | _calibration_row(*rest)

    names = settings.size(names, names[:2])
    yield from (job({"trouble": name}, measure, name) for name in (*names, "all"))


def troubles(settings: Settings) -> Jobs:
    """One trouble at a time in a system of 8 columns, with a control and 5 experiments of 300 rows.
    A pair is the share of edges found, and the share of runs with a claim whose cause is no
    ancestor of its effect. The rules were fitted on these kinds of trouble, with other seeds."""
    return _table(settings, _in_the_mixture, ("none", *TROUBLES))


def unseen_troubles(settings: Settings) -> Jobs:
    """The same for kinds of trouble that the rules were not fitted on."""
    return _table(settings, draw_unseen, UNSEEN)


def left_out_row(cases: refit.Cases, has_trouble: np.ndarray) -> Row:
    """Fit the rule without the marked studies, and try it on them."""
    tried = cases.of(has_trouble)
    chances = refit.fit_rule(cases.of(~has_trouble), 16, fits=1).chances(tried.features)
    claimed = chances > _BAND[1]
    wrong = len(set(tried.studies[claimed & ~tried.real])) / has_trouble.sum()
    found = np.sum(claimed & tried.real) / tried.real.sum()
    figures = _calibration_row(*_calibration(chances, tried.real))
    return {"claims": f"{found:.2f} / {wrong:.2f}"} | figures


def troubles_left_out(settings: Settings) -> Jobs:
    """A smaller rule, fitted without the studies that have one kind of trouble, and tried on those.
    They have all sizes and designs. Recall is among the real edges that the model proposes."""
    simulated = []

    def measure(trouble: str) -> Row:
        if not simulated:
            simulated.extend(refit.simulate_cases(max(round(12_000 * settings.share), 100)))
        cases, kinds = simulated
        return left_out_row(cases[EDGES], np.array([trouble in own for own in kinds]))

    names = settings.size(TROUBLES, ["hidden pairs"])
    yield from (job({"left out": name}, measure, name) for name in names)


def outside_graphs(settings: Settings) -> Jobs:
    """Graphs that others designed, with no targets given. Wrong claims are of no ancestor."""

    def measure(folder: Path, told: bool) -> Row:
        table = pd.read_csv(folder / "rows.csv.gz", keep_default_na=False)
        truth = nx.DiGraph(pd.read_csv(folder / "graph.csv").to_numpy()[:, :2].tolist())
        truth.add_nodes_from(table)
        targets = dict(pd.read_csv(folder / "targets.csv").to_numpy()) if told else None
        edges = discover(table, "env", targets=targets, progress=False).edges
        return {
            "edges": len(truth.edges),
            "found": sum(truth.has_edge(*edge) for edge in edges),
            "wrong": sum(not nx.has_path(truth, *edge) for edge in edges),
        }

    if not settings.data:
        yield from without_data()
        return
    for folder in sorted((settings.data / "graphs").iterdir()):
        yield job({"graph": folder.name}, measure, folder, False)
    yield job({"graph": "dream4, targets"}, measure, settings.data / "graphs" / "dream4", True)
