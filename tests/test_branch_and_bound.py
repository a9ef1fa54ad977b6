"""Branch and bound against enumeration, which is itself checked against the naive reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from invcausal import icp, simulate
from invcausal._budget import Budget, Options
from invcausal._data.reading import read_problem
from invcausal._icp.search import bounded
from invcausal._icp.search.bounded import Prover
from invcausal._icp.search.enumeration import Plan
from invcausal._linalg.tails import new_memo
from invcausal._models.bounds.branch import new_path
from invcausal._models.choice import choose_model
from invcausal._models.protocol import FREE, IN, OUT
from tests import reference
from tests.awkward import FLAWS, awkward_problem
from tests.targets import sample

pytestmark = pytest.mark.filterwarnings("ignore::invcausal.DataWarning")


@pytest.fixture(params=["mean", "linear"])
def test(request):
    return request.param


@pytest.fixture
def both_routes(monkeypatch, test):
    def run(X, y, env, **options):
        listed = icp(X, y, env, test=test, **options)
        with monkeypatch.context() as patch:
            patch.setattr(Plan, "fits", lambda plan, budget: False)
            searched = icp(X, y, env, test=test, **options)
            assert isinstance(searched._answer, bounded.Bounded)
            assert searched.conservative
        assert not listed.conservative
        return listed, searched

    return run


def prover_for(X, y, env, alpha=0.05, test="linear"):
    model = choose_model(read_problem(X, y, env), test, "gaussian").model
    return Prover(model, Options(alpha), frozenset(range(X.shape[1])), frozenset())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_equals_enumeration(seed, both_routes):
    options = {"alpha": [0.05, 0.01, 0.2][seed % 3], "max_size": 3 if seed % 7 == 0 else None}
    listed, searched = both_routes(*awkward_problem(seed, 14), screen=None, **options)
    assert searched.exact
    assert (searched.parents, searched.model_rejected) == (listed.parents, listed.model_rejected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_figures_err_on_the_safe_side_and_statements_are_exact(seed, both_routes):
    listed, searched = both_routes(*awkward_problem(1000 + seed, 8))
    assert set(searched.accepted_sets) <= set(listed.accepted_sets)
    assert all(subset in searched.accepted_sets for subset in listed.minimal_sets)
    assert searched.accepted_sets.complete == listed.model_rejected
    assert searched.minimal_sets.complete
    assert set(searched.minimal_sets) == set(listed.minimal_sets)
    assert searched.parent_groups == listed.parent_groups
    sign = -1 if listed.model_rejected else 1
    assert sign * searched.model_pvalue <= sign * listed.model_pvalue + 1e-9
    for name, (low, high) in listed.confidence_intervals.items():
        assert searched.pvalues[name] >= listed.pvalues[name]
        assert (searched.pvalues[name] <= 0.05) == (name in listed.parents)
        wide_low, wide_high = searched.confidence_intervals[name]
        assert wide_low <= low or wide_low == pytest.approx(low)
        assert wide_high >= high or wide_high == pytest.approx(high)
    for group in (listed.variables[::2], listed.variables[:3], listed.variables):
        fewest = min((len(subset & set(group)) for subset in listed.accepted_sets), default=0)
        assert searched.min_parents_among(group) == listed.min_parents_among(group) == fewest


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from([IN, FREE, FREE, OUT]), min_size=7, max_size=7),
    st.floats(-30, -0.1),
)
def test_no_bound_exceeds_the_least_in_its_cell(seed, states, log_p):
    flaws = tuple(flaw for flaw in FLAWS if flaw != "nearly collinear")
    X, y, env = awkward_problem(seed, 7, rows=100, flaws=flaws)
    cell = np.array(states[: X.shape[1]])
    assert_bounds_hold(X, y, env, cell, bound_cell(prover_for(X, y, env), cell, log_p))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_weighted_bounds_hold_and_are_tighter(seed):
    data = simulate.random_data(12, environments=10, rows=60, rng=seed)
    prover, rng, tighter = prover_for(data.X, data.y, data.env), np.random.default_rng(seed), 0
    for _ in range(300):
        cell = rng.permutation([FREE] * 5 + [IN] * 4 + [OUT] * 3)
        # Weights are tried only where they might decide, and no bound comes near the first level.
        plain, weighted = (bound_cell(prover, cell, log_p) for log_p in (-1e9, -rng.uniform(0, 60)))
        if weighted.bound[0, 0] > 1.05 * plain.bound[0, 0] and tighter < 3:
            assert_bounds_hold(data.X, data.y.to_numpy(), data.env.to_numpy(), cell, weighted)
            tighter += 1
    assert tighter == 3


def bound_cell(prover, cell, log_p):
    bounds, quotas = prover.bounds, prover.ask().question.quotas
    node = bounds.node_without((cell == OUT) & bounds._base.stuck)
    bounds.new_branch()(node, new_path(bounds.starts), new_memo(), quotas, cell, log_p, 1)
    return node


def assert_bounds_hold(X, y, env, cell, node):
    for extra in reference.subsets(list(X.columns[cell == FREE])):
        design = reference.design(X, [*X.columns[cell == IN], *extra])
        parts = reference.linear_statistics(design, y, env)[0]
        for (least, most_df1, fewest_df2), (value, df1, df2) in zip(
            node.bound, parts[:2], strict=True
        ):
            assert df2 >= fewest_df2
            assert df1 <= most_df1 or df2 == 0
            assert least <= value * (1 + 1e-7) + 1e-9 or fewest_df2 <= 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_rounding_never_prunes_a_set_that_is_only_just_accepted(seed, test):
    X, y, env = awkward_problem(2000 + seed, 10)
    if seed % 2:
        numeric = X.select_dtypes(float).columns
        X[numeric] = X[numeric] * 1e-3 + 1e3
    best = icp(X, y, env, test=test).model_pvalue
    alpha = np.clip(best * (1 - 1e-6), 1e-300, 0.999)
    prover = prover_for(X, y, env, alpha, test)
    inquiry = prover.ask()
    finding = prover.bounds.prove(inquiry.question, inquiry.cells, 1e12, np.inf)
    assert (finding.witness is not None) == (best > alpha)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_a_smaller_sets_residuals_prune_no_set_that_its_own_accept(seed):
    X, y, env, *_ = sample("heteroscedastic", seed, p=10, rows=400)
    pvalues = icp(X, y, env, alpha=1e-300).pvalues
    for j, best in enumerate(pvalues.values()):
        prover = prover_for(X, y, env, np.clip(best * 0.999, 1e-300, 0.999), "mean")
        inquiry = prover.ask(lacking=[j])
        finding = prover.bounds.prove(inquiry.question, inquiry.cells, 1e12, np.inf)
        assert finding.witness is not None


def test_bounds_spare_nearly_all_the_sets(test):
    data = simulate.random_data(50, environments=10, rows=1000, degree=2, rng=4)
    budget, known = Budget(nodes=100_000), []
    certified, _ = prover_for(data.X, data.y, data.env, test=test).intersect(known, budget)
    assert certified == frozenset.intersection(*known)
    assert certified
    assert set(data.X.columns[list(certified)]) <= set(data.parents)
