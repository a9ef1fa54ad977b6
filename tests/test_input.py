"""Data as people hold it gives the result of clean data, or a message that names the cause."""

import copy
import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from invcausal import DataWarning, icp, invariance_test, simulate

DATA = simulate.random_data(5, environments=6, rows=150, rng=2)
X, Y, ENV = DATA.X, DATA.y, DATA.env
ROWS = len(Y)


@pytest.fixture(scope="module")
def clean():
    result = icp(X, Y, ENV)
    assert result.parents
    return result


def assert_same(result, clean, names=None, tolerance=1e-7):
    names = names or dict(zip(clean.variables, result.variables, strict=True))
    assert set(result.parents) == {names[name] for name in clean.parents}
    assert set(result.likely_parents) == {names[name] for name in clean.likely_parents}
    assert len(result.accepted_sets) == len(clean.accepted_sets)
    expected = {names[name]: pvalue for name, pvalue in clean.pvalues.items()}
    assert result.pvalues == pytest.approx(expected, rel=tolerance)


def with_column(values, name="extra"):
    return X.assign(**{name: values})


def cycle(*values):
    return [values[i % len(values)] for i in range(ROWS)]


FORMS = {
    "arrays": lambda: (X.to_numpy(), Y.to_numpy(), ENV.to_numpy()),
    "fortran": lambda: (np.asfortranarray(X), Y.to_numpy()[:, None], ENV.to_numpy()[:, None]),
    "lists": lambda: (X.to_numpy().tolist(), list(Y), list(ENV)),
    "matrix": lambda: (X.to_numpy().view(np.matrix), Y, ENV),
    "polars": lambda: (pl.from_pandas(X), pl.from_pandas(Y), pl.from_pandas(ENV)),
    "arrow": lambda: (pa.table(X), pa.chunked_array([Y]), pa.array(ENV)),
    "dict": lambda: (X.to_dict("list"), Y, ENV),
    "records": lambda: (X.to_records(index=False), Y, ENV),
    "nullable": lambda: (X.convert_dtypes(), Y.convert_dtypes(), ENV.astype("Int64")),
    "arrow-backed": lambda: (X.astype("double[pyarrow]"), Y, ENV.astype("int64[pyarrow]")),
    "objects": lambda: (X.astype(object), Y.astype(object), ENV.astype(object)),
    "decimals": lambda: (X.map(Decimal), Y, ENV),
    "masked": lambda: (np.ma.masked_invalid(X.to_numpy()), Y, ENV),
    "numbered columns": lambda: (X.set_axis([7, 3, 5, 1, 0], axis=1), Y, ENV),
    "two-level columns": lambda: (pd.concat({"all": X}, axis=1), Y, ENV),
    "frames": lambda: (X, Y.to_frame(), ENV.to_frame()),
    "repeated index": lambda: tuple(part.set_axis(ENV.to_numpy()) for part in (X, Y, ENV)),
    "text labels": lambda: (X, Y, ENV.map(dict(enumerate("zebfac")))),
    "mixed labels": lambda: (X, Y, [["a", 1, 2.5, ("b", 0), False, b"c"][e] for e in ENV]),
    "tuple labels": lambda: (X, Y, [divmod(e, 2) for e in ENV]),
    "unused labels": lambda: (X, Y, pd.Categorical(ENV, categories=range(9))),
    "dates": lambda: (X, Y, pd.to_datetime(ENV, unit="D")),
    "zoned dates": lambda: (X, Y, pd.to_datetime(ENV, unit="D", utc=True)),
    "periods": lambda: (X, Y, pd.to_datetime(ENV, unit="D").dt.to_period("D")),
    "bins": lambda: (X, Y, pd.cut(ENV, 6)),
    "index": lambda: (X, Y, pd.Index(ENV)),
    "multi-index": lambda: (X, Y, pd.MultiIndex.from_arrays([ENV // 2, ENV % 2])),
    "crossed": lambda: (X, Y, pd.DataFrame({"site": ENV // 2, "late": ENV % 2 == 1})),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(form, clean):
    assert_same(icp(*FORMS[form]()), clean)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(["linear", "mean", "classic", "ks", "rank"]))
def test_order_and_units_change_nothing(seed, test):
    rng = np.random.default_rng(seed)
    rows, units = rng.permutation(ROWS), rng.choice([1e-9, -1, 1e9, 1e-200, 1e200], 6)
    changed = (X * units[:5]).iloc[rows, rng.permutation(5)]
    labels = rng.permutation(6)[ENV][rows]
    result, clean = icp(changed, Y.iloc[rows] * 1e9, labels, test=test), icp(X, Y, ENV, test=test)
    assert_same(result, clean, {name: name for name in X})
    for name, unit in zip(X, units, strict=False):
        if not clean.model_rejected:
            ends = sorted(end * unit / 1e9 for end in result.confidence_intervals[name])
            assert ends == pytest.approx(clean.confidence_intervals[name], abs=1e-7)


def test_offsets_change_nothing(clean):
    assert_same(icp(X + 1e9, Y - 1e9, ENV), clean, tolerance=1e-4)


def test_inputs_are_neither_modified_nor_held():
    inputs = X.to_numpy().copy(), Y.to_numpy().copy(), ENV.to_numpy().copy()
    before = copy.deepcopy(inputs)
    result = icp(*inputs)
    for array, original in zip(inputs, before, strict=True):
        np.testing.assert_array_equal(array, original)
        array[:] = 0
    assert result.confidence_intervals == icp(*before).confidence_intervals


def hole(column, value, dtype=None):
    column = pd.Series(column, dtype=dtype).copy()
    column.iloc[[3, 50]] = value
    return column


BAD_COLUMNS = [
    (hole(X["x1"], -np.inf), "2 infinite values in column 'extra'"),
    (cycle("1,5", "2,25", "3"), "numbers stored as text in column 'extra', such as '1,5'"),
    (hole(cycle("1", "2", "3"), "n/a"), "numbers stored as text in column 'extra', such as 'n/a'"),
    (hole(X["x1"], "?", object), r"numbers stored as text in column 'extra', such as '\?'"),
    (cycle("$1,200", "15%", "<0.1"), "numbers stored as text in column 'extra'"),
    (cycle("1.5 kg", "2.0 kg"), "numbers stored as text in column 'extra'"),
    ([f"patient-{i}" for i in range(ROWS)], "900 distinct labels .* 'extra', such as 'patient-0'"),
    ([f"p{i % 200}" for i in range(ROWS)], "200 distinct labels .* identifiers"),
    (pd.Categorical(range(ROWS)), "900 distinct labels .* identifiers"),
    (pd.to_datetime(ENV, unit="D"), "dates or times in column 'extra'"),
    (cycle(datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)), "dates or times"),
    (cycle("2020-01-02", "2020-01-03"), "dates or times"),
    (X["x1"] * 1j, "complex numbers in column 'extra'"),
    (cycle([1], [2, 3]), "unhashable entries in column 'extra'"),
    (Y, "copy or an exact function of X's columns 'extra', to"),
    (Y - 2 * X["x2"] + 7, "exact function of X's columns 'x2', 'extra', to"),
]


@pytest.mark.parametrize(("values", "message"), BAD_COLUMNS)
def test_a_bad_column_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        icp(with_column(values), Y, ENV)


GAPPY_COLUMNS = [
    hole(X["x1"] ** 2, np.nan),
    hole(X["x1"] ** 2, pd.NA, "Float64"),
    hole(X["x1"] ** 2, pd.NA, object),
    hole(cycle(1, 2), pd.NA, "Int64"),
    hole(cycle(True, False), pd.NA, "boolean"),
    hole(cycle("a", "b"), None),
    hole(cycle("a", "b"), " "),
    hole(cycle("a", "b"), np.nan, "category"),
    hole(cycle(1, 2), np.nan, "category"),
]


@pytest.mark.parametrize("values", GAPPY_COLUMNS)
def test_every_form_of_gap_is_seen(values):
    with pytest.warns(DataWarning, match="2 missing values, in 'extra'; 898 of 900 rows"):
        icp(with_column(values), Y, ENV)


BAD_CALLS = [
    ((X, Y, hole(ENV, np.nan, float)), "env has 2 missing values"),
    ((X, Y, hole(ENV.astype(str), None)), "env has 2 missing values"),
    ((X, Y, [None] * ROWS), "env has 900 missing values. Check .* right column for env"),
    ((X, Y, [None, *ENV[1:]]), "env has 1 missing value"),
    ((X, Y, [(0, np.nan)] + [(e, 1) for e in ENV[1:]]), "env has 1 missing value"),
    ((X, Y, hole(pd.to_datetime(ENV, unit="D"), pd.NaT)), "env has 2 missing values"),
    ((X, Y, pd.array([pd.NA, *ENV[1:].astype(str)])), "env has 1 missing value"),
    ((X, Y, pd.DataFrame({"a": ENV, "b": hole(Y, np.nan)})), "2 missing values in column 'b'"),
    ((X, Y[1:], ENV), "X has 900, y has 899, env has 900 rows"),
    ((X.to_numpy().T, Y, ENV), "X has 5, y has 900"),
    ((X, Y[::-1], ENV), "indexes of X and y disagree"),
    ((X.to_numpy(), Y, ENV[::-1]), "indexes of y and env disagree"),
    ((X.set_axis(list("abcab"), axis=1), Y, ENV), r"duplicate column names: \['a', 'b'\]"),
    ((with_column(Y, "y"), Y, ENV), "column named 'y', like the target"),
    ((with_column(ENV, "y"), Y.to_numpy(), ENV), "column named 'y', like the target"),
    ((X, Y, ["only"] * ROWS), "only one environment, 'only'"),
    ((X, Y, X["x1"].to_numpy()), "900 distinct labels .* Bin it"),
    ((X, Y * 0 + 3, ENV), r"y \('y'\) is constant"),
    ((X, cycle(0.3, 0.1 + 0.2), ENV), r"y \('y'\) is constant"),
    ((X, X, ENV), "y has 5 columns"),
    ((X[[]], Y, ENV), "X has no columns"),
    ((X[:0], Y[:0], ENV[:0]), "no rows"),
    ((pl.DataFrame(schema={"k": pl.String}), [], []), "no rows"),
    ((np.zeros((ROWS, 2, 2)), Y, ENV), "X has 3 dimensions"),
    (([[1, 2], [3]] * 450, Y, ENV), "all rows equally long"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_CALLS)
def test_a_bad_call_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        icp(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, 1.5), "env must be an array.* not float"),
        ((X, None, ENV), "y must be an array.* not NoneType"),
        ((sparse.csr_array(X), Y, ENV), "X must be an array.* not csr_array"),
        ((pl.from_pandas(X).lazy(), Y, ENV), "X is a lazy frame"),
    ],
)
def test_a_wrong_type_is_named(arguments, message):
    with pytest.raises(TypeError, match=message):
        icp(*arguments)


@pytest.mark.parametrize(
    "option",
    [
        {"alpha": 5},
        {"alpha": np.nan},
        {"alpha": "0.05"},
        {"test": "normal"},
        {"family": "gamma"},
        {"max_size": -1},
        {"max_size": 1.5},
        {"max_nodes": 0},
        {"timeout": 0},
        {"n_jobs": 0},
        {"progress": "yes"},
        {"screen": ["x1", "x9"]},
        {"screen": 8},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} "):
        icp(X, Y, ENV, **option)


def test_near_duplicate_labels_are_named_at_the_callers_line():
    labels = ENV.map(dict(enumerate(["Site A", "site a ", "b", "c", "d", "e"])))
    with pytest.warns(DataWarning, match=r"\['Site A', 'site a '\]") as caught:
        icp(X, Y, labels)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "twin", ["Caf\u00e9", "cafe\u0301", "caf\u00e9.", "\uff43af\u00e9", "caf\u00e9\0"]
)
def test_near_duplicate_levels_are_named(twin):
    with pytest.warns(DataWarning, match="in column 'extra' that differ only in case"):
        icp(with_column(cycle("caf\u00e9", twin, "A+", "A-")), Y, ENV)


@pytest.mark.parametrize("stray", ["<b>Oslo</b>", "\x1b[32mOslo\x1b[0m", "Oslo\nnote", "**Oslo**"])
def test_stray_text_around_a_label_is_named(stray):
    labels = [stray, *cycle("Oslo", "Bergen")[1:]]
    with pytest.warns(DataWarning, match="env has labels that occur once .*'Oslo'"):
        invariance_test(X, Y, labels)
    with pytest.warns(DataWarning, match="in column 'extra' that occur once .*'Oslo'"):
        invariance_test(with_column(labels), Y, ENV)


def test_a_longer_number_is_another_label():
    labels = ["site12", *cycle("site1", "site2")[1:]]
    codes = np.unique(labels, return_inverse=True)[1]
    assert invariance_test(X, Y, labels).pvalue == invariance_test(X, Y, codes).pvalue


def test_env_left_in_x_is_pointed_out():
    with pytest.warns(DataWarning, match="X includes 'env', which also defines env"):
        icp(with_column(ENV, "env"), Y, ENV)


@pytest.mark.parametrize("values", [7.0, "same", cycle(0.3, 0.1 + 0.2)])
def test_a_constant_column_changes_nothing(values, clean):
    with pytest.warns(DataWarning, match="constant columns.*'extra'"):
        result = icp(with_column(values), Y, ENV)
    assert (result.parents, result.likely_parents) == (clean.parents, clean.likely_parents)
    assert len(result.accepted_sets) == 2 * len(clean.accepted_sets)
    assert result.model_pvalue == pytest.approx(clean.model_pvalue)


def test_a_copy_of_a_parent_hides_it_in_both_tiers(clean):
    parent = clean.parents[0]
    with pytest.warns(DataWarning, match=f"collinear columns: '{parent}', 'extra'"):
        result = icp(with_column(3 * X[parent] - 1), Y, ENV)
    assert result.parents == clean.parents[1:]
    assert not {parent, "extra"} & set(result.likely_parents)
    assert (parent, "extra") in result.parent_groups
    assert result.confidence_intervals[parent] == (-np.inf, np.inf)


@pytest.fixture(scope="module")
def soil():
    rng = np.random.default_rng(0)
    env = np.repeat([0, 1, 2], 400)
    codes = rng.binomial(2, 0.2 + 0.3 * env)
    y = np.array([0, 2, -1])[codes] + rng.normal(size=1200)
    frame = pd.DataFrame({"soil": np.array(["clay", "loam", "sand"])[codes], "after": y + env})
    frame["after"] += rng.normal(size=1200)
    return frame, y, env


def test_a_categorical_column_is_one_variable_with_no_reference_level(soil):
    frame, y, env = soil
    clean = icp(frame, y, env)
    assert clean.parents == ("soil",)
    assert clean.level_intervals["soil"]["loam"][0] > 0 > clean.level_intervals["soil"]["sand"][1]
    renamed = {"clay": "z", "loam": "a", "sand": "m"}
    for column, names in [
        (pd.Categorical(frame["soil"], ["sand", "unused", "clay", "loam"]), {}),
        (frame["soil"].map(renamed), renamed),
        (frame["soil"].astype(object), {}),
    ]:
        changed = frame.assign(soil=column)
        for result in (icp(changed, y, env), icp(pl.from_pandas(changed), y, env)):
            assert_same(result, clean)
            assert result.confidence_intervals["soil"] == pytest.approx(
                clean.confidence_intervals["soil"]
            )
            for level, ends in clean.level_intervals["soil"].items():
                assert result.level_intervals["soil"][names.get(level, level)] == pytest.approx(
                    ends
                )


@pytest.mark.parametrize("levels", [(False, True), ("no", "yes")])
def test_two_levels_are_an_indicator(levels):
    indicator = (X["x1"] > 0).astype(int)
    result = icp(with_column(np.array(levels)[indicator]), Y, ENV)
    clean = icp(with_column(indicator), Y, ENV)
    assert_same(result, clean)
    assert result.confidence_intervals["extra"] == pytest.approx(
        clean.confidence_intervals["extra"]
    )


@pytest.mark.parametrize("test", ["auto", "mean", "nonlinear", "classic", "ks", "rank"])
def test_an_environment_of_one_row_works(test):
    labels = np.where(np.arange(ROWS) == 0, 99, np.where(np.arange(ROWS) < 4, 98, ENV))
    assert set(icp(X, Y, labels, test=test).parents) <= set(DATA.parents)
    assert 0 < invariance_test(X[list(DATA.parents)], Y, labels, test=test).pvalue <= 1


def test_the_empty_set_in_any_form():
    expected = invariance_test(X[[]], Y, ENV).pvalue
    for empty in (np.empty((ROWS, 0)), [[]] * ROWS, pl.from_pandas(X).select([])):
        assert invariance_test(empty, Y, ENV).pvalue == expected < 1e-6


def test_a_target_constant_within_environments_is_refused():
    with pytest.raises(ValueError, match=r"environments determine y .* constant in each"):
        icp(X, ENV.to_numpy() ** 1.5, ENV)
