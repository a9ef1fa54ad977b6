"""Real data, beside R, causalicp and ivmodels."""

import tracemalloc
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks import peer_r
from benchmarks.common import Jobs, Row, Settings, job, median_time, run_with_figures, timed
from benchmarks.jci import counts, precision_and_recall
from benchmarks.peers import SKIPPED, peer
from invcausal import discover, icp, jci, lcd
from invcausal.estimators import AnchorRegressor
from tests.college import as_indicators, college_distance


def college(settings: Settings) -> Jobs:
    """All the logistic fits of CollegeDistance, with p-values and intervals."""
    X, y, env = college_distance()
    X, options = as_indicators(X).iloc[:, : settings.size(13, 6)], {"alpha": 0.1, "test": "classic"}

    def measure() -> Row:
        [(theirs, [sets])] = peer_r.in_r(settings, peer_r.LOGISTIC, [(X, y, env)]) or [
            (SKIPPED, [SKIPPED])
        ]
        ours, alone = (
            median_time(5, run_with_figures, X, y, env, n_jobs=n, **options) for n in (None, 1)
        )
        accepted = len(icp(X, y, env, **options).accepted_sets)
        return {
            "sets accepted": accepted,
            "by R": sets,
            "seconds": ours,
            "on one thread": alone,
            "R's seconds": theirs,
            "ratio": theirs / ours,
        }

    yield job({"variables": X.shape[1]}, measure)


def without_data() -> Jobs:
    yield job({"data": "none given; see --data"}, lambda: {"result": SKIPPED})


def sachs_cells(settings: Settings) -> tuple[pd.DataFrame, pd.Series]:
    cells = pd.read_csv(settings.data / "sachs.csv")
    return np.log(cells.drop(columns="env")), cells["env"]


def sachs_targets(settings: Settings) -> dict[str, str]:
    """Each reagent's nominal target."""
    reagents = pd.read_csv(settings.data / "sachs_targets.csv", index_col="env")
    return reagents["nominal_target"].dropna().to_dict()


def sachs_consensus(settings: Settings) -> nx.DiGraph:
    """The edges that all versions of the consensus graph have."""
    table = pd.read_csv(settings.data / "sachs_graph.csv", index_col=["cause", "effect"])
    return nx.DiGraph(table.index[table.all(axis=1)].tolist())


def sachs_speed(settings: Settings) -> Jobs:
    """discover with evidence="certified" on all 11 proteins, beside causalicp on one."""

    def measure(test: str) -> Row:
        (logs, env), other = sachs_cells(settings), settings.size(peer("causalicp"), None)
        samples = [part.to_numpy() for _, part in logs.groupby(env)]
        theirs = timed(other.fit, samples, 5)[0] if other else SKIPPED
        ours = median_time(15, discover, logs, env, evidence="certified", test=test)
        return {"ms for 11": 1e3 * ours, "causalicp ms for 1": 1e3 * theirs, "ratio": theirs / ours}

    tests = ("auto", "linear", "classic")
    yield from (
        (job({"test": test}, measure, test) for test in tests) if settings.data else without_data()
    )


def sachs_graph(settings: Settings) -> Jobs:
    """Precision / recall against the 17 edges that all versions of the consensus graph have, from
    the logarithms and the raw labels. "certified" is discover with that evidence."""

    def of_jci(
        logs: pd.DataFrame, env: pd.Series, **options: object
    ) -> tuple[nx.DiGraph, nx.Graph]:
        result = jci(logs, env, progress=False, **options)
        return result.ancestors, result.graph.subgraph(result.variables)

    certified = partial(discover, evidence="certified")
    methods = {
        "jci": of_jci,
        "jci, assumptions=1": lambda *data: of_jci(*data, assumptions=1),
        "lcd": lambda *data: (lcd(*data),) * 2,
        "discover": lambda *data: (discover(*data),) * 2,
        "certified": lambda *data: (certified(*data),) * 2,
        "certified, baseline": lambda *data: (certified(*data, baseline="cd3_cd28"),) * 2,
        "certified, baseline and targets": lambda *data: (
            (certified(*data, baseline="cd3_cd28", targets=sachs_targets(settings)),) * 2
        ),
    }

    def measure(name: str) -> Row:
        truth = sachs_consensus(settings)
        causes, edges = methods[name](*sachs_cells(settings))
        pairs = [
            nx.DiGraph([tuple(sorted(edge)) for edge in graph.edges]) for graph in (edges, truth)
        ]
        return {
            "causal claims": len(causes.edges),
            "as ancestors": precision_and_recall(counts(causes, nx.transitive_closure(truth))),
            "as direct causes": precision_and_recall(counts(causes, truth)),
            "edges in either direction": precision_and_recall(counts(*pairs)),
        }

    names = settings.size(list(methods), ["jci", "lcd"])
    yield from (
        (job({"method": name}, measure, name) for name in names)
        if settings.data
        else without_data()
    )


def bike(settings: Settings) -> Jobs:
    """Anchor regression of the root of bike demand, with the 731 days as anchors and gamma = 5.
    ivmodels is given the days' indicators ready made; we are given their text."""

    def measure(columns: list[str]) -> Row:
        hours = pd.read_csv(settings.data / "bike_hour.csv")
        other = settings.size(peer("ivmodels"), None)
        X, y, model = hours[columns], np.sqrt(hours["cnt"]), AnchorRegressor(5)
        ours = median_time(25, model.fit, X, y, hours["env"])
        tracemalloc.start()
        model.fit(X, y, hours["env"])
        peak, theirs, difference = tracemalloc.get_traced_memory()[1], SKIPPED, SKIPPED
        tracemalloc.stop()
        if other:
            days = pd.get_dummies(hours["env"], drop_first=True).to_numpy(float)
            rival = other.AnchorRegression(gamma=5)
            theirs = median_time(3, rival.fit, X.to_numpy(float), y.to_numpy(), days)
            difference = np.abs(
                np.append(rival.coef_ - model.coef_, rival.intercept_ - model.intercept_)
            ).max()
        return {
            "ms": 1e3 * ours,
            "ivmodels ms": 1e3 * theirs,
            "ratio": theirs / ours,
            "largest difference": difference,
            "peak MB": peak / 2**20,
        }

    weather = ["temp", "atemp", "hum", "windspeed"]
    choices = weather, [*weather, "hr", "weathersit", "workingday", "holiday"]
    yield from (
        (job({"variables": len(own)}, measure, own) for own in choices)
        if settings.data
        else without_data()
    )
