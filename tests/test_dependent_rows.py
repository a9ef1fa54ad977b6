"""Clusters, series, weights and controls: against dense formulas, and by size and power."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from scipy.signal import lfilter

from invcausal import hidden_icp, icp, invariance_test, irm
from invcausal._data.absorption import without_controls
from invcausal._data.autocorrelation import remove_steps
from invcausal._data.dependence import Dependence, independent_sums
from invcausal._data.design_effect import independent_moments
from invcausal._data.reading import read_problem
from invcausal._icp.search.enumeration import Plan
from invcausal._models.sandwich import find_ceilings
from tests import reference
from tests.test_calibration import assert_at_most

seeds = st.integers(0, 10**6)


def series(rng, rows, correlation):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=rows))


def chain(seed, rows=600, cluster=1, correlation=0.0, spanning=False, environments=3):
    """a -> y -> b, and u apart. Each noise is dependent within units, or along the rows."""
    rng, time = np.random.default_rng(seed), np.arange(rows)
    unit = time // cluster
    env = time % environments if spanning else time * environments // rows

    def noise():
        return (cluster > 1) * rng.normal(size=rows)[unit] + series(rng, rows, correlation)

    a = noise() + 3 * (env % 3)
    y = a + noise()
    table = pd.DataFrame({"a": a, "b": y + noise() - 4 * (env % 3 == 1), "u": noise(), "y": y})
    return table, env, unit, time


def bartlett(groups, lags):
    return np.maximum(1 - np.abs(groups[:, None] - groups) / (lags + 1), 0)


@given(seeds, st.integers(0, 12))
def test_sums_over_groups_give_bartletts_weights(seed, lags):
    rng = np.random.default_rng(seed)
    groups, scores = rng.integers(10, size=40), rng.normal(size=(2, 40))
    dependence, meat = Dependence(groups, 10, lags), scores @ bartlett(groups, lags) @ scores.T
    sums = independent_sums(dependence, scores)
    assert sums @ sums.T == pytest.approx(meat)


def dense_pvalue(data):
    """The mean test of all of a problem's columns, from the matrix of the rows' dependence."""
    X, y, env = data.values[:-1].T, data.y, data.codes
    near = bartlett(data.dependence.groups, data.dependence.lags)
    groups, ones = np.eye(env.max() + 1)[env], np.ones(len(y))
    designs = [ones, X], [groups, X], [groups, *(own[:, None] * X for own in groups.T)]
    bases = [linalg.orth(np.column_stack(design)) for design in designs]
    residuals, pvalues = [y - basis @ (y @ basis) for basis in bases], [1.0]
    for part, (fall, df1, df2, assumed, by_row) in enumerate(reference.mean_parts(X, y, env)):
        r, e, leverage = residuals[part], residuals[part + 1], (bases[part + 1] ** 2).sum(axis=1)
        w = r - e
        usual = e @ near @ e / near.sum() * (w @ near @ w)
        of_fit, of_noise = w**2 @ near @ w**2, max((w * e) @ near @ (w * e), usual)
        kept = 1 - w**2 @ near @ leverage / fall
        wald = of_fit / (kept * np.log1p(of_fit / of_noise)) if kept > 0 else np.inf
        grouped = min(max((w * r) @ near @ (w * r), usual), wald) / fall
        variance = max(assumed, by_row, min(grouped, find_ceilings(data)[part] * by_row))
        pvalues.append(stats.f.sf(fall / df1 / variance, df1, df2) / (0.75, 0.25)[part])
    return min(pvalues)


@pytest.mark.parametrize("columns", [["a"], ["b", "u"]])
@pytest.mark.parametrize("kind", ["nested", "spanning", "series"])
def test_the_default_test_equals_its_dense_form(kind, columns):
    design = {"correlation": 0.7} if kind == "series" else {"cluster": 6}
    table, env, unit, time = chain(1, 180, spanning=kind == "spanning", **design)
    options = {"time": time} if kind == "series" else {"cluster": unit}
    arguments = table[columns], table.y, env
    expected = dense_pvalue(read_problem(*arguments, **options))
    assert invariance_test(*arguments, **options).pvalue == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_intervals_agree_with_statsmodels(weighted):
    table, env, unit, time = chain(2, cluster=10)
    weights = 1 + weighted * (time % 4)
    result = icp(table[["a"]], table.y, env, cluster=unit, weights=weights)
    model = sm.WLS(table.y, sm.add_constant(table.a), weights)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": unit}, use_t=True)
    low, high = fit.conf_int(0.025).loc["a"]
    assert result.confidence_intervals["a"] == pytest.approx((low, high), abs=1e-3 * (high - low))


@settings(max_examples=20)
@given(seeds, st.booleans())
def test_absorbing_controls_equals_regressing_on_their_indicators(seed, weighted):
    rng, (table, env, _, _) = np.random.default_rng(seed), chain(seed, 90)
    controls = pd.DataFrame(
        rng.integers([20, 5], size=(90, 2)), columns=["i", "j"], dtype="category"
    )
    controls["z"], weights = rng.normal(size=90), 1 + weighted * rng.random(90)
    data = read_problem(table, "y", env, controls=controls, weights=weights, cluster=False)
    design, roots = pd.get_dummies(controls).to_numpy(float), np.sqrt(weights)[:, None]
    left = table - design @ np.linalg.lstsq(design * roots, table * roots)[0]
    used = data.source_rows
    assert np.abs(left.drop(used).to_numpy()).max(initial=0) < 1e-9
    expected = left.iloc[used] + np.average(table.iloc[used], axis=0, weights=weights[used])
    assert pytest.approx(expected.to_numpy(), abs=1e-6) == without_controls(data).values.T


def one_series(seed, rows=600, correlation=0.0):
    """a, and then b, are shifted for a while."""
    rng, time = np.random.default_rng(seed), np.arange(rows)
    a = series(rng, rows, correlation) + 4 * (abs(time / rows - 0.3) < 0.17)
    y = a + series(rng, rows, correlation)
    b = y + series(rng, rows, correlation) + 4 * (time / rows > 0.71)
    return pd.DataFrame({"a": a, "b": b, "u": series(rng, rows, correlation), "y": y, "t": time})


def varied_call(kind, seed):
    table, env, unit, time = chain(seed, cluster=4, spanning=kind == "absorbed")
    if kind == "many environments":
        return chain(seed, 2000, environments=200)[0], np.arange(2000) // 10, {}
    if kind == "one series":
        return one_series(seed, correlation=0.4), None, {"time": "t"}
    extra = {"weights": {"weights": 1 + time % 5}, "absorbed": {"controls": unit}}
    return table, env, {"cluster": unit} | extra.get(kind, {})


KINDS = ["clusters", "weights", "absorbed", "one series", "many environments"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_search_equals_testing_each_set(kind, monkeypatch):
    table, env, options = varied_call(kind, 3)
    for seed in range(4):
        table[f"x{seed}"] = np.random.default_rng(seed).normal(0.3 * table.u)
    listed = icp(table, "y", env, test="mean", screen=None, **options)
    names, model = listed.variables, listed._answer.model
    sets = reference.subsets(range(len(names)))
    accepted = [{names[j] for j in own} for own in sets if model.pvalue(own) > 0.05]
    assert sorted(map(sorted, listed.accepted_sets)) == sorted(map(sorted, accepted))
    assert set(listed.parents) == set.intersection(*accepted) == {"a"}
    if model.bounds() is not None:
        monkeypatch.setattr(Plan, "fits", lambda plan, budget: False)
        searched = icp(table, "y", env, test="mean", screen=None, **options)
        assert (searched.exact, searched.parents) == (True, listed.parents)


@pytest.mark.slow
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "design",
    [{"cluster": 10}, {"cluster": 40}, {"cluster": 60, "spanning": True}, {"correlation": 0.8}],
    ids=str,
)
def test_size_and_power(design, declared):
    def rejected(seed, columns):
        table, env, unit, time = chain(seed, **design)
        options = {"cluster": unit} if "cluster" in design else {"time": time}
        arguments = table[columns], table.y, env
        return invariance_test(*arguments, **(options if declared else {})).pvalue <= 0.05

    assert_at_most([rejected(seed, ["a"]) for seed in range(150)])
    assert np.mean([rejected(seed, []) for seed in range(20)]) > 0.8


def test_a_panel_of_many_years_shows_a_common_trend_and_not_its_units_own():
    def rejected(seed, common):
        rng, (unit, year) = np.random.default_rng(seed), np.divmod(np.arange(1200), 30)
        y = rng.normal(common, 1, 40)[unit] * (year - 14.5) + rng.normal(size=1200)
        return (
            invariance_test(np.empty((1200, 0)), y, year, cluster=unit, controls=unit).pvalue
            <= 0.05
        )

    assert_at_most([rejected(seed, 0) for seed in range(100)])
    assert np.mean([rejected(seed, 0.9) for seed in range(20)]) > 0.8


def test_weights_undo_sampling_by_the_outcome():
    def pvalues(seed):
        table, env, _, _ = chain(seed)
        chance = np.where((table.y > table.a) == (env == 0), 1.0, 0.3)
        kept = np.random.default_rng([seed, 1]).random(len(env)) < chance
        arguments = table[kept][["a"]], table.y[kept], env[kept]
        return [invariance_test(*arguments, weights=w).pvalue for w in (1 / chance[kept], None)]

    weighted, unweighted = np.transpose([pvalues(seed) for seed in range(100)]) <= 0.05
    assert_at_most(weighted)
    assert unweighted.mean() > 0.9


@pytest.mark.parametrize(
    "order", [["y"], ["a"], ["env", "b"], ["env", "y"], ["half", "a"]], ids=str
)
def test_independent_rows_give_one_answer_in_any_order(order):
    table, env, _, time = chain(4)
    table = table.assign(env=env, half=time % 2, y=table.y + 0.1 * table.a**2)
    expected = icp(table, "y", "env", cluster=False).pvalues
    assert icp(table.sort_values(order), "y", "env").pvalues == pytest.approx(expected)


def test_detected_dependence_is_reported_and_can_be_declined():
    table, env, _, _ = chain(5, cluster=10)
    assert "Neighbouring rows are dependent" in icp(table, "y", env).summary()
    assert "dependent" not in icp(table, "y", env, cluster=False).summary()
    assert "cannot allow for that" in invariance_test(table, "y", env, test="linear").notes[0]


def test_a_panel_with_time_alone_is_judged_by_its_units():
    for cluster in (1, 10):
        table, env, _, time = chain(5, cluster=cluster)
        assert read_problem(table, "y", env, time=time % 10).detected == (cluster > 1)


def test_a_long_table_is_judged_by_a_sample_first(monkeypatch):
    monkeypatch.setattr("invcausal._data.row_order._SAMPLE_ROWS", 1024)
    for cluster in (1, 5):
        table, env, _, _ = chain(6, 6000, cluster, environments=40)
        assert read_problem(table, "y", env).detected == (cluster > 1)


def test_a_drift_that_mixed_environments_share_leaves_many_independent_parts():
    table, env, _, time = chain(7, 3000, spanning=True)
    drift = 3 * (abs(time - 1500) < 500)
    X, y = table[["u"]], table.u.to_numpy() + np.random.default_rng(0).normal(drift)
    assert 0 < read_problem(X, y, env).dependence.lags <= 30
    assert read_problem(X, y, time // 750).dependence.span > 31


def test_dependence_does_not_hang_on_how_classes_are_named():
    table, env, _, _ = chain(8, cluster=10)
    codes = np.digitize(table.y - table.a, [-0.5, 0.5])
    names = np.array(["low", "mid", "top"]), np.array(["a", "z", "m"])
    first, second = (read_problem(table[["u"]], own[codes], env, family="auto") for own in names)
    assert first.dependence.lags == second.dependence.lags > 0


def test_steps_are_removed_and_slow_wandering_is_not():
    rng, times = np.random.default_rng(9), np.arange(600)
    noise = np.array([series(rng, 600, 0.9 * (j % 2)) for j in range(40)])
    levels = [remove_steps(own[None].copy(), times) for own in noise]
    assert np.mean(np.equal(levels, 1)) > 0.85
    stepped = noise[:1] + 4 * (abs(times - 250) < 100)
    assert remove_steps(stepped, times) == 3
    assert np.abs(stepped - noise[:1]).mean() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_one_series_needs_no_environments(correlation):
    tables = [one_series(seed, correlation=correlation) for seed in range(60)]
    assert_at_most(
        [invariance_test(t[["a", "y", "t"]], "y", time="t").pvalue <= 0.05 for t in tables]
    )
    found = [icp(table, "y", time="t").parents for table in tables[:15]]
    assert set(found) <= {(), ("a",)}
    assert found.count(("a",)) >= 10


def test_a_drift_in_the_noise_is_not_taken_for_steps():
    def rejected(seed):
        table, rng = one_series(seed, 200), np.random.default_rng([seed, 1])
        y = table.y + 0.7 * series(rng, 200, 0.95)
        return invariance_test(table[["a"]], y, time=table.t).pvalue <= 0.05

    assert_at_most([rejected(seed) for seed in range(60)])


def test_one_series_gives_one_answer_in_any_order():
    table = one_series(0, correlation=0.5)
    shuffled = table.sample(frac=1, random_state=0)
    assert icp(shuffled, "y", time="t").pvalues == pytest.approx(icp(table, "y", time="t").pvalues)


def test_rows_are_worth_what_the_targets_noise_makes_them():
    rng, unit = np.random.default_rng(10), np.arange(20_000) // 20
    X = {"constant in a unit": rng.normal(size=1000)[unit], "x": rng.normal(size=20_000)}
    noise, effects = rng.normal(size=20_000), rng.normal(size=1000)[unit]

    def worth(y, env, **options):
        return independent_moments(read_problem(X, y, env, **options)).rows.sum() / 20_000

    assert worth(noise, unit % 4, cluster=unit) > 0.85
    assert worth(noise + effects, unit % 4, cluster=unit) == pytest.approx(1 / 10.5, rel=0.15)
    assert worth(noise, unit % 4, weights=1 + 2 * (unit % 8 > 3)) == pytest.approx(0.8, rel=0.01)


def test_few_nested_clusters_are_not_counted_as_more():
    def rows(seed):
        table, env, unit, _ = chain(seed, cluster=50)
        data = read_problem(table[["u"]], table.y - table.a, env, cluster=unit)
        return independent_moments(data).rows.sum()

    # Half of the variance is common to a cluster, so the 12 are worth 23.5 rows.
    assert 8 < np.median([rows(seed) for seed in range(30)]) < 23.5


def test_hidden_icp_covers_in_clusters():
    def missed(seed, declared):
        rng, unit = np.random.default_rng(seed), np.arange(2000) // 10
        hidden, own, other = rng.normal(size=(3, 2000)) + rng.normal(size=(3, 200))[:, unit]
        x = hidden + (1 + 3 * (unit % 2)) * own
        result = hidden_icp(
            x, 2 * x - hidden + other, unit % 2, cluster=unit if declared else False
        )
        low, high = result.confidence_intervals[0]
        assert high - low < 1
        return not low < 2 < high

    assert_at_most([missed(seed, True) for seed in range(100)])
    assert np.mean([missed(seed, False) for seed in range(100)]) > 0.15


@pytest.mark.parametrize("method", [icp, irm, hidden_icp, invariance_test])
def test_columns_by_name_are_no_candidates_and_each_variable_has_a_row(method):
    table, env, unit, time = chain(11, cluster=5)
    whole = table.assign(site=env, unit=unit, w=1 + time % 3)
    named = method(whole, "y", "site", controls=["u"], cluster="unit", weights="w").to_frame()
    given = method(table[["a", "b"]], table.y, env, controls=table.u, cluster=unit, weights=whole.w)
    assert named["variable"].tolist() == ["a", "b"]
    pd.testing.assert_frame_equal(named, given.to_frame())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.arange(600) - 2}, "2 negative values"),
        ({"weights": np.zeros(600)}, "all zero"),
        ({"cluster": np.ones(600)}, "only one cluster"),
        ({"controls": ["y"]}, "which is the target"),
        ({"controls": ["age"]}, "'age', which X does not have"),
        ({"controls": np.arange(600).astype(str)}, "nothing to explain"),
        ({"time": ["May", "June"] * 300}, "order is unclear"),
        ({"cluster": np.arange(600) // 2, "test": "linear"}, "cannot allow for the dependence"),
    ],
)
def test_bad_input(options, message):
    table, env, _, _ = chain(12)
    with pytest.raises(ValueError, match=message):
        icp(table, "y", env, **options)


@pytest.mark.parametrize("labels", [["<=20", "20-50", ">50"], ["0", "1-3", "4+"]], ids=str)
def test_ranges_of_numbers_are_labels(labels):
    table, env, _, _ = chain(14)
    assert read_problem({"size": labels * 200}, table.y, env).levels == (tuple(sorted(labels)),)


def test_a_cluster_that_only_repeats_env_is_pointed_out():
    table, env, _, _ = chain(13)
    assert "only repeats env" in invariance_test(table, "y", env, cluster=env).notes[0]
