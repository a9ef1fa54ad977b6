"""Nulls, categories and names mean the same in every container, and to every method."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import get_scorer

from invcausal import DataWarning, discover, hidden_icp, icp, invariance_test, irm, jci, lcd
from invcausal.estimators import (
    AnchorRegressor,
    CoReRegressor,
    DRIGRegressor,
    GroupDRORegressor,
    InvariantSubsetRegressor,
    IRMClassifier,
    IRMRegressor,
    JCIAdaptationRegressor,
)

ROWS = 600
RNG = np.random.default_rng(0)
ENV = np.arange(ROWS) % 3
A = RNG.normal(2.0 * ENV)
NOISE = RNG.normal(size=ROWS // 3).repeat(3)  # the same in each environment
Y = A + NOISE
X = pd.DataFrame({"a": A, "b": RNG.normal(Y - 3 * ENV)})
HOLES = np.arange(ROWS) < 5


def arrow_backed(values):
    array = pa.array(values)
    return pd.Series(array, dtype=pd.ArrowDtype(array.type))


def in_two_chunks(values):
    return pa.chunked_array([pa.array(values[:100]), pa.array(values[100:])])


# Each takes a pandas.Categorical.
COLUMNS = {
    "bare": lambda values: values,
    "index": pd.CategoricalIndex,
    "series": pd.Series,
    "arrow": pa.array,
    "chunks": in_two_chunks,
    "arrow-backed": arrow_backed,
    "arrow-backed, bare": lambda values: arrow_backed(values).array,
    "record batch": lambda values: pa.record_batch({"k": pa.array(values)}),
    "arrow table": lambda values: pa.table({"k": pa.array(values)}),
}
TEXT_COLUMNS = COLUMNS | {
    "enum": lambda values: pl.Series(list(values), dtype=pl.Enum(list(values.categories)))
}


@pytest.mark.filterwarnings("ignore:No penalty makes")
@pytest.mark.parametrize("form", COLUMNS)
def test_nulls_among_categories_of_numbers_are_missing(form):
    column = COLUMNS[form](pd.Categorical.from_codes(np.where(HOLES, -1, A > 0), [10, 20]))
    model = AnchorRegressor(2).fit({"k": pd.Categorical(10 + ENV % 2 * 10)}, Y, ENV)
    for role, call in [
        ("X", lambda: icp({"k": column}, Y, ENV)),
        ("y", lambda: icp({"y0": Y}, column, ENV)),
        ("env", lambda: icp(X, Y, column)),
        ("anchors", lambda: AnchorRegressor(2).fit(X, Y, anchors=column)),
        ("ids", lambda: CoReRegressor().fit(X, Y, column)),
        ("y", lambda: IRMClassifier().fit({"y0": Y}, column, ENV)),
        ("y", lambda: IRMRegressor().fit(X, column, ENV)),
        ("X", lambda: model.predict({"k": column})),
    ]:
        refused = pytest.raises(ValueError, match=f"^{role} has 5 missing values")
        accepted = pytest.warns(DataWarning, match="5 missing values|missing value in y: 5 rows")
        with refused if role in ("env", "ids") else accepted:
            call()


def test_a_null_in_arrows_dictionary_counts_only_where_a_row_has_it():
    column = pa.DictionaryArray.from_arrays(ENV, [5, 6, 7, None])
    assert icp(X, Y, column).pvalues == icp(X, Y, ENV).pvalues
    with pytest.raises(ValueError, match="env has 200 missing values"):
        icp(X, Y, pa.DictionaryArray.from_arrays(ENV + 1, [5, 6, 7, None]))


@pytest.mark.parametrize("form", COLUMNS)
def test_categories_of_integers_are_levels(form):
    column = COLUMNS[form](pd.Categorical(np.arange(ROWS) // 3 % 4 + 1, [1, 2, 3, 4, 9]))
    for table in (column, {"k": column}):
        (levels,) = icp(table, NOISE, ENV).level_intervals.values()
        assert list(levels) == [1, 2, 3, 4]
    model = AnchorRegressor(1).fit({"k": column}, Y, ENV)
    means = pd.Series(Y).groupby(np.arange(ROWS) // 3 % 4).transform("mean")
    assert model.predict({"k": column}) == pytest.approx(means.to_numpy())


def test_a_record_batch_keeps_its_names():
    batch = pa.RecordBatch.from_pandas(X)
    assert icp(batch, Y, ENV).variables == ("a", "b")
    model = AnchorRegressor(2).fit(batch, Y, ENV)
    assert model.columns_ == list(model.feature_names_in_) == ["a", "b"]
    assert model.predict(batch) == pytest.approx(model.predict(X))


def low_and_high(high):
    return pd.Categorical.from_codes(1 + high, ["unused", "low", "high"], ordered=True)


@pytest.mark.parametrize("form", TEXT_COLUMNS)
def test_a_declared_order_gives_the_sign_of_statsmodels(form):
    dose = low_and_high(A > 2)
    frame = pd.DataFrame({"dose": dose.remove_unused_categories(), "y": NOISE + 2 * (A > 2)})
    expected = smf.ols("y ~ dose", frame).fit().params["dose[T.high]"]
    table = {"dose": TEXT_COLUMNS[form](dose)}
    low, high = icp(table, frame["y"], ENV).confidence_intervals["dose"]
    assert (low + high) / 2 == pytest.approx(expected)
    assert AnchorRegressor(1).fit(table, frame["y"], ENV).coef_ == pytest.approx([expected])


@pytest.mark.slow
@pytest.mark.parametrize("form", TEXT_COLUMNS)
def test_a_declared_order_of_the_target_chooses_the_event(form):
    event = np.random.default_rng(1).logistic(A) > 2
    expected = smf.logit("event ~ a", X.assign(event=1 * event)).fit(disp=0).params["a"]
    result = icp(X[["a"]], TEXT_COLUMNS[form](low_and_high(event)), ENV)
    assert np.mean(result.confidence_intervals["a"]) == pytest.approx(expected, rel=1e-3)


def test_unordered_categories_keep_their_order_in_pandas_and_are_sorted_elsewhere():
    labels = np.array(["c", "a", "b"])[np.arange(ROWS) // 3 % 3]
    for column, order in [
        (pd.Categorical(labels, ["b", "c", "a"]), "bca"),
        (pl.Series(labels, dtype=pl.Categorical), "abc"),
        (pa.array(labels).dictionary_encode(), "abc"),
    ]:
        assert "".join(icp({"k": column}, NOISE, ENV).level_intervals["k"]) == order


def test_a_classifier_sorts_its_classes_as_the_metrics_expect():
    y = pd.Series(low_and_high(Y > 2))
    model = IRMClassifier(0).fit(X, y, ENV)
    assert list(model.classes_) == ["high", "low"]
    assert get_scorer("roc_auc")(model, X, y) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("form", COLUMNS)
@pytest.mark.parametrize("levels", [[10, 20], [20, 10], [30, 10, 20]])
def test_a_regressor_reads_categories_of_numbers_as_numbers(form, levels):
    y = np.array(levels)[np.digitize(Y, [1, 3]) % len(levels)]
    column = COLUMNS[form](pd.Categorical(y, levels, ordered=True))
    for model in (AnchorRegressor(2), DRIGRegressor(1), GroupDRORegressor(), IRMRegressor(1)):
        expected = model.fit(X, y, ENV).predict(X)
        assert model.fit(X, column, ENV).predict(X) == pytest.approx(expected)


def test_adaptation_reads_them_as_numbers_too():
    y = pd.Series(np.round(Y)).mask(ENV == 2)
    expected = JCIAdaptationRegressor().fit(X, y, ENV).predict(X)
    for column in (y.astype("category"), pa.array(y.astype("category"))):
        assert JCIAdaptationRegressor().fit(X, column, ENV).predict(X) == pytest.approx(expected)


def test_a_regressor_refuses_text():
    with pytest.raises(ValueError, match="labels '10', '20', but a regression predicts numbers"):
        AnchorRegressor(2).fit(X, pd.Categorical(np.where(Y > 2, "10", "20")), ENV)


WITH_TARGET = [icp, invariance_test, hidden_icp, irm, InvariantSubsetRegressor().fit]
WITHOUT_TARGET = [discover, jci, lcd]


@pytest.mark.parametrize(
    "tables",
    [
        [X, X[:50]],
        (X.to_numpy(), X.to_numpy()),
        [pl.from_pandas(X), pl.from_pandas(X)],
        [X.to_dict("list"), X.to_dict("list")],
        [X.to_numpy().tolist(), X[:50].to_numpy().tolist()],
        {"u": X, "v": X[:50]},
    ],
)
def test_a_table_for_each_environment_is_to_be_stacked(tables):
    for method in WITH_TARGET:
        with pytest.raises(ValueError, match="concat"):
            method(tables, [Y, Y], ["u", "v"])
    for method in WITHOUT_TARGET:
        with pytest.raises(ValueError, match="concat"):
            method(tables, ["u", "v"])


@pytest.mark.parametrize("form", [list, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_rows_with_no_label_may_be_the_controls(form):
    with pytest.raises(ValueError, match=r"env has 200 missing values. If .* controls.*fillna"):
        jci(X, form([[None, "drug", "diet"][e] for e in ENV]))


def test_all_infinite_values_are_named_at_once():
    message = "X has 5 infinite values in column 'a', 5 infinite values in column 'b'"
    with pytest.raises(ValueError, match=f"{message}; y has 5 "):
        icp(X.mask(np.c_[HOLES, HOLES], np.inf), np.where(HOLES, np.inf, Y), ENV)


@pytest.mark.parametrize("method", [*WITH_TARGET, IRMRegressor().fit])
@pytest.mark.parametrize(
    ("y", "env"),
    [
        (Y > 2, 2 * ENV + (Y > 2)),
        (Y, Y > 0),
        (Y, pd.qcut(Y, 4)),
        (Y, pd.cut(Y, 6)),
        (Y, np.c_[ENV, Y > 2]),
        (np.round(2 * Y), np.round(2 * Y) > 4),
    ],
)
def test_environments_made_from_the_target_are_refused(method, y, env):
    with pytest.raises(ValueError, match="environments determine y"):
        method(X, y, env)


@pytest.mark.parametrize("law", ["normal", "exponential", "laplace", "poisson", "uniform"])
def test_a_shift_that_parts_the_environments_is_accepted(law):
    rng, env = np.random.default_rng(0), np.repeat([0, 1], 300)
    for gap in (0.2, 1, 100):
        a = getattr(rng, law)(size=600)
        noise = rng.normal(0, 0.01, 600)
        a = a + env * (np.ptp(a + noise) + gap)
        assert invariance_test(a, a + noise, env).pvalue > 1e-3


def test_group_dro_takes_groups_made_from_the_target():
    assert len(GroupDRORegressor().fit(X, Y > 2, 2 * ENV + (Y > 2)).weights_) == 6


@pytest.mark.parametrize("names", [np.arange(3), np.array(list("aby")), np.float32([1, 2, 3])])
def test_numpy_scalars_become_python_values(names):
    columns = dict(zip(names, [A, X["b"], Y], strict=True))
    env = list(np.arange(3)[ENV])
    for table in (columns, pd.DataFrame(columns).set_axis(pd.Index(list(names), object), axis=1)):
        graph, result = discover(table, env), jci(table, env)
        assert json.dumps([*graph, *result.variables, result.baseline])
        assert {type(name) for name in graph} == {type(names[0].item())}
        assert len(nx.parse_gml(nx.generate_gml(graph))) == 3
    levels = icp({"k": list(np.array(["u", "v", "w"])[np.arange(ROWS) // 3 % 3])}, NOISE, env)
    assert {type(level) for level in levels.level_intervals["k"]} == {str}
    weights = GroupDRORegressor().fit(X, Y, [(label, label) for label in env]).weights_
    assert json.dumps(list(weights)) == "[[0, 0], [1, 1], [2, 2]]"


def test_control_characters_do_not_reach_the_terminal():
    clear = "\x1b[2J\x07\x9b\u202e"
    table, y = X.add_suffix(clear), pd.Series(Y, name="y" + clear)
    env = pd.Series([f"{e}{clear}" for e in ENV], name="env" + clear)
    results = [method(table, y, env) for method in (icp, hidden_icp, irm)]
    results += [icp(table, y + 9 * (ENV == 1), env).diagnose(), jci(table.join(y), env)]
    texts = [text for result in results for text in (repr(result), result._repr_html_())]
    with pytest.warns(DataWarning) as caught:
        icp(table.assign(**{clear: 1.0}), y, env)
    with pytest.raises(ValueError, match="infinite") as error:
        icp(table.mask(table > 3, np.inf), y, env)
    for text in [*texts, str(caught[0].message), str(error.value)]:
        assert r"\x1b[2J\x07\x9b\u202e" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([{"u": 1.0, "v": 2.0}] * ROWS),
        pl.Series(X.to_numpy()),
        pl.Series([[1.0]] * ROWS),
        pa.array([{"u": 1.0}] * ROWS),
    ],
)
def test_a_nested_column_is_named(column):
    table = {"k": column}
    table = pl.DataFrame(table) if isinstance(column, pl.Series) else pa.table(table)
    for role, arguments in [("X", (table, Y, ENV)), ("y", (X, table, ENV)), ("env", (X, Y, table))]:
        with pytest.raises(
            ValueError, match=f"{role} has several values in each row of column 'k'"
        ):
            icp(*arguments)


@pytest.mark.parametrize(("x", "y"), [(1e200, 1), (1e-200, 1), (1, 1e200), (1e-200, 1e-200)])
def test_extreme_units_give_the_same_answer(x, y):
    for method in (icp, hidden_icp):
        ends = np.array(method(X * x, Y * y, ENV).confidence_intervals["a"]) * x / y
        assert ends == pytest.approx(method(X, Y, ENV).confidence_intervals["a"])
    for model in (AnchorRegressor(), DRIGRegressor()):
        expected = model.fit(X, Y, ENV).predict(X)
        assert model.fit(X * x, Y * y, ENV).predict(X * x) / y == pytest.approx(expected)


@pytest.mark.parametrize("method", [*WITH_TARGET, AnchorRegressor().fit])
@pytest.mark.parametrize(
    ("x", "y", "reason"),
    [
        (1e307, 1, "are too large"),
        (1e-320, 1, "are too small"),
        (1e200, 1e-200, "differ too much in size"),
        (1e-200, 1e200, "differ too much in size"),
    ],
)
def test_units_beyond_floating_point_are_named(method, x, y, reason):
    with pytest.raises(ValueError, match=f"'a', 'b' {reason}.* Rescale"):
        method(X * x, Y * y, ENV)


def test_group_dro_needs_a_squared_error_that_fits_a_float():
    with pytest.raises(ValueError, match=r"squared error\. Rescale"):
        GroupDRORegressor().fit(X, Y * 1e200, ENV)
