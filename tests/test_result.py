import dataclasses
import pickle
import subprocess
import sys

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import invcausal
from benchmarks.troubles import Design, draw_study
from invcausal import draw, icp, invariance_test, simulate

DATA = simulate.random_data(5, environments=6, rows=150, rng=2)
X, Y, ENV = DATA.X, DATA.y, DATA.env


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def words(result):
    return " ".join(result.summary().split())


def test_parents_found():
    result = icp(X, Y.rename("yield"), ENV)
    assert words(result).startswith(f"Parents of yield: {', '.join(result.parents)}.")
    assert repr(result) == str(result) == result.summary()
    assert result.summary().isascii()
    assert "900 rows, 6 environments, 5 variables; test 'mean' at alpha = 0.05" in words(result)
    assert (result.exact, result.undecided, result.conservative) == (True, (), False)
    graph = result.graph
    assert list(graph) == [*X.columns, "yield"]
    assert list(graph.edges) == [(name, "yield") for name in result.parents]
    for name in result.parents:
        edge = graph.edges[name, "yield"]
        assert (edge["low"], edge["high"]) == result.confidence_intervals[name]
        assert edge["pvalue"] == result.pvalues[name] <= 0.05


def test_model_rejected():
    data = DATA.sem.sample(150, DATA.interventions | {1: {"y": simulate.Scale(9)}}, rng=0)
    result = icp(data.X, data.y, data.env, test="linear")
    assert words(result).startswith("Model rejected")
    assert result.parents == result.undecided == result.parent_groups == ()
    assert set() < set(result.likely_parents) <= set(DATA.parents)
    assert result.shifted == (1,)
    assert (result.exact, result.confidence_intervals, len(result.accepted_sets)) == (True, {}, 0)
    assert result.model_pvalue < 1e-10
    assert set(result.pvalues.values()) == {1.0}
    assert result.min_parents_among(X.columns) == result.graph.number_of_edges() == 0
    assert len(result.plot().axes) == 1


def test_nothing_identifiable_when_the_environments_are_alike():
    data = DATA.sem.sample(200, [{}, {}], rng=0)
    result = icp(data.X, data.y, data.env)
    assert words(result).startswith("Nothing identifiable")
    assert "The empty set is accepted" in words(result)
    assert set(result.minimal_sets) == {frozenset()}


def test_an_empty_intersection_still_teaches():
    graph = nx.DiGraph([("a", "b"), ("b", "y"), ("y", "c")])
    shifts = [{}, {"a": simulate.Shift(3), "c": simulate.Shift(-4)}, {"c": simulate.Shift(3)}]
    data = simulate.LinearSEM(graph).sample(500, shifts, rng=0)
    result = icp(data.X, data.y, data.env)
    assert (result.parents, result.likely_parents, result.screen) == ((), ("b",), tuple("abc"))
    assert set(result.minimal_sets) == {frozenset("a"), frozenset("b")}
    assert result.parent_groups == (("a", "b"),)
    assert [result.min_parents_among(list(names)) for names in ("ab", "abc", "bc")] == [1, 1, 0]
    assert "at least one of {a, b}" in words(result)
    assert "Likely parents: b. These need the fewest changes" in words(result)
    assert result.graph.nodes["b"]["role"] == "likely"
    with pytest.raises(ValueError, match="names 'z', which X does not have"):
        result.min_parents_among(["z"])


def test_max_size_is_stated():
    result = icp(X, Y, ENV, max_size=3)
    assert "Only sets of up to 3 variables" in words(result)
    everything = icp(X, Y, ENV).accepted_sets
    assert result.accepted_sets == {subset for subset in everything if len(subset) <= 3}


def test_arrays_give_positions():
    result, named = icp(X.to_numpy(), Y.to_numpy(), ENV), icp(X, Y, ENV)
    assert tuple(X.columns[list(result.parents)]) == named.parents
    assert all(type(position) is int for position in result.parents)
    assert list(result.graph) == [0, 1, 2, 3, 4, "y"]


def test_results_are_immutable():
    result = icp(X, Y, ENV)
    before = result.summary()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.parents = ()
    result.pvalues.clear()
    result.confidence_intervals.clear()
    result.graph.clear()
    assert result.summary() == before
    assert result.graph.number_of_edges()


@pytest.mark.parametrize(
    "test", ["auto", "classic", "ks", lambda X, y, env: 0.5 * (X.shape[1] > 3)]
)
def test_results_pickle(test):
    result = icp(X, Y, ENV, test=test)
    restored = pickle.loads(pickle.dumps(result))
    assert restored.summary() == result.summary()
    assert pickle.loads(pickle.dumps(restored.accepted_sets)) == result.accepted_sets


def test_names_stay_text(tmp_path):
    hostile = [f'<b>{name} & $a^$ "q"' for name in X]
    result = icp(X.set_axis(hostile, axis=1), Y.rename("<script>$"), ENV)
    html = result._repr_html_()
    assert "<b>" not in html
    assert "<script>" not in html
    assert "&lt;b&gt;x1 &amp; <span>$</span>a^<span>$</span>" in html
    result.plot().savefig(tmp_path / "plot.png")
    nx.write_graphml(result.graph, tmp_path / "graph.graphml")
    assert nx.utils.graphs_equal(
        nx.DiGraph(result.graph.edges),
        nx.DiGraph(nx.read_graphml(tmp_path / "graph.graphml").edges),
    )


def test_pictures_show_the_result():
    frame = X.assign(
        soil=np.resize(["clay", "loam", "sand"], 900), wet=np.resize([True, False], 900)
    )
    result = icp(frame, Y, ENV)
    assert set(result.parents) <= {text.get_text() for text in draw(result, truth=DATA).texts}
    forest = result.plot(truth=DATA).axes[1]
    labels = {label.get_text() for label in forest.get_yticklabels()}
    assert labels == {*X.columns, "soil = clay", "soil = loam", "soil = sand", "wet = True"}
    assert "92.5%" in forest.get_xlabel()


def test_refit_is_statsmodels_on_the_rows_as_given():
    order = np.random.default_rng(0).permutation(900)
    frame = X.assign(soil=np.resize(["clay", "loam", "sand"], 900)).iloc[order]
    result = icp(frame, Y.iloc[order], ENV.iloc[order])
    expected = sm.OLS(Y.iloc[order], sm.add_constant(frame[list(result.parents)])).fit()
    fit = result.refit()
    assert list(fit.params.index) == ["Intercept", *result.parents]
    np.testing.assert_allclose(fit.params, expected.params)
    np.testing.assert_allclose(fit.resid, expected.resid)
    assert list(result.refit(["soil"]).params.index) == ["Intercept", "soil[loam]", "soil[sand]"]


def test_a_callable_gets_each_set_and_its_pvalues_decide():
    seen = []

    def levene(X, y, env):
        seen.append((X.copy(), y.copy(), env.copy()))
        residuals = sm.OLS(y, np.column_stack([np.ones(len(y)), X])).fit().resid
        X[:] = y[:] = 0
        return stats.levene(*(residuals[env == e] for e in range(6)))

    result = icp(X[::-1], Y[::-1], ENV[::-1] + 10, test=levene)
    assert (result.test, len(seen)) == ("levene", 32)
    widest = max(seen, key=lambda arguments: arguments[0].shape[1])
    for given, expected in zip(widest, (X, Y, ENV), strict=True):
        np.testing.assert_array_equal(given, expected[::-1])
    best = max(
        invariance_test(X[list(s)], Y, ENV, test=levene).pvalue for s in result.accepted_sets
    )
    assert result.model_pvalue == pytest.approx(best)


@pytest.mark.parametrize("returned", [np.nan, 1.5, None, True])
def test_a_callable_must_return_a_pvalue(returned):
    with pytest.raises(ValueError, match=f"returned {returned} for the set"):
        icp(X, Y, ENV, test=lambda X, y, env: returned)


def test_public_names():
    assert all(getattr(invcausal, name) for name in invcausal.__all__)
    with pytest.raises(AttributeError, match="no attribute 'icq'"):
        invcausal.icq  # noqa: B018


@pytest.mark.slow
def test_a_plain_call_loads_no_heavy_library():
    script = """
import sys, numpy as np, invcausal
rng = np.random.default_rng(0)
invcausal.icp(rng.normal(size=(90, 4)), rng.normal(size=90), np.arange(90) % 3).summary()
heavy = "scipy.stats sklearn statsmodels matplotlib pandas networkx joblib tqdm".split()
print([name for name in heavy if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.slow
def test_demo(tmp_path):
    command = [sys.executable, "-W", "error", "-m", "invcausal"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "Parents of y" in output
    assert "True parents" in output
    assert plt.imread(tmp_path / "invcausal_demo.png").std() > 0


@pytest.mark.slow
@pytest.mark.parametrize("shift", [0, 3])
def test_printing_starts_no_search_and_no_figure_changes_the_answer(shift, monkeypatch):
    data = simulate.random_data(17, rows=300, rng=3)
    y = data.y + shift * (data.env == 1) * data.X["x1"]
    result, fresh = (icp(data.X, y, data.env, progress=False) for _ in range(2))
    with monkeypatch.context() as patch:
        for name in ("scan", "bounds"):
            patch.setattr(type(result._answer.model), name, None)
        before = str(result), result._repr_html_(), result.parents, result.undecided
    figures = result.minimal_sets, result.pvalues, result.confidence_intervals
    result.diagnose()
    assert (str(result), result._repr_html_(), result.parents, result.undecided) == before
    assert (fresh.confidence_intervals, fresh.pvalues, fresh.minimal_sets) == figures[::-1]


@pytest.mark.parametrize("trouble", ["none", "hidden pairs", "saturation", "trend", "counts"])
def test_a_table_never_contradicts_itself(trouble):
    for seed in range(12):
        study = draw_study(Design(columns=6, rows=100), {trouble}, np.random.default_rng(seed))
        result = icp(study.table.iloc[:, :-1], study.table.iloc[:, -1], study.env)
        frame = result.to_frame()
        claimed, sure = frame["role"].isin(["parent", "likely"]), frame["probability"] > 0.95
        assert (claimed == sure)[frame["probability"].notna()].all()
        assert ((frame["reason"] == "") == (frame["role"] == "parent")).all()
        assert not (frame["probability"][frame["reason"] == "in no accepted set"] > 0.5).any()
