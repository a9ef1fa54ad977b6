"""JCI's soundness, accuracy and speed, beside causal-learn."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from sklearn.linear_model import LinearRegression

from benchmarks.common import Jobs, Row, Settings, in_parallel, job, median_time, timed
from benchmarks.peers import SKIPPED, peer
from invcausal import jci, lcd
from invcausal.estimators import JCIAdaptationRegressor
from invcausal.simulate import Scenario, Shift, random_sem, score
from tests.worlds import class_marks, false_marks, marks_of, random_world, true_skeleton


def counts(found: nx.DiGraph, truth: nx.DiGraph) -> tuple[int, int, int]:
    """The edges found, false and missed."""
    own = score(found, truth)
    return len(own.found), len(own.false), len(own.missed)


def precision_and_recall(totals: Iterable[int]) -> str:
    found, false, missed = totals
    return (
        f"{found / (found + false):.2f} / {found / (found + missed):.2f}"
        if found + false
        else "- / 0"
    )


def oracle(settings: Settings) -> Jobs:
    """With d-separation as the test, on random graphs of 4 to 9 nodes, of which 1 to 3 are
    contexts, with 1 to 5 hidden confounders. Completeness is checked on those of at most 7 edges
    among as many graphs of up to 6 nodes."""

    def once(seed: list[int], assumptions: int) -> list[float]:
        world, other = random_world(seed, assumptions), peer("causal-learn")
        graph = world.learn().graph
        skeleton, marks = set(map(frozenset, graph.edges)), list(marks_of(graph).values())
        same = skeleton == other.oracle_skeleton(world) if other else SKIPPED
        return [
            len(marks) - marks.count("odot"),
            len(false_marks(graph, world.graph)),
            skeleton == true_skeleton(world),
            same,
        ]

    def measure(assumptions: int) -> Row:
        totals = in_parallel(once, seeds, assumptions).sum(axis=0)
        return dict(
            zip(
                ["marks", "false marks", "true skeleton", "causal-learn's skeleton"],
                totals,
                strict=True,
            )
        )

    def complete(seed: list[int]) -> tuple[bool, bool]:
        world = random_world(seed, 0, 6)
        small = len(true_skeleton(world)) <= 7
        return small, small and marks_of(world.learn().graph) == class_marks(world)

    seeds = settings.seeds(2000)
    for assumptions in (0, 1, 123):
        yield job({"assumptions": str(assumptions), "graphs": len(seeds)}, measure, assumptions)
    names = ["small graphs", "marks equal to brute force"]
    yield job(
        {"assumptions": "0"},
        lambda: dict(zip(names, in_parallel(complete, seeds).sum(axis=0), strict=True)),
    )


def ancestors(settings: Settings) -> Jobs:
    """Precision / recall of ancestral relations among 10 variables, with 5 contexts and 1,000 rows
    in each of the 6 environments; pooled over 300 runs. FCI gets the variables alone."""

    def once(seed: list[int], scenario: Scenario) -> list[tuple[int, int, int]]:
        data, other = scenario(seed), peer("causal-learn")
        X, truth = data.X.join(data.y), nx.transitive_closure(data.graph)
        graphs = [jci(X, data.env, n_jobs=1, progress=False).ancestors, lcd(X, data.env)]
        graphs += [other.fci(X), other.cdnod(X, data.env)] if other else []
        return [counts(graph, truth) for graph in graphs]

    def measure(scenario: Scenario) -> Row:
        totals = in_parallel(once, settings.seeds(300), scenario).sum(axis=0)
        cells = [*map(precision_and_recall, totals), SKIPPED, SKIPPED]
        row = dict(zip(["jci", "lcd", "causal-learn's FCI", "CD-NOD"], cells, strict=False))
        return row | {
            "recall over FCI's": totals[0, 0] / max(totals[2, 0], 1) if len(totals) > 2 else SKIPPED
        }

    for options in ({}, {"degree": 2}, {"hidden": 1}, {"noise": "lognormal"}, {"kind": "scale"}):
        yield job({"scenario": Scenario(**options).name}, measure, Scenario(9, 6, 1000, **options))


def jci_scenarios(settings: Settings) -> Jobs:
    """Precision / recall of jci's ancestors and definite parents among 9 variables, pooled over 300
    runs; and the share of runs with a false definite parent, of y and of any variable."""

    def once(seed: list[int], scenario: Scenario, options: dict[str, Any]) -> list[tuple[int, ...]]:
        data = scenario(seed)
        result = jci(data.X.join(data.y), data.env, n_jobs=1, progress=False, **options)
        parents = nx.DiGraph([(a, b) for b in result.variables for a in result.parents(b)])
        false = score(parents, data.graph).false
        return [
            counts(result.ancestors, nx.transitive_closure(data.graph)),
            counts(parents, data.graph),
            (any(effect == "y" for _, effect in false), bool(false), 1),
        ]

    def measure(scenario: Scenario, options: dict[str, Any]) -> Row:
        totals = in_parallel(once, settings.seeds(300), scenario, options).sum(axis=0)
        of_y, of_any, runs = totals[2]
        return {
            "ancestors": precision_and_recall(totals[0]),
            "parents": precision_and_recall(totals[1]),
            "false parent of y": of_y / runs,
            "of any": of_any / runs,
        }

    changes: list[dict[str, Any]] = [{}, {"rows": 1000}, {"hidden": 1}, {"rows": 1000, "hidden": 1}]
    changes += [{"degree": 5}, {"kind": "scale"}, {"noise": "lognormal"}, {"bend": 0.5}]
    variants: list[dict[str, Any]] = [{"assumptions": 1}, {"assumptions": 0}, {"test": "nonlinear"}]
    cases = [(Scenario(**own), {}) for own in changes] + [(Scenario(), own) for own in variants]
    for scenario, options in settings.size(cases, cases[:1]):
        named = ", ".join(f"{key}={value}" for key, value in options.items())
        yield job({"scenario": scenario.name, "options": named}, measure, scenario, options)


def fci_speed(settings: Settings) -> Jobs:
    """Median seconds over 10 problems with 6 environments of 1,000 rows. causal-learn's FCI gets
    the variables alone, and so a smaller graph."""

    def measure(variables: int, degree: int, runs: int) -> Row:
        times, other = [], peer("causal-learn") if variables <= 50 and degree < 10 else None
        for data in map(Scenario(variables - 1, 6, 1000, degree), settings.seeds(runs)):
            X = data.X.join(data.y)
            call = partial(jci, X, data.env, progress=False)
            first, result = timed(call)
            ours = median_time(3, call) if first < 1 else first
            times.append((ours, timed(other.fci, X)[0] if other else SKIPPED, result.exact))
        ours, theirs, _ = np.median(times, axis=0)
        return {
            "finished": np.mean(times, axis=0)[2],
            "jci s": ours,
            "causal-learn s": theirs,
            "ratio": theirs / ours,
        }

    rows = [(30, 3, 10), (30, 2, 10), (50, 2, 10), (200, 2, 10), (200, 3, 10), (40, 20, 3)]
    for variables, degree, runs in settings.size(rows, [(15, 2, 1)]):
        yield job({"variables": variables, "degree": degree}, measure, variables, degree, runs)


def adaptation(settings: Settings) -> Jobs:
    """The target domain shifts a child of y by 10. Mean squared errors there, over the runs among
    400 that the regressor answers; 1,000 rows a domain."""

    def once(seed: list[int], p: int, degree: int, sources: int, hidden: int) -> list[float]:
        rng = np.random.default_rng(seed)
        sem = random_sem(p, degree=degree, hidden=hidden, rng=rng)
        shift = {str(rng.choice(sorted(sem.graph["y"]))): Shift(10)}
        data = sem.sample(1000, sem.random_interventions(sources, rng=rng) | {-1: shift}, rng=rng)
        new = data.env == -1
        model = JCIAdaptationRegressor(n_jobs=1).fit(data.X, data.y.mask(new), data.env)
        if model.abstained_:
            return [np.nan, np.nan]
        fits = model, LinearRegression().fit(data.X[~new], data.y[~new])
        return [np.mean((fit.predict(data.X[new]) - data.y[new]) ** 2) for fit in fits]

    def measure(*setting: int) -> Row:
        runs = in_parallel(once, settings.seeds(400), *setting)
        answered = runs[~np.isnan(runs[:, 0])]
        figures = (
            [*np.median(answered, axis=0), np.mean(answered[:, 0] > answered[:, 1])]
            if len(answered)
            else [""] * 3
        )
        names = ["median error", "of pooled least squares", "worse than that"]
        return {"abstains": 1 - len(answered) / len(runs)} | dict(zip(names, figures, strict=True))

    for setting in [(3, 2, 2, 0), (9, 3, 4, 0), (9, 3, 1, 0), (9, 3, 4, 1), (29, 2, 4, 0)]:
        yield job(
            dict(zip(["p", "degree", "sources", "hidden"], setting, strict=True)), measure, *setting
        )
