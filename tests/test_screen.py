import networkx as nx
import numpy as np
import pandas as pd
import pytest

from invcausal import icp, simulate
from invcausal._data.moments import compute_moments
from invcausal._data.reading import read_problem
from invcausal._icp.search.ranking import Ranker, shortlist
from tests import reference
from tests.awkward import awkward_problem
from tests.test_calibration import assert_at_most


@pytest.mark.parametrize("seed", range(10))
def test_ranking_is_backward_elimination(seed):
    X, y, env = awkward_problem(seed, 8, flaws=("categorical", "none"))
    data = read_problem(X, y, env)
    barred, kept, dropped = seed % 4, list(X), []
    del kept[barred]
    while kept:
        residuals, rank = reference.fit(reference.design(X, kept), y, env)
        rss, evidence = residuals @ residuals, {}
        for name in kept:
            without, lower = reference.fit(
                reference.design(X, [k for k in kept if k != name]), y, env
            )
            rise = (without @ without - rss) / rss * (len(y) - len(set(env)) - rank)
            evidence[name] = max(rise**0.5 + 0.5**0.5 - (rank - lower - 0.5) ** 0.5, 0) ** 2
        dropped.append(min(evidence.items(), key=lambda item: item[1]))
        kept.remove(dropped[-1][0])
    order, size = Ranker(data, compute_moments(data)).rank([barred])
    assert list(X.columns[order[::-1]]) == [name for name, _ in dropped]
    assert size == max((i + 1 for i, (_, e) in enumerate(dropped[::-1]) if e > 6.6), default=0)


def test_shortlist_is_forward_selection():
    data = simulate.random_data(40, environments=3, rows=15, rng=0)
    chosen, listed = [], shortlist(read_problem(data.X, data.y, data.env))
    for _ in listed:

        def rss(name):
            residuals = reference.fit(reference.design(data.X, [*chosen, name]), data.y, data.env)[
                0
            ]
            return residuals @ residuals

        chosen.append(min(data.X.columns.difference(chosen), key=rss))
    assert set(chosen) == set(data.X.columns[listed])
    assert 3 < len(listed) <= 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
@pytest.mark.parametrize("seed", range(60))
def test_the_tiers_are_consistent_on_awkward_problems(seed):
    X, y, env = awkward_problem(seed, 12)
    result, plain = icp(X, y, env), icp(X, y, env, test="mean", screen=None)
    assert set(result.parents) <= set(result.likely_parents) <= set(result.screen)
    assert {*result.parents, *result.contested} == set(plain.parents)
    assert not set(result.contested) & set(result.likely_parents)
    assert all(0 <= chance <= 1 for chance in result.probabilities.values())
    assert icp(X, y, env, screen=None).parents == result.parents


@pytest.mark.parametrize("p", [8, 24, 600])
def test_likely_parents_are_sought_only_in_a_given_screen(p):
    data = simulate.random_data(p, environments=10, rows=100, rng=0)
    columns = sorted({*data.parents, "x1", "x2"}, key=list(data.X).index)
    result = icp(data.X, data.y, data.env, screen=columns[::-1])
    assert result.screen == tuple(columns)
    assert set() < set(result.likely_parents) <= set(data.parents)
    unscreened = icp(data.X, data.y, data.env, screen=None)
    assert (unscreened.likely_parents, unscreened.screen) == (unscreened.parents, None)
    empty = icp(data.X, data.y, data.env, screen=[])
    assert empty.likely_parents == empty.screen == empty.parents


def test_a_child_that_cancels_a_parent_is_not_reported():
    graph = nx.DiGraph([("parent", "y"), ("parent", "child"), ("y", "child"), ("spouse", "child")])
    shifts = [{}, {"parent": simulate.Shift(3)}, {"parent": simulate.Scale(3)}]
    data = simulate.LinearSEM(graph).sample(1000, shifts, rng=0)
    result = icp(data.X, data.y, data.env)
    assert set(result.likely_parents) <= {"parent"}
    assert result.probabilities["parent"] > 0.5 > result.probabilities["child"]


@pytest.mark.parametrize("others", [1, 600])
def test_a_cause_that_varies_only_between_environments_passes(others):
    rng = np.random.default_rng(0)
    env = np.repeat(np.arange(6), 200)
    X = pd.DataFrame(rng.normal(size=(1200, others))).assign(rain=rng.normal(size=6)[env])
    result = icp(X, X["rain"].to_numpy() + rng.normal(size=1200), env)
    assert result.likely_parents == ("rain",)


@pytest.mark.slow
@pytest.mark.parametrize("p", [150, 1500])
def test_more_columns_than_rows(p):
    scores = []
    for seed in range(60):
        sem = simulate.random_sem(p, degree=1, rng=seed)
        shifts = [{}] + [{name: simulate.Shift(6)} for name in sem.parents]
        data = sem.sample(140 // len(shifts), shifts, rng=seed)
        result = icp(data.X, data.y, data.env, max_nodes=1000)
        scores.append(simulate.score(result.likely_parents, data))
    assert_at_most([score.any_false for score in scores])
    assert np.mean([score.recall for score in scores]) > 0.4


@pytest.mark.parametrize("p", [150, 700])
def test_a_copy_of_the_target_is_caught_among_more_columns_than_rows(p):
    data = simulate.random_data(p, rows=20, rng=0)
    with pytest.raises(ValueError, match="exact function of X's columns 'leak'"):
        icp(data.X.assign(leak=2 * data.y), data.y, data.env)
