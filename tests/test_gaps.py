"""Missing values cost some evidence, and create none."""

import numpy as np
import pandas as pd
import pytest

from invcausal import (
    DataWarning,
    discover,
    hidden_icp,
    icp,
    invariance_test,
    irm,
    jci,
    lcd,
    simulate,
)
from invcausal._data.reading import read_system
from invcausal._shifts.bulk import find_bulk
from invcausal.estimators import AnchorRegressor, InvariantSubsetRegressor, IRMClassifier

pytestmark = pytest.mark.filterwarnings("ignore::invcausal.DataWarning")
ENV = np.repeat(range(3), 500)


def study(seed, column="u", follows="nothing"):
    """a causes y, which causes c; u is unrelated."""
    rng = np.random.default_rng(seed)
    a = rng.normal(2 * (ENV == 1))
    y = rng.normal(a)
    table = pd.DataFrame({"a": a, "c": rng.normal(y, 0.5), "u": rng.normal(size=1500), "y": y})
    drive = table.get(follows, np.ones(1500))
    gaps = ENV == 2 if follows == "site" else rng.logistic(1.5 * drive) > 2.5
    return table.assign(**{column: table[column].mask(gaps)})


@pytest.mark.parametrize("follows", ["nothing", "a", "site"])
def test_harmless_gaps_leave_the_parent_certified(follows):
    found = [icp(study(seed, "u", follows), "y", ENV).parents for seed in range(6)]
    assert found.count(("a",)) >= 4
    assert set(found) <= {(), ("a",)}


@pytest.mark.parametrize(("column", "follows"), [("u", "y"), ("a", "y"), ("u", "c")])
def test_gaps_that_follow_the_target_certify_nothing(column, follows):
    result = icp(study(0, column, follows), "y", ENV)
    assert not result.parents
    assert result.probabilities["a"] > 0.9 > 0.1 > result.probabilities["c"]
    assert f"the gaps in {column!r} follow y" in " ".join(str(result).split())
    assert result.refit(["c"]).nobs == 1500


def test_with_no_complete_row_the_columns_to_drop_are_named():
    table = study(0).assign(u=lambda t: t.u.where(ENV == 0), c=lambda t: t.c.mask(ENV == 0))
    result = icp(table, "y", ENV)
    assert not result.parents
    assert "Drop 'c', 'u'" in " ".join(str(result).split())


def test_hardly_a_complete_row_in_any_order():
    data = simulate.random_data(11, environments=6, rows=400, rng=0)
    table = data.X.join(data.y)
    gappy = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    edges, whole = set(discover(gappy, data.env).edges), discover(table, data.env).edges
    assert edges <= set(data.graph.edges)
    assert len(edges) >= 0.8 * len(whole) > 0
    shuffled = gappy.sample(frac=1, random_state=0)
    assert set(discover(shuffled, data.env[shuffled.index]).edges) == edges


def test_drawn_labels_keep_their_tie_to_the_row():
    table = study(0)[["a", "y"]].assign(k=lambda t: pd.qcut(t.a, 3, labels=list("pqr")))
    bulk = find_bulk(read_system(table.assign(k=table.k.mask(table.index % 3 == 0)), ENV))
    drawn = [1, 2] @ bulk.data.values[2:]
    assert (drawn == table.k.cat.codes.to_numpy()[bulk.data.source_rows]).mean() > 0.9
    assert (bulk.information < 0.95).all()


def test_a_wide_table_loses_gross_cells_and_keeps_its_rows():
    rng = np.random.default_rng(0)
    table = np.where(rng.random((1500, 60)) < 0.02, -999, rng.normal(size=(1500, 60)))
    bulk = find_bulk(read_system(table, ENV))
    assert bulk.data.rows > 1490
    assert bulk.data.values.min() > -10


@pytest.mark.parametrize("column", ["a", "y"])
def test_every_call_takes_gaps_and_says_so(column):
    table = study(0, column)
    X, y = table.drop(columns="y"), table.y
    for call in [
        *(lambda f=f: f(X, y, ENV) for f in (icp, irm, hidden_icp, invariance_test)),
        lambda: icp(table[["c", "u"]], "c", ENV, controls=table[[column]]).diagnose(),
        lambda: jci(table, ENV),
        lambda: discover(table, ENV, evidence="certified"),
        lambda: AnchorRegressor(2).fit(X, y, ENV).predict(X),
        lambda: InvariantSubsetRegressor().fit(X, y, ENV).predict(X),
        lambda: IRMClassifier().fit(X, (y > 0).mask(y.isna()), ENV).predict_proba(X),
    ]:
        with pytest.warns(DataWarning, match="missing value"):
            result = call()
        assert not isinstance(result, np.ndarray) or np.isfinite(result).all()
    with pytest.raises(ValueError, match="infinite value"):
        icp(X.assign(u=np.inf), y, ENV)


@pytest.mark.parametrize("role", ["weights", "controls"])
def test_a_screen_leaves_out_rows_that_it_cannot_place(role):
    table = study(0).drop(columns="u")
    about = np.where(np.arange(1500) % 7, np.random.default_rng(1).uniform(1, 2, 1500), np.nan)
    kept = ~np.isnan(about)
    with pytest.warns(DataWarning, match=f"missing value in {role}: 215 rows"):
        graph = lcd(table, ENV, targets={1: "a"}, **{role: about})
    expected = lcd(table[kept], ENV[kept], targets={1: "a"}, **{role: about[kept]})
    assert list(graph.edges(data=True)) == list(expected.edges(data=True)) != []


def test_gaps_may_follow_the_parent_of_a_binary_target():
    rng = np.random.default_rng(0)
    a = rng.normal(2 * (ENV == 1))
    y = rng.logistic(1.5 * a - 1) > 0
    u = np.where(rng.normal(a, 0.2) > 1.5, np.nan, rng.normal(size=1500))
    assert icp({"a": a, "c": rng.normal(y, 0.5), "u": u}, y, ENV).parents == ("a",)
