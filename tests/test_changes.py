"""`changes`: origins, sizes and contributions."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

from benchmarks.answers import UNCHANGED, claims_a_change, recorded_faults, tunnel_faults
from invcausal import DataWarning, changes
from tests.test_calibration import assert_at_most

CHAIN = nx.DiGraph([("a", "b"), ("b", "c")])


def chain(seed, rows=(400, 400), shift=(0, 2, 0, 0), spread=(1, 1, 1, 1)):
    """a -> b -> c with slopes 1 and 2, beside d. The second environment changes the noises."""
    rng, env = np.random.default_rng(seed), np.repeat(["normal", "fault"], rows)
    noise = rng.normal(size=(len(env), 4))
    noise[env == "fault"] = noise[env == "fault"] * spread + shift
    table = pd.DataFrame(noise, columns=list("abcd"))
    table["b"] += table["a"]
    table["c"] += 2 * table["b"]
    return table, env


def run(table, env, **options):
    return changes(table, env, baseline="normal", n_jobs=1, **options)


@pytest.mark.parametrize(
    ("design", "origins"),
    [
        ({}, {"b"}),
        ({"shift": (3, 0, 0, -3)}, {"a", "d"}),
        ({"shift": (0, 0, 0, 0), "spread": (1, 3, 1, 1)}, {"b"}),
        ({"rows": (400, 1), "shift": (0, 30, 0, 0)}, {"b"}),
        ({"rows": (400, 5), "shift": (0, 0, 12, 0)}, {"c"}),
    ],
)
def test_the_origin_is_told_from_what_follows_it(design, origins):
    found = [set(run(*chain(seed, **design)).changed["fault"]) for seed in range(60)]
    assert np.mean([own == origins for own in found]) > 0.85
    assert_at_most([bool(own - origins) for own in found])


@pytest.mark.slow
@pytest.mark.parametrize("case", UNCHANGED, ids=str)
def test_no_change_is_claimed_where_there_is_none(case):
    assert_at_most([claims_a_change(seed, *case) for seed in range(100)])


def test_it_says_that_nothing_changed():
    result = run(*chain(0, shift=(0, 0, 0, 0)))
    assert result.changed == {"fault": ()}
    assert result.summary().startswith("No mechanism is shown to differ from normal.")


def test_with_a_known_graph_the_parts_are_those_of_least_squares():
    table, env = chain(0, rows=(3000, 3000), shift=(1, 2, -1, 0))
    parts = run(table, env, graph=CHAIN, target="c").to_frame().set_index("variable")
    table = table.assign(fault=1 * (env == "fault"))
    a, b, c = (smf.ols(f, table).fit() for f in ("a ~ fault", "b ~ a + fault", "c ~ b + fault"))
    sizes = np.array([fit.params["fault"] for fit in (a, b, c)])
    totals = np.array([b.params["a"] * c.params["b"], c.params["b"], 1])
    parts = parts.loc[list("abc")]
    np.testing.assert_allclose(parts["size"], sizes, atol=0.02)
    np.testing.assert_allclose(parts["contribution"], sizes * totals, atol=0.04)
    widths = [np.ptp(fit.conf_int().loc["fault"]) for fit in (a, b, c)]
    np.testing.assert_allclose(parts["high"] - parts["low"], widths, rtol=0.2)


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([1, 4, 60]), st.booleans(), st.booleans())
@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
def test_contributions_add_up_to_the_observed_difference(seed, rows, gaps, bad_row):
    table, env = chain(seed, rows=(200, rows), shift=(1, 4, 0, 0))
    if bad_row:
        table.iloc[7] = -999
    if gaps:
        table.iloc[:-1] = table.iloc[:-1].mask(
            np.random.default_rng(seed).random((199 + rows, 4)) < 0.1
        )
    frame, means = run(table, env, target="c").to_frame(), table["c"].groupby(env).mean()
    assert frame["contribution"].sum() == pytest.approx(means["fault"] - means["normal"])
    assert (frame["contribution_low"] <= frame["contribution"]).all()
    assert (frame["contribution"] <= frame["contribution_high"]).all()


def test_constant_and_yes_no_columns():
    table, env = chain(0, shift=(0, 0, 0, 0))
    fault = env == "fault"
    table = table.assign(
        still=7.0, alarm=fault, pressure=np.where(fault, 60.0, 100.0), empty=np.nan
    )
    with pytest.warns(DataWarning, match="Empty"):
        result = run(table, env)
    assert set(result.changed["fault"]) == {"alarm", "pressure"}
    sizes = result.to_frame().set_index("variable")["size"]
    assert sizes[["still", "empty"]].tolist() == [0, 0]


def test_a_constant_parent_passes_nothing_on():
    table, env = chain(0)
    graph = nx.DiGraph([*CHAIN.edges, ("still", "c")])
    parts = run(table.assign(still=7.0), env, graph=graph, target="c").to_frame()
    assert parts["variable"][0] == "b"
    assert parts["contribution"].abs().max() == pytest.approx(4, abs=0.4)


def test_a_burst_of_gross_rows_is_a_fault_and_one_bad_row_is_not():
    table, env = chain(0, shift=(0, 0, 0, 0))
    table.loc[500, "d"] = 1000
    assert run(table, env).changed == {"fault": ()}
    table.loc[500:540, "d"] = 1000
    assert run(table, env).changed == {"fault": ("d",)}


def test_a_category_changes_as_a_whole():
    table, env = chain(0, shift=(0, 0, 0, 0))
    lots = np.random.default_rng(1).random(len(env)) ** np.where(env == "fault", 4, 1)
    result = run(table.assign(kind=np.array(list("xyz"))[(3 * lots).astype(int)]), env)
    assert result.changed == {"fault": ("kind",)}
    with pytest.raises(ValueError, match="'kind' has 3 labels"):
        run(table.assign(kind=np.resize(list("xyz"), len(env))), env, target="kind")


def test_the_answer_depends_on_neither_container_nor_units_nor_chance():
    table, env = chain(0)
    before, result = table.copy(), run(table, env, target="c")
    frame = result.to_frame()
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(run(pl.from_pandas(table), env, target="c").to_frame(), frame)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).to_frame(), frame)
    scaled = run(table * [1e9, 1e-9, 1, 5], env, target="c").to_frame()
    for column in ("probability", "contribution", "contribution_low"):
        np.testing.assert_allclose(scaled[column], frame[column], rtol=1e-4, atol=1e-6)


def test_the_larger_of_two_environments_is_the_baseline():
    assert changes(*chain(0, rows=(400, 3))).baseline == "normal"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "e"}, ValueError, "target names 'e'"),
        ({"graph": nx.DiGraph([("a", "b"), ("b", "a")])}, ValueError, "graph has a cycle"),
        ({"graph": nx.Graph([("a", "b")])}, TypeError, "must be a networkx.DiGraph"),
        ({"graph": nx.DiGraph([(0, 1)])}, ValueError, "columns of X as nodes"),
        ({"graph": CHAIN, "randomized": ["b"]}, ValueError, "'a' -> 'b', which"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        run(*chain(0), **options)


@pytest.mark.parametrize("target", [None, "c"])
def test_names_stay_text(target):
    table, env = chain(0)
    result = run(table.rename(columns={"b": "<i>$\\b$"}), env, target=target)
    assert "<i>" not in result._repr_html_()
    figure = result.plot()
    figure.draw_without_rendering()
    assert figure.axes[0].get_yticklabels()[0].get_text() == "<i>$\\b$"
    assert "\n" not in figure.get_suptitle()


def test_the_waterfall_ends_at_the_observed_difference():
    table, env = chain(0, shift=(1, 2, -1, 0))
    *parts, total = run(table, env, target="c", graph=CHAIN).plot().axes[0].patches
    ends = np.cumsum([bar.get_width() for bar in parts])
    np.testing.assert_allclose([bar.get_x() for bar in parts[1:]], ends[:-1])
    difference = table["c"][env == "fault"].mean() - table["c"][env == "normal"].mean()
    assert ends[-1] == pytest.approx(difference) == total.get_width()


def test_the_tunnels_origins(shared_data):
    result = changes(pd.read_csv(shared_data / "light_tunnel.csv.gz"), "env")
    targets = pd.read_csv(shared_data / "light_tunnel_targets.csv").set_index("env")["target"]
    assert {name: own[0] for name, own in result.changed.items()} == targets.dropna().to_dict()


@pytest.mark.slow
def test_the_tunnels_origins_from_one_row(shared_data):
    faults = list(tunnel_faults(shared_data, single_rows=True))[::2]
    assert np.mean([fault.ranking()[0] in fault.origins for fault in faults]) >= 0.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
def test_petshop_with_its_graph(shared_data):
    faults = list(recorded_faults(shared_data / "root_causes" / "petshop"))
    firsts = [f.ranking(graph=f.graph, target="PetSite")[0] in f.origins for f in faults]
    assert np.mean(firsts) >= 0.65


def test_fungicides_act_through_mould(shared_data):
    table = pd.read_csv(shared_data / "soybean_mold.csv").drop(columns="sclerotia")
    frame = changes(table, "trt", baseline="T01", controls="study", target="yield").to_frame()
    mould = frame[frame["variable"] == "mold"]
    assert (mould["contribution"] / mould["size"]).between(-20, -16).all()
    assert (mould["high"] < 0).all()
    assert (mould["contribution"].sum() / frame["contribution"].sum()) > 0.8


def test_a_trials_arms(shared_data):
    table = pd.read_csv(shared_data / "actg175.csv")
    with pytest.warns(DataWarning):
        result = changes(table, "arms", baseline=0, target="cd496")
    means = table.groupby("arms")["cd496"].mean()
    sums = result.to_frame().groupby("environment")["contribution"].sum()
    np.testing.assert_allclose(sums, means[1:] - means[0])
    assert result.changed == dict.fromkeys([1, 2, 3], ("cd420",))


def test_a_models_error(shared_data):
    table = pd.read_csv(shared_data / "gas_turbine.csv.gz")
    inputs = list(table)[:9]
    model = smf.ols(f"NOX ~ {' + '.join(inputs)}", table[table["year"] == 2013]).fit()
    table = table[[*inputs, "year"]].assign(error=table["NOX"] - model.predict(table))
    assert "error" in changes(table, "year", baseline=2013, target="error").changed[2015]


@pytest.mark.parametrize(("memory", "rows"), [(0.9, 5), (0.9, 20), (0.97, 48)])
def test_the_sizes_of_a_short_stretch_of_a_series_cover_zero(memory, rows):
    def misses(seed):
        noise = np.random.default_rng(seed).normal(size=(1200 + rows, 2))
        series = signal.lfilter([1], [1, -memory], noise, axis=0)[200:]
        found = changes(series, np.repeat([0, 1], [1000, rows])).to_frame().set_index("variable")
        return found["low"].loc[0] * found["high"].loc[0] > 0

    assert_at_most([misses(seed) for seed in range(80)])


@pytest.mark.parametrize("tails", [3, 100])
def test_randomised_arms_do_not_drift(tails):
    def claims(seed, effect, **options):
        rng, arm = np.random.default_rng(seed), np.repeat([0, 1], 1500)
        noise = rng.standard_t(tails, (2, 3000))
        mediator = noise[0] / noise[0].std() + effect * arm
        table = {"arm": arm, "a": mediator, "b": mediator + noise[1]}
        return changes(table, "arm", baseline=0, tiers=[["a"], ["b"]], **options).changed[1]

    assert_at_most([bool(claims(seed, 0, randomized=["arm"])) for seed in range(100)])
    told, untold = (
        np.mean([claims(seed, 0.2, randomized=names) == ("a",) for seed in range(30)])
        for names in (["arm"], None)
    )
    assert told > max(untold, 0.8)


def test_one_row_of_a_series_is_no_less_sure_than_any_other():
    series = signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(2001, 2)), axis=0)
    found = changes(series, np.repeat([0, 1], [2000, 1])).to_frame()
    np.testing.assert_allclose(found["high"] - found["low"], 2 * 1.96 * series.std(), rtol=0.2)
