"""jci, lcd and context_variables on data."""

import io
import pickle

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from invcausal import DataWarning, context_variables, draw, jci, lcd, simulate
from invcausal.estimators import DRIGRegressor
from invcausal.simulate import Do, LinearSEM, Scale, Shift, random_data, score
from tests.worlds import marks_of, random_world


def system(data):
    return data.X.join(data.y), data.env


def chain(change=None, rows=500):
    sem = LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    return system(sem.sample(rows, {"rest": {}, "drug": {"a": change or Shift(2)}}, rng=0))


CHAIN = [("a", "b"), ("a", "y"), ("y", "b")]


def test_a_change_of_spread_alone_orients_the_first_edge_and_points_to_the_next():
    result = jci(*chain(Scale(2)), baseline="rest")
    assert ("a", "y") in result.ancestors.edges
    assert set(result.ancestors.edges) <= set(CHAIN)
    assert result.graph.edges["y", "b"]["probability"] > 0.9


@pytest.mark.parametrize("change", [Shift(2), Do(2, sd=0.5)])
def test_a_shift_or_a_setting_orients_a_chain(change):
    result = jci(*chain(change), baseline="rest")
    assert sorted(result.ancestors.edges) == CHAIN
    assert (result.parents("b"), result.possible_parents("b")) == (("y",), ())
    assert (result.targets, result.possible_targets) == ({"env=drug": ("a",)}, {"env=drug": ()})
    assert dict(result.graph.nodes(data="kind"))["env=drug"] == "context"
    assert "y --> b  y causes b directly" in result.summary()


@pytest.mark.slow
def test_precision_and_recall_of_ancestors():
    totals, baselines = np.zeros((2, 3)), 0
    for seed in range(60):
        data = random_data(9, environments=6, rows=1000, rng=[7, seed])
        truth, result = nx.transitive_closure(data.graph), jci(*system(data))
        baselines += result.baseline == 0
        for total, graph in zip(totals, (result.ancestors, lcd(*system(data))), strict=True):
            own = score(graph, truth)
            total += len(own.found), len(own.false), len(own.missed)
    found, false, missed = totals.T
    assert (found / (found + false) > [0.98, 0.8]).all()
    assert (found / (found + missed) > [0.65, 0.25]).all()
    assert baselines > 48


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 123]), st.sampled_from([100, [150, 150]]))
def test_order_labels_and_units_change_nothing(seed, assumptions, sizes):
    X, env = system(
        random_data(6, environments=300 // np.max(sizes), rows=sizes, hidden=1, rng=seed)
    )
    rng = np.random.default_rng(seed)
    labels, rows = dict(enumerate(rng.permutation(["p", "q", "r"]).tolist())), rng.permutation(300)
    other = (X[rng.permutation(X.columns)] * 10.0 ** rng.integers(-6, 6, 7) + 5).iloc[rows]
    back = {f"env={new}": f"env={old}" for old, new in labels.items()}
    first, second = (
        jci(X, env, assumptions=assumptions),
        jci(other, env.map(labels).iloc[rows], assumptions=assumptions),
    )
    assert marks_of(first.graph) == marks_of(nx.relabel_nodes(second.graph, back))
    assert set(first.ancestors.edges) == set(second.ancestors.edges)
    assert set(lcd(X, env).edges) == set(lcd(other, env.map(labels).iloc[rows]).edges)


@pytest.mark.slow
def test_finite_samples_never_give_a_cycle_or_an_arrowhead_at_an_ancestor():
    contradicted = 0
    for seed in range(40):
        result = jci(*system(random_data(11, rows=60, degree=4, hidden=2, rng=seed)), alpha=0.25)
        ancestors, contradicted = result.ancestors, contradicted + bool(result.contradictions)
        assert nx.is_directed_acyclic_graph(ancestors)
        marks = marks_of(result.graph)
        assert not any(marks.get((b, a)) == "normal" for a, b in ancestors.edges)
    assert contradicted > 10


def test_every_form_of_input_gives_the_same_graph():
    X, env = chain()
    expected, before = marks_of(jci(X, env, baseline="rest").graph), X.copy()
    forms = [(pl.from_pandas(X), pl.from_pandas(env)), (X.to_dict("list"), env.tolist())]
    assert all(marks_of(jci(*form, baseline="rest").graph) == expected for form in forms)
    assert marks_of(jci(X, context_variables(env, baseline="rest")).graph) == expected
    assert sorted(jci(X.to_numpy(), env.to_numpy()).ancestors.edges) == [(0, 1), (0, 2), (2, 1)]
    assert X.equals(before)


def test_a_design_of_doses_and_combined_treatments():
    sem = LinearSEM(nx.DiGraph([("a", "y"), ("b", "y")]))
    design = {f"{d}/{u}": {"dose": d, "uv": u} for d in (0, 1, 5) for u in (0, 1)}
    changes = {k: {"a": Shift(v["dose"] / 2), "b": Scale(1 + v["uv"])} for k, v in design.items()}
    X, env = system(sem.sample(200, changes, rng=0))
    for own in (design, pd.DataFrame(design).T):
        result = jci(X, context_variables(env, design=own))
        assert (result.targets, result.baseline) == ({"dose": ("a",), "uv": ("b",)}, None)
    assert not jci(X, context_variables(env, design=design), assumptions=0).graph.has_edge(
        "dose", "uv"
    )


def test_context_variables():
    env = pd.Series(["b", "a", "a", "c", "b", "c"], index=list("uvwxyz"), name="site")
    frame = context_variables(env)
    assert frame.to_dict("list") == {"site=b": [1, 0, 0, 0, 1, 0], "site=c": [0, 0, 0, 1, 0, 1]}
    assert frame.index.equals(env.index)
    assert context_variables(env[::-1]).equals(frame[::-1])
    assert list(context_variables(["x", "y", "y", "y"])) == ["env=x"]
    assert context_variables(frame).equals(frame)


@pytest.mark.parametrize(
    ("design", "named"),
    [
        ({"p": {"u": 1}, "q": {"v": 1}, "r": {"w": 1}}, "'u', 'v', 'w'"),
        (
            {"p": {}, "q": {"dose": 1, "treated": 1}, "r": {"dose": 2, "treated": 1}},
            ": 'treated'\\.",
        ),
        ({"p": {"lab": 1}, "q": {"dose": 1, "lab": 1}, "r": {"dose": 2, "lab": 1}}, ": 'lab'\\."),
        ({"p": {}, "q": {"dose": 1}}, "lacks the labels 'r'"),
    ],
)
def test_redundant_contexts_are_named(design, named):
    with pytest.raises(ValueError, match=named):
        context_variables(list("pqr") * 3, design=design)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assumptions": 12}, "0, 1 or 123"),
        ({"test": "kci"}, "test must be"),
        ({"test": lambda x, y, Z: np.nan}, "returned nan for 'a' and 'b' given"),
        ({"test": nx.DiGraph([("a", "b")])}, "lacks 'y', 'env="),
        ({"baseline": "nowhere"}, "'nowhere', which env does not have"),
        ({"max_tests": 0}, "max_tests must be"),
        ({"targets": {"drug": "z"}}, "targets names 'z'"),
        ({"targets": {"sun": "a"}}, "targets names 'sun'"),
        ({"targets": {"rest": "a"}, "baseline": "rest"}, "which is the baseline"),
        ({"forbidden": [("a", "z")]}, "forbidden names 'z'"),
        ({"forbidden": ("a", "b")}, "list of .cause, effect. pairs"),
        ({"targets": {"drug": "a"}, "forbidden": [("env=drug", "a")]}, "which forbidden denies"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jci(*chain(), **options)


def test_bad_data_are_named():
    X, env = chain()
    with pytest.raises(ValueError, match="named like the contexts 'env=drug'"):
        jci(X.assign(**{"env=drug": env == "drug"}), env, baseline="rest")
    with pytest.raises(ValueError, match="250 labels"):
        jci(X, np.arange(1000) // 4)
    with pytest.raises(ValueError, match="1 infinite value in column 'a'"):
        lcd(X.assign(a=X.a.mask(X.index == 3, np.inf)), env)


@pytest.mark.parametrize(
    ("extra", "message"), [("a", "collinear columns: 'a', 'z'"), (None, "constant")]
)
def test_a_degenerate_column_gives_no_false_cause(extra, message):
    X, env = chain()
    with pytest.warns(DataWarning, match=message):
        result = jci(X.assign(z=X[extra] if extra else 1.0), env)
    assert set(result.ancestors.edges) <= {*CHAIN, *[("z", "y"), ("z", "b")] * bool(extra)}
    assert extra or (sorted(result.ancestors.edges), result.graph.degree["z"]) == (CHAIN, 0)


def test_tiny_environments_work():
    sem = LinearSEM(nx.DiGraph([("a", "y"), ("y", "b")]))
    data = sem.sample([500, 500, 1, 3], [{}, {"a": Shift(2)}, {}, {}], rng=1)
    assert sorted(jci(*system(data)).ancestors.edges) == CHAIN


@pytest.mark.parametrize("sizes", [[1, 1, 200, 200], [3] * 30])
def test_a_test_with_no_answer_shows_no_cause(sizes):
    env = np.repeat(range(len(sizes)), sizes)
    result = jci(np.random.default_rng(0).normal(size=(len(env), 4)), env, baseline=0)
    assert (result.exact, result.targets["env=1"], len(result.ancestors.edges)) == (False, (), 0)


def test_a_stopped_search_does_not_orient_a_crowd():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6)) @ rng.normal(size=(6, 150)) + rng.normal(size=(600, 150))
    result = jci(X, np.arange(600) % 2, max_size=0)
    assert not result.exact
    assert result._learnt.tests < 3 * 150**2


def test_a_bidirected_edge_is_found_where_the_truth_has_a_confounder():
    sem = LinearSEM(nx.DiGraph([("h", "a"), ("h", "y")]), hidden=["h"])
    data = sem.sample(2000, [{}, {"a": Shift(2)}, {"y": Shift(2)}], rng=0)
    result = jci(*system(data), baseline=0)
    assert "a <-> y" in result.summary()
    ax = draw(result, truth=data)
    assert {"found", "false"} & {text.get_text() for text in ax.texts} == {"found"}
    plt.close(ax.figure)


def test_a_users_test_gets_columns_in_the_inputs_order():
    X, env = (part.sample(frac=1, random_state=0) for part in chain())

    def fisher_z(x, y, Z):
        assert any(np.array_equal(x, X[name]) for name in X)
        design = np.column_stack([np.ones(len(x)), Z])
        return stats.pearsonr(*(v - design @ np.linalg.lstsq(design, v)[0] for v in (x, y)))

    result = jci(X, env, test=fisher_z)
    assert sorted(result.ancestors.edges) == sorted(lcd(X, env, test=fisher_z).edges) == CHAIN
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()


@pytest.mark.slow
def test_a_dense_graph_ends_at_the_limit_whatever_the_workers():
    X, env = system(random_data(39, degree=20, rows=1000, rng=0))
    first, second = (jci(X, env, max_tests=500_000, n_jobs=n, progress=False) for n in (1, 2))
    assert not first.exact
    assert "Search incomplete" in first.summary()
    assert marks_of(first.graph) == marks_of(second.graph)
    assert not jci(X, env, timeout=1e-6).exact


def test_bootstrap_tells_a_strong_edge_from_a_marginal_one():
    graph = nx.DiGraph([("a", "y"), ("y", "b")])
    X, env = system(LinearSEM(graph).sample(1000, [{}, {"a": Shift(2)}], rng=0))
    # In each environment, b becomes noise that follows y just enough to be significant.
    for rows in X.groupby(env).groups.values():
        a, y, b = (X.loc[rows, name].to_numpy() for name in "ayb")
        _, _, noise, own = np.linalg.qr(np.column_stack([np.ones(len(a)), a, y, b]))[0].T
        X.loc[rows, "b"] = own + noise * np.sign(noise @ y) * 3.6 / np.sqrt(len(X))
    plain = jci(X, env)
    result = plain.bootstrap(30, rng=0)
    edges = {frozenset(edge[:2]): edge[2] for edge in result.graph.edges(data=True)}
    assert (
        edges[frozenset("ay")]["stability"] == 1 >= edges[frozenset("ay")]["mark_stability"] > 0.6
    )
    assert 0.2 < edges[frozenset("yb")]["stability"] < 0.9
    assert result.ancestors.edges["a", "y"]["stability"] > 0.6
    assert result.summary() == plain.bootstrap(30, rng=0, n_jobs=2).summary() != plain.summary()


@pytest.mark.parametrize("baseline", [None, 0])
def test_the_control_may_be_listed_with_no_targets(baseline):
    X, env = system(LinearSEM(nx.DiGraph([("a", "y")])).sample(300, [{}, {"a": Shift(2)}], rng=0))
    result = jci(X, env, baseline=baseline, targets={0: [], 1: ["a"]})
    assert (result.baseline, result.targets) == (0, {"env=1": ("a",)})
    with pytest.raises(ValueError, match="targets names 'typo'"):
        jci(X, env, baseline=baseline, targets={"typo": []})


@pytest.mark.slow
def test_lcd_is_sound_with_an_oracle():
    found = 0
    for seed in range(100):
        world = random_world([5, seed], 1)
        graph = lcd(*world.placeholders(), test=world.graph)
        assert all(nx.has_path(world.graph, *edge) for edge in graph.edges)
        found += len(graph.edges)
    assert found > 20


def test_lcd_scores_a_stronger_change_higher():
    weak, strong = (lcd(*chain(Shift(by)), baseline="rest").edges["a", "y"] for by in (1, 3))
    assert -np.log(0.01) < weak["score"] < strong["score"]
    assert strong["context"] == "env=drug"


def test_names_stay_text_and_graphs_survive_a_file():
    X, env = chain()
    result = jci(
        X.rename(columns={"a": "<b>$x^$"}), env.replace({"drug": "$<i>$"}), baseline="rest"
    )
    assert "<b>" not in result._repr_html_()
    assert "<i>" not in result._repr_html_()
    nx.write_graphml(result.bootstrap(2, rng=0).graph, file := io.BytesIO())
    graph = nx.read_graphml(io.BytesIO(file.getvalue()))
    assert marks_of(graph) == marks_of(result.graph)
    ax = draw(graph)
    ax.figure.canvas.draw()
    assert {"<b>$x^$", "env=$<i>$", "A causes B"} <= {text.get_text() for text in ax.texts}
    plt.close(ax.figure)


def test_contexts_are_not_judged_against_a_truth_that_lacks_them():
    ax = draw(jci(*chain()), truth=nx.DiGraph([("a", "y"), ("y", "b")]))
    assert {"found", "false", "missed"} & {text.get_text() for text in ax.texts} == {"found"}
    plt.close(ax.figure)


def test_sachs_from_the_raw_labels(shared_data):
    cells = pd.read_csv(shared_data / "sachs.csv")
    result = jci(np.log(cells.drop(columns="env")), cells["env"])
    assert (result.baseline, len(result.contexts), result.exact) == ("cd3_cd28", 8, True)
    inhibitor = "env=cd3_cd28+u0126"
    assert "Mek" in result.targets[inhibitor] + result.possible_targets[inhibitor]
    ax = draw(result)
    assert "The contexts' edges" in {text.get_text() for text in ax.texts}
    plt.close(ax.figure)


@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
@pytest.mark.parametrize("seed", range(10))
def test_every_method_picks_the_same_baseline_whatever_is_copied_or_shuffled(seed):
    data = simulate.random_data(5, rng=seed)
    table, order = data.X.join(data.y), np.random.default_rng(seed).permutation(len(data.y))
    baseline = jci(table, data.env).baseline
    assert jci(table.assign(copy=2 * table["x1"]), data.env).baseline == baseline
    assert jci(table.iloc[order, ::-1], data.env.iloc[order]).baseline == baseline
    assert DRIGRegressor(1).fit(data.X, data.y, data.env).baseline_ == baseline
