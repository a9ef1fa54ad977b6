import math
import shutil
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import invcausal
from invcausal._data.reading import read_problem
from invcausal._icp.search.enumeration import next_subsets
from invcausal._linalg import jit
from invcausal._linalg.least_squares import cholesky, fit_sets, solve
from invcausal._linalg.tails import CHI_SQUARED, log_tails, new_memo, rejects
from invcausal._linalg.vectors import add_products
from invcausal._models.families import Family
from invcausal._models.fourth_moments import bound_variances
from invcausal._models.linear import LinearModel
from invcausal._models.mean import MeanModel
from tests import reference as naive
from tests.awkward import awkward_problem

DF = [1, 2, 3, 7.5, 40, 999, 25_000, 1e6]
TAILS = [1e-250, 1e-30, 1e-5, 0.017, 0.3, 0.5, 0.8, 0.9999]


@pytest.mark.parametrize("df1", DF[:-1])
def test_tails_agree_with_scipy(df1):
    for tail in TAILS:
        point = stats.chi2.isf(tail, df1)
        assert log_tails(point, df1, CHI_SQUARED) == pytest.approx(math.log(tail), abs=1e-8)
        for df2 in DF:
            # From whichever end is exact; an older scipy's F law is not, at a huge df2.
            x, a, b = point / (point + df2), df1 / 2, df2 / 2
            far = stats.beta.cdf(df2 / (point + df2), b, a)
            expected = math.log(stats.beta.sf(x, a, b) if x < 0.5 else far)
            assert log_tails(point / df2, float(df1), float(df2)) == pytest.approx(
                expected, abs=1e-7
            )


def compiled(function):
    """Only a kernel can call a routine. This one is not cached."""
    return jit._jit(function)


def test_tails_keep_their_order_past_the_smallest_float():
    assert (
        -math.inf < log_tails(9000.0, 4.0, CHI_SQUARED) < log_tails(8000.0, 4.0, CHI_SQUARED) < -745
    )


def test_a_crowded_memo_agrees_with_the_tail():
    @compiled
    def ask(memo, statistic, df1, df2, level):
        return rejects(memo, statistic, df1, df2, level)

    rng, memo = np.random.default_rng(0), new_memo(3)
    for _ in range(5000):
        question = rng.exponential(0.2), rng.choice([0.0, 1, 4]), rng.choice([20, 50, math.inf])
        level = rng.choice([-0.1, -3.0])
        assert ask(memo, *question, level) == (log_tails(*question) <= level)


@pytest.mark.parametrize(("variables", "largest"), [(0, 0), (1, 1), (5, 0), (5, 2), (6, 6)])
def test_every_subset_comes_once_across_calls(variables, largest):
    pool, current = np.arange(variables)[::-1] * 3, np.full(largest, -1)
    expected = sorted(s for k in range(largest + 1) for s in combinations(range(variables), k))
    out = np.empty((len(expected), largest), np.int64)
    for part in np.array_split(out, 3):
        next_subsets(pool, current, part)
    assert [tuple(row[row >= 0]) for row in out] == [tuple(pool[list(s)]) for s in expected]


@pytest.mark.slow
@settings(max_examples=60)
@given(st.integers(0, 10**6), st.booleans())
def test_fourth_moments_bound_the_sandwich_closely(seed, awkward):
    rng = np.random.default_rng(seed)
    flaws = ("tiny", "categorical", "collinear", "by environment") if awkward else ("none",)
    X, y, env = awkward_problem(seed, 6, rows=60 if awkward else 6000, flaws=flaws)
    model = MeanModel(read_problem(X, y, env), Family())
    moments, fourth = model.moments, model.fourth_moments
    variables = rng.permutation(X.shape[1])[: rng.integers(X.shape[1] + 1)]
    parts = naive.mean_parts(naive.design(X, list(X.columns[variables])), y, env)
    for part, (_, df1, _, _, sandwich) in enumerate(parts):
        grams = moments.grams[: None if part else 2]
        fitted = fit_sets(grams, moments.freedom, model.data.starts, variables[None])
        (bound,) = bound_variances(model.spaces, fourth, fitted, part)
        bound /= moments.scale[-1] ** 2
        assert bound >= sandwich * (1 - 1e-9) or df1 == 0
        if df1 and model.spaces.leverage.max() < 0.03:
            assert bound < 1.5 * sandwich


@pytest.mark.slow
@pytest.mark.parametrize("columns", range(1, 11))
def test_products_cholesky_and_solve_agree_with_numpy(columns):
    @compiled
    def run(block, gram, right, out):
        add_products(block, len(block), 37, gram)
        rank = cholesky(gram, len(gram), len(gram), 1e-10)
        return rank, solve(gram, right, len(gram), out)

    rng = np.random.default_rng(columns)
    block = rng.normal(size=(columns, 40))
    block[columns // 2] = block[0]  # redundant, unless it is the first
    expected = block[:, :37] @ block[:, :37].T
    right, out = expected @ rng.normal(size=columns), np.empty(columns)
    rank, product = run(block, np.zeros((columns, columns)), right, out)
    assert rank == np.linalg.matrix_rank(expected)
    np.testing.assert_allclose(expected @ out, right, atol=1e-8)
    assert product == pytest.approx(right @ np.linalg.pinv(expected, 1e-10) @ right)


@pytest.mark.slow
def test_the_cache_is_renewed_when_a_routine_in_another_file_changes(tmp_path):
    shutil.copytree(
        invcausal.__path__[0], tmp_path / "invcausal", ignore=shutil.ignore_patterns("__pycache__")
    )
    kernels = tmp_path / "invcausal" / "_linalg"
    header = "from invcausal._linalg.jit import kernel, routine\n"
    (kernels / "outer.py").write_text(
        f"{header}from invcausal._linalg.inner import inner\n@kernel\ndef outer(): return inner()"
    )
    script = (
        "from invcausal._linalg.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    )
    outputs = []
    for value in (1, 1, 22):
        (kernels / "inner.py").write_text(f"{header}@routine\ndef inner(): return {value}")
        outputs.append(
            subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
        )
    assert [output.split() for output in outputs] == [["1", "0"], ["1", "1"], ["22", "0"]]


@pytest.mark.parametrize("seed", range(12))
def test_no_residual_has_more_than_the_most_kurtosis(seed):
    model = LinearModel(read_problem(*awkward_problem(seed, 8, flaws=("none", "tiny"))), Family())
    centred = model.data.centred(model.data.values)
    # The residual that leans furthest on the row of highest leverage.
    hat = np.linalg.pinv(centred) @ centred
    residual = hat[np.diag(hat).argmax()]
    kurtosis = model.cells.informative * np.sum(residual**4) / np.sum(residual**2) ** 2
    assert 3 < kurtosis <= model.cells.most_kurtosis
