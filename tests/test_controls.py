"""Controls as tables hold them: codes, levels of one row, and names in the index."""

import json

import numpy as np
import pandas as pd
import pytest

from invcausal import DataWarning, discover, icp, invariance_test
from invcausal._data.reading import read_problem
from tests.test_calibration import assert_at_most


def sites(seed):
    """Each environment has its own mix of twelve sites, whose effects follow no line."""
    rng, env = np.random.default_rng(seed), np.repeat(range(3), 300)
    site = np.concatenate([rng.choice(12, 300, p=rng.dirichlet([3] * 12)) for _ in range(3)])
    x = rng.normal(2 * (env == 1))
    return {"x": x}, rng.normal(x + rng.normal(size=12)[site]), env, site


@pytest.mark.parametrize("dtype", [int, float])
def test_whole_number_codes_are_labels(dtype):
    for seed in range(10):
        *arguments, site = sites(seed)
        found = invariance_test(*arguments, controls=(100 + 7 * site).astype(dtype))
        assert found.pvalue == invariance_test(*arguments, controls=pd.Categorical(site)).pvalue
        assert "an effect of its own" in found.notes[0]


@pytest.mark.parametrize("clustered", [False, True])
def test_a_whole_number_that_acts_along_a_line_keeps_its_slope(clustered):
    def labelled(seed):
        rng, person = np.random.default_rng(seed), np.arange(900) // (6 if clustered else 1)
        age, own = rng.integers(20, 40, 900)[person], rng.normal(size=900)[person]
        X, y = {"x": rng.normal(size=900)}, rng.normal(0.2 * age + own)
        data = read_problem(X, y, person % 3, controls=age, cluster=person if clustered else False)
        return not len(data.controls.numeric)

    assert_at_most([labelled(seed) for seed in range(100)])


def test_a_trend_in_the_year_does_not_absorb_the_periods():
    rng, year = np.random.default_rng(0), np.repeat(range(2000, 2008), 100)
    x = rng.normal(3 * (year > 2003))
    assert icp({"x": x}, rng.normal(x + year / 4), year > 2003, controls=year).parents == ("x",)


def firms(seed, visits):
    """Two hundred firms are seen before and after a reform that moves x, and others only after."""
    rng = np.random.default_rng(seed)
    firm = np.r_[np.repeat(range(200), 6), 200 + np.arange(1200) // visits]
    late, level = np.r_[np.tile([0, 0, 0, 1, 1, 1], 200), [1] * 1200], rng.normal(size=1400)[firm]
    x = rng.normal(level + 2 * late)
    columns = {"x": x, "y": rng.normal(x + level), "w": rng.normal(level)}
    return pd.DataFrame({"firm": firm, "late": late, **columns})


FIXED = {"cluster": "firm", "controls": ["firm"]}


def test_units_with_one_row_change_nothing():
    table = firms(0, 1)
    whole, repeated = (icp(own, "y", "late", **FIXED) for own in (table, table[table.firm < 200]))
    assert whole.pvalues == repeated.pvalues
    assert "1,200 rows" in " ".join(whole._data.notes)
    assert whole.refit(["x"]).resid.index.equals(table.index[:1200])


def test_units_with_two_rows_feign_no_change_of_spread():
    graphs = [discover(firms(seed, 2), "late", baseline=0, **FIXED) for seed in range(10)]
    shifted = [{name for name in own if json.loads(own.nodes[name]["shifted"])} for own in graphs]
    assert shifted.count({"x"}) >= 9


def test_an_environment_of_lone_rows_is_named():
    table = firms(0, 1)
    with pytest.warns(DataWarning, match="no row of the environments 2"):
        icp(table.assign(late=table.late + (table.firm >= 200)), "y", "late", **FIXED)
    with pytest.raises(ValueError, match=r"1,200 rows\. Without those, env has only one"):
        icp(table.assign(late=table.firm >= 200), "y", "late", **FIXED)


def test_levels_of_the_index_can_be_named():
    table = firms(0, 6).assign(year=np.arange(2400) % 6)
    options = {"cluster": "firm", "controls": ["firm"], "time": "year"}
    indexed = table.set_index(["firm", "year", "late"])
    result, expected = (icp(own, "y", "late", **options) for own in (indexed, table))
    assert (result.variables, result.pvalues) == (("x", "w"), expected.pvalues)
    fit = result.refit(["x"])
    pd.testing.assert_series_equal(fit.predict(indexed), fit.fittedvalues, atol=1e-7)
    both = icp(table.set_index("firm", drop=False), "y", "late", **options)
    assert both.pvalues == expected.pvalues
