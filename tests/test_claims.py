"""Claims on data with troubles: gross rows, scales, bends, sums, hidden causes and screens."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import refit
from benchmarks.troubles import TROUBLES, Design, draw_study
from benchmarks.trust import UNSEEN, draw_unseen
from invcausal import discover, icp, jci, simulate
from invcausal._data.moments import compute_moments
from invcausal._data.reading import read_system
from invcausal._shifts.bulk import find_bulk
from invcausal._shifts.curves import arrange_rows, fit_curves
from invcausal._shifts.evidence import sort_evidence
from invcausal._shifts.knowledge import no_knowledge
from invcausal._shifts.rule import Rule, fitted_rule
from invcausal._shifts.score import describe_mechanisms
from tests.test_calibration import assert_at_most

pytestmark = pytest.mark.filterwarnings("ignore::invcausal.DataWarning")

ENV = np.repeat(range(4), 400)
CHAIN = {("a", "b"), ("b", "c")}


def chain(rng, link=lambda x: x, noise=1.0):
    """a -> b -> c, with an experiment on each."""
    a = rng.normal(2 * (ENV == 1))
    b = link(a) + noise * rng.normal(-3 * (ENV == 2))
    return pd.DataFrame({"a": a, "b": b, "c": rng.normal(b + 2.5 * (ENV == 3))})


def shifted(graph):
    return {name: found for name, text in graph.nodes("shifted") if (found := json.loads(text))}


def wrong(graph, study):
    return any(not study.ancestors[edge] for edge in graph.edges)


@pytest.mark.parametrize("value", [-999, 99999])
@pytest.mark.parametrize("columns", [["a", "b", "c"], ["b"]])
def test_gross_rows_are_set_aside_and_named(value, columns):
    table = chain(np.random.default_rng(0))
    table.loc[[5, 900], columns] = value
    graph, clean = discover(table, ENV), discover(table.drop([5, 900]), np.delete(ENV, [5, 900]))
    assert dict(graph.edges) == dict(clean.edges)
    assert set(graph.edges) == CHAIN
    assert graph.graph["set_aside"] == "[5, 900]"
    for result in (icp(table, "c", ENV), jci(table, ENV)):
        assert result.set_aside == (5, 900)
        assert "set aside 2 rows" in " ".join(result.summary().split())


def test_a_cell_that_is_gross_only_beside_its_row():
    table = chain(np.random.default_rng(0), noise=0.01)
    table.loc[7, "b"] = table.loc[7, "a"] + 1
    assert discover(table, ENV).graph["set_aside"] == "[7]"


@pytest.mark.parametrize("law", ["normal", "lognormal", "sparse counts", "rare switch"])
def test_an_honest_column_keeps_nearly_all_its_rows(law):
    rng, size = np.random.default_rng(0), (len(ENV), 3)
    values = {
        "normal": rng.normal(size=size),
        "lognormal": rng.lognormal(0, 2, size),
        "sparse counts": rng.poisson(0.03, size),
        "rare switch": rng.random(size) < 0.01,
    }[law]
    assert len(find_bulk(read_system(values, ENV)).set_aside) <= 1


def test_amounts_that_multiply_are_fitted_as_logarithms():
    table = np.exp(chain(np.random.default_rng(0)) / 2)
    graph = discover(table, ENV)
    assert set(graph.edges) == CHAIN
    assert shifted(graph) == {"a": [1], "b": [2], "c": [3]}
    assert dict(graph.nodes("scale")) == dict.fromkeys("abc", "logarithm")
    assert icp(table, "c", ENV).transformed == dict.fromkeys("abc", "logarithm")


def test_a_coefficient_stays_in_the_datas_units():
    rng = np.random.default_rng(0)
    a = rng.lognormal(ENV == 1)
    graph = discover({"a": a, "b": 30 * a + rng.lognormal(2 + (ENV == 2))}, ENV)
    assert graph.nodes["a"]["scale"] == "logarithm"
    assert graph.edges["a", "b"]["coefficient"] == pytest.approx(30, rel=0.03)


def test_a_bend_is_no_change_and_joins_no_siblings():
    found, false = 0, []
    for rng in map(np.random.default_rng, range(60)):
        table = chain(rng, link=lambda a: 3 * np.tanh(a))
        table["d"] = rng.normal(3 * np.tanh(table["a"]))
        graph, truth = discover(table, ENV), CHAIN | {("a", "d")}
        found += len(graph.edges & CHAIN)
        changes = {(name, e) for name, labels in shifted(graph).items() for e in labels}
        false.append(bool(graph.edges - truth or changes - {("a", 1), ("b", 2), ("c", 3)}))
    assert_at_most(false)
    assert found >= 0.9 * 40


def test_the_gain_of_a_line_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(ENV), 3)) @ np.triu(np.full((3, 3), 0.3)) + ENV[:, None]
    data = read_system(X, ENV)
    moments = compute_moments(data)
    order = sort_evidence(data, moments, no_knowledge(3, 4), 3, None)
    edges = np.triu(np.ones((3, 3), bool), 1)
    found = describe_mechanisms(order.evidence, edges).found._replace(changed=np.zeros((3, 4)))
    curves = fit_curves(order.evidence, arrange_rows(data, moments, order), found, *[edges] * 3)
    X = X[:, order.variables]
    fit = sm.OLS(X[:, 2], np.c_[X[:, :2], np.eye(4)[ENV]]).fit()
    np.testing.assert_allclose(curves.straight[:2, 2], fit.tvalues[:2] ** 2 - 1, rtol=0.05, atol=1)


def test_a_total_is_the_effect_of_its_parts_and_evidence_of_nothing():
    rng = np.random.default_rng(0)
    table = chain(rng).assign(d=rng.normal(size=len(ENV)))
    table.insert(0, "total", table["b"] + table["d"])
    graph = discover(table, ENV)
    assert set(graph.edges) == CHAIN | {("b", "total"), ("d", "total")}
    assert shifted(graph) == {"a": [1], "b": [2], "c": [3]}
    assert graph.edges["d", "total"]["coefficient"] == pytest.approx(1)
    assert "left out: total" in graph.graph["note"]


def test_neither_of_two_copies_is_claimed_as_the_cause():
    table = chain(np.random.default_rng(0))
    graph = discover(table.assign(copy=2 * table["b"]), ENV)
    assert not graph.in_edges("c")


def test_a_category_of_many_levels_changes_as_a_whole():
    seen = []
    for rng in map(np.random.default_rng, range(10)):
        chances = np.where(ENV[:, None] == 1, np.geomspace(1, 12, 10), 1)
        kind = (np.log(chances) + rng.gumbel(size=chances.shape)).argmax(axis=1)
        table = {"kind": pd.Categorical(kind), "y": rng.normal(rng.normal(0, 2, 10)[kind])}
        seen.append(shifted(discover(table, ENV)) == {"kind": [1]})
    assert np.mean(seen) >= 0.8


def test_censoring_neither_changes_a_mechanism_nor_makes_a_marker_a_parent():
    results = []
    for rng in map(np.random.default_rng, range(60)):
        dose = rng.normal(np.array([0, 1.5, -1, 0])[ENV])
        life, end = rng.exponential(np.exp(-dose)), rng.exponential(np.where(ENV == 3, 0.2, 3))
        X = {"dose": dose, "marker": rng.normal(np.log(life))}
        results.append(icp(X, np.c_[np.minimum(life, end), life <= end], ENV, family="cox"))
    assert_at_most([bool(r.shifted) or "marker" in r.likely_parents for r in results])
    assert np.mean([r.probabilities["dose"] for r in results]) > 0.9


def test_every_method_has_the_same_probability():
    table = chain(np.random.default_rng(1))
    chance = discover(table, ENV).edges["b", "c"]["probability"]
    assert icp(table, "c", ENV).probabilities["b"] == pytest.approx(chance)
    assert jci(table, ENV).graph.edges["b", "c"]["probability"] == pytest.approx(chance, abs=0.01)
    for alpha, claimed in [(1.01 * (1 - chance), True), (0.99 * (1 - chance), False)]:
        assert discover(table, ENV, alpha=alpha).has_edge("b", "c") == claimed


def test_the_frame_has_the_claims_and_then_the_leads(tmp_path):
    rng = np.random.default_rng(0)
    table = chain(rng).assign(u=(u := rng.normal(size=len(ENV))), v=rng.normal(u))
    graph = discover(table, ENV)
    frame = graph.to_frame()
    pairs = list(zip(frame["cause"], frame["effect"], strict=True))
    assert frame["claimed"].tolist() == [True, True, False, False]
    assert (set(pairs[:2]), set(pairs[2:])) == (CHAIN, {("u", "v"), ("v", "u")})
    assert frame["probability"].is_monotonic_decreasing
    nx.write_graphml(graph, tmp_path / "graph")
    assert type(graph)(nx.read_graphml(tmp_path / "graph")).to_frame().equals(frame)
    assert graph.subgraph("abu").to_frame()["cause"].tolist() == ["a"]


def test_a_screen_of_single_rows_gives_the_direct_effects_of_its_targets():
    rng, size = np.random.default_rng(0), 60
    weights = np.zeros((size, size))
    weights[range(0, size, 3), range(1, size, 3)] = weights[
        range(1, size, 3), range(2, size, 3)
    ] = 0.7
    X = (rng.normal(size=(size, size)) - 20 * np.eye(size)) @ np.linalg.inv(np.eye(size) - weights)
    graph = discover(X, range(size), targets={j: j for j in range(size)}, forbidden=[(0, 1)])
    truth = set(map(tuple, np.argwhere(weights).tolist())) - {(0, 1)}
    assert len(graph.edges & truth) >= 0.9 * len(truth)
    assert len(graph.edges - truth) <= 0.15 * len(truth)
    assert not graph.has_edge(0, 1)


@pytest.mark.parametrize("knowledge", [{"required": [("b", "a")]}, {"tiers": [["c"], ["a"]]}])
def test_jci_reports_knowledge_that_the_data_refute(knowledge):
    table = chain(np.random.default_rng(0))
    assert ("a", "b") in jci(table, ENV, **knowledge).contradictions
    assert not jci(table, ENV, tiers=[["a"], ["c"]]).contradictions


@pytest.mark.slow
def test_claims_and_probabilities_hold_over_all_troubles():
    studies = [
        draw_study(Design(), {name}, np.random.default_rng([1, number, run]))
        for number, name in enumerate(TROUBLES)
        for run in range(12)
    ] + [draw_unseen(name, np.random.default_rng([2, run])) for name in UNSEEN for run in range(12)]
    graphs = [discover(study.table, study.env) for study in studies]
    assert_at_most(list(map(wrong, graphs, studies)))
    found = sum(
        study.edges[edge] for g, study in zip(graphs, studies, strict=True) for edge in g.edges
    )
    assert found >= 0.45 * sum(study.edges.sum() for study in studies)

    rows = [
        (row.probability, study.ancestors[row.cause, row.effect])
        for graph, study in zip(graphs, studies, strict=True)
        for row in graph.to_frame().itertuples()
    ]
    chances, right = np.transpose(rows)
    band = (chances > 0.7) & (chances < 0.95)
    assert right[chances > 0.99].mean() >= 0.99
    assert right[band].mean() == pytest.approx(chances[band].mean(), abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["FEU", "FOU"])
def test_the_chain_of_the_irm_paper_does_not_come_out_backwards(setup):
    samples = [simulate.chain_data(setup, rng=[5, seed]) for seed in range(60)]
    graphs = [discover(data.X.join(data.y), data.env) for data in samples]
    assert_at_most([any(a[0] > b[0] for a, b in graph.edges) for graph in graphs])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sets(st.sampled_from(TROUBLES), max_size=3), st.integers(1, 3))
def test_any_troubles_give_an_acyclic_graph_within_max_size(seed, troubles, most):
    study = draw_study(Design(columns=6, rows=60), troubles, np.random.default_rng(seed))
    graph = discover(study.table, study.env, alpha=0.4, max_size=most)
    assert nx.is_directed_acyclic_graph(graph)
    assert max(parents for _, parents in graph.in_degree) <= most
    assert graph.to_frame()["probability"].between(0, 1).all()


@pytest.mark.slow
def test_a_refit_writes_rules_for_the_features_that_the_package_has(tmp_path):
    refit.main(["--studies", "60", "--output", str(tmp_path / "rules.json")])
    cases = refit.simulate_cases(60)[0]
    for kind, numbers in json.loads((tmp_path / "rules.json").read_text()).items():
        assert list(numbers["weights"]) == list(fitted_rule(kind).weights)
        chances, real = Rule(**numbers).chances(cases[kind].features), cases[kind].real
        assert chances[real].mean() > chances[~real].mean() + 0.2
