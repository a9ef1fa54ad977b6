"""lcd on screens: many experiments, with known targets or without."""

import io

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.signal import lfilter

from invcausal import DataWarning, lcd
from invcausal._jci.screen.selection import adjusted, echoes
from invcausal._jci.screen.sides import measure_sides
from tests.test_calibration import assert_at_most

LAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "t3": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "zeros": lambda rng, shape: rng.poisson(
        rng.lognormal(-2, 1.5, shape[1]) * rng.exponential(size=shape)
    ),
}


def own_targets(experiments):
    return {e: e for e in range(experiments)}


def pairs(rng, rows, genes=40):
    """Experiment j lowers gene j, and each even gene drives the next."""
    env = np.repeat(np.arange(genes), rows)
    X = rng.normal(size=(len(env), genes)) - 12 / rows**0.5 * (env[:, None] == np.arange(genes))
    X[:, 1::2] += X[:, ::2]
    return X, env, {(j, j + 1) for j in range(0, genes, 2)}


def hubs(rng, env, genes):
    """Each of the first five genes drives eight others. Returns the levels and the true pairs."""
    levels = 1.0 * (env[:, None] != np.arange(genes))
    true = {(j % 5, j) for j in range(5, 45)}
    for hub, j in true:
        levels[:, j] *= 1 + rng.uniform(0.5, 1) * (1 - levels[:, hub] ** 2)
    return levels, true


def test_one_row_an_experiment_beats_a_robust_z_score():
    rng, env, found, false, rival = np.random.default_rng(0), np.arange(100), 0, 0, 0
    for _ in range(3):
        levels, true = hubs(rng, env, 100)
        X = rng.normal(levels, 0.18)
        edges = set(lcd(X, env, targets=own_targets(100)).edges)
        gaps = np.abs(X - np.median(X, axis=0))
        rival += sum(gaps[pair] > 4 * 1.4826 * np.median(gaps[:, pair[1]]) for pair in true)
        found, false = found + len(edges & true), false + len(edges - true)
    assert found > rival > 20
    assert false < 0.1 * (found + false)


def test_mostly_zero_counts_still_show_effects():
    rng, env = np.random.default_rng(0), np.repeat(np.arange(45), 200)
    levels, true = hubs(rng, env, 45)
    X = rng.poisson(0.4 * levels * rng.gamma(2, 0.5, levels.shape))
    edges = set(lcd(X, env, targets=own_targets(45)).edges)
    assert (X == 0).mean() > 0.6
    assert len(edges & true) > 20
    assert len(edges - true) <= 0.1 * len(edges)


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize(("experiments", "rows"), [(30, 1), (20, 30), (3, 3)])
def test_experiments_that_do_nothing_give_no_edge(law, experiments, rows):
    rng, env = np.random.default_rng(0), np.repeat(np.arange(experiments), rows)
    screens = (LAWS[law](rng, (len(env), 30)) for _ in range(60))
    assert_at_most(
        [bool(lcd(X, env, targets=own_targets(experiments)).edges) for X in screens], 0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 2, 20])
@pytest.mark.parametrize("known", [True, False])
def test_targets_may_be_known_or_not(rows, known):
    rng, found, false = np.random.default_rng(1), 0, 0
    for _ in range(6):
        X, env, true = pairs(rng, rows, 80)
        edges = set(lcd(X, env, targets=own_targets(80) if known else None).edges)
        found, false = found + len(edges & true), false + len(edges - true)
    assert found >= 6 * (36 if known else 24)
    assert false <= 0.1 * (found + false)


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([1, 8]))
def test_order_labels_units_and_storage_change_nothing(seed, rows):
    rng = np.random.default_rng(seed)
    X, env, _ = pairs(rng, rows)
    before, order = X.copy(), rng.permutation(len(env))
    expected = set(lcd(X, env, targets=own_targets(40)).edges)
    frame = pd.DataFrame(X * 10.0 ** rng.integers(-6, 6, 40)).iloc[order, ::-1]
    frame["guide"] = [f"g{-e}" for e in env[order]]
    assert set(lcd(frame, "guide", targets={f"g{-e}": e for e in range(40)}).edges) == expected
    assert set(lcd(sparse.csr_array(X), env, targets=own_targets(40)).edges) == expected
    assert np.array_equal(X, before)


def test_an_edge_has_its_score_qvalue_and_context():
    X, env, _ = pairs(np.random.default_rng(2), 10)
    graph = lcd(X, env, targets=own_targets(40), alpha=0.2)
    assert graph.edges[0, 1]["context"] == "env=0"
    assert graph.edges[0, 1]["score"] > 10
    assert all(0 <= qvalue <= 0.2 for *_, qvalue in graph.edges(data="qvalue"))
    nx.write_graphml(graph, io.BytesIO())


@pytest.mark.parametrize("rows", [1, 10])
def test_a_qvalue_is_the_least_alpha_that_keeps_its_edge(rows):
    rng, env = np.random.default_rng(9), np.repeat(range(60), rows)
    X = rng.normal(hubs(rng, env, 60)[0], 0.2 * rows**0.5)

    def qvalues(alpha):
        graph = lcd(X, env, targets=own_targets(60), alpha=alpha)
        return {(a, b): qvalue for a, b, qvalue in graph.edges(data="qvalue")}

    loose = qvalues(0.4)
    for alpha in [0.001, 0.05, *sorted(loose.values())[-30::10]]:
        assert qvalues(alpha) == pytest.approx({e: q for e, q in loose.items() if q <= alpha})
    assert len(qvalues(0.001)) < len(qvalues(0.05)) < len(loose)


@pytest.mark.parametrize("rows", [1, 10])
def test_gaps_are_skipped(rows):
    rng = np.random.default_rng(10)
    X, env, true = pairs(rng, rows, 60)
    table = pd.DataFrame(X).mask(rng.random(X.shape) < 0.1).assign(empty=np.nan, flag=None)
    table.loc[::2, "flag"] = True
    with pytest.warns(DataWarning, match="missing values, in the columns 0, "):
        edges = set(lcd(table, env, targets=own_targets(60)).edges)
    assert len(edges & true) >= 24
    assert len(edges - true) <= 3


def test_two_experiments_cannot_show_which_of_them_acted():
    rng, env = np.random.default_rng(11), np.repeat([0, 1], 200)
    X = rng.normal(np.where(env[:, None], [0, 3, 0], [3, 0, 3]))
    with pytest.warns(DataWarning, match="Nothing can be said of 0, 1"):
        assert not lcd(X, env, targets=own_targets(2)).edges


def test_a_change_of_spread_counts_as_a_move():
    rng, env = np.random.default_rng(3), np.repeat(["rest", "shake"], 300)
    a = rng.normal(0, np.where(env == "shake", 3, 1))
    X = {"a": a, "b": rng.normal(a), "c": rng.normal(size=600)}
    assert list(lcd(X, env, targets={"shake": "a"}).edges) == [("a", "b")]


def test_two_targets_at_once_are_told_apart_by_triples():
    rng, env = np.random.default_rng(4), np.repeat(["rest", "both"], 300)
    a, b = rng.normal(2 * (env == "both"), size=(2, 600))
    X = {"a": a, "b": b, "c": rng.normal(a), "d": rng.normal(b)}
    assert list(lcd(X, env, targets={"both": ["a", "b"]}).edges) == [("a", "c"), ("b", "d")]


@pytest.mark.parametrize("kind", ["wells", "few wells", "time", "batch", "weights"])
def test_what_is_told_of_the_rows_prevents_false_edges(kind):
    rng, env, told, untold = np.random.default_rng(5), np.repeat(range(4), 240), [], []
    for _ in range(60):
        X = rng.normal(size=(960, 6))
        if "wells" in kind:
            wells = np.arange(960) // (80 if kind == "few wells" else 20)
            X, options = X + rng.normal(size=(48, 6))[wells], {"cluster": wells}
        elif kind == "time":
            X, options = lfilter([1], [1, -0.8], X, axis=0), {"time": np.arange(960)}
        else:
            late = rng.random(960) < 0.2 + 0.2 * env
            X += 2 * late[:, None]
            weights = 1 / np.where(late, 0.2 + 0.2 * env, 0.8 - 0.2 * env)
            options = {"controls": late} if kind == "batch" else {"weights": weights}
        told.append(bool(lcd(X, env, targets=own_targets(4), **options).edges))
        untold.append(bool(lcd(X, env, targets=own_targets(4), cluster=False).edges))
    assert_at_most(told, 0.05)
    assert np.mean(untold) > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": {0: "gene"}}, "targets names 'gene', which X does not have"),
        ({"targets": {"sun": 0}}, "the environment 'sun'"),
        ({"targets": {0: 0}, "baseline": 0}, "the baseline 0 acts on a column"),
        ({"targets": {0: 0}, "test": "nonlinear"}, "test to be left as it is"),
        ({"targets": {e: [] for e in range(40)}}, "no experiment acts"),
        ({"weights": -np.ones(40)}, "negative"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        lcd(*pairs(np.random.default_rng(6), 1)[:2], **options)


def test_bad_data_are_named():
    X, env, _ = pairs(np.random.default_rng(7), 1)
    with pytest.raises(ValueError, match="4 independent rows in 4 experiments"):
        lcd(X[:4], env[:4], targets={0: 0})
    with pytest.raises(ValueError, match="3 labels in column 'kind'"):
        lcd(pd.DataFrame(X).assign(kind=np.resize(list("abc"), 40)), env, targets={0: 0})
    with pytest.raises(ValueError, match="its own environment"):
        lcd(X, X[:, 0])
    X[3, 30] = np.inf
    with pytest.raises(ValueError, match="1 infinite value in column 30"):
        lcd(X, env)


@pytest.mark.parametrize("rows", [1, 10])
def test_constant_columns_and_copies_do_no_harm(rows):
    X, env, true = pairs(np.random.default_rng(8), rows)
    X = np.column_stack([X, np.zeros(len(X)), np.full(len(X), 7), X[:, 1]])
    for targets in (None, own_targets(40)):
        graph = lcd(X, env, targets=targets)
        assert graph.degree[40] == graph.degree[41] == 0
        assert len(true & set(graph.edges)) > 5


@given(st.integers(0, 10**6))
def test_the_parts_agree_with_their_plain_forms(seed):
    rng = np.random.default_rng(seed)
    pvalues = rng.random((5, 8)) ** 4
    expected = stats.false_discovery_control(pvalues, axis=None).reshape(5, 8)
    assert adjusted(np.log(pvalues), 0.2) == pytest.approx(np.where(expected <= 0.2, expected, 1))

    values = rng.poisson(3, (1, rng.integers(30, 40))).astype(float)
    gaps = values - np.median(values)
    plain = np.median(values), np.median(-gaps[gaps < 0]), np.median(gaps[gaps > 0])
    assert np.ravel(measure_sides(values)) == pytest.approx([*plain, np.mean(gaps == 0)])

    scores = (rng.normal(size=(40, 3)) @ rng.normal(size=(3, 6))).clip(-3, 3)
    products = scores[:, [2]] * scores
    z = np.sign(products[0]) * products[1:].sum(axis=0) / np.linalg.norm(products[1:], axis=0)
    assert (echoes(scores, np.array([0]), np.array([2]))[0] == (z > 2.5))[abs(z - 2.5) > 0.01].all()
