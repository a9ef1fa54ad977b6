"""Searches that stop early, run on several workers, or are interrupted."""

import pickle
import signal
import subprocess
import sys
from threading import get_ident

import joblib
import numpy as np
import pytest
from joblib.parallel import get_active_backend

from benchmarks.cluster import local_cluster
from invcausal import _budget as budget
from invcausal import icp, jci, simulate
from invcausal._budget import Options, Runner
from invcausal._data.reading import read_problem
from invcausal._icp.search import bounded, enumeration
from invcausal._models.bounds import explorer
from invcausal._models.choice import choose_model
from invcausal._models.linear import LinearModel


def run(data, **options):
    return icp(data.X, data.y, data.env, **options)


def verdict(result):
    return result.parents, result.likely_parents, result.undecided, set(result._answer.witnesses)


@pytest.fixture(scope="module")
def hard():
    data = simulate.random_data(50, environments=10, rows=1000, degree=2, rng=1)
    whole = run(data)
    assert whole.exact
    assert whole.parents
    return data, whole


@pytest.fixture
def small_tasks(monkeypatch):
    """Spread even a short search over the workers."""
    monkeypatch.setattr(budget, "_BRIEF_WORK", 0)
    monkeypatch.setattr(bounded, "_TASK_WORK", 2e6)
    monkeypatch.setattr(enumeration, "_CHUNK_WORK", 1e6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit", [{"max_nodes": 1}, {"max_nodes": 300}, {"max_nodes": 3000}, {"timeout": 1e-9}]
)
def test_a_cut_off_search_brackets_the_exact_answer(hard, limit):
    data, whole = hard
    result = run(data, **limit)
    assert not result.exact
    assert not result.model_rejected
    assert set(result.parents) <= set(whole.parents) <= {*result.parents, *result.undecided}
    assert not set(result.parents) & set(result.undecided)
    assert set(result.parents) <= set(result.likely_parents)
    assert result.summary().startswith("Search incomplete")
    assert "max_nodes" in result.summary()


@pytest.mark.slow
def test_figures_out_of_reach_are_marked(hard):
    data, result = hard
    result = pickle.loads(pickle.dumps(result))
    assert result.conservative
    assert "conservative bounds" in " ".join(result.summary().split())
    assert repr(result.pvalues).startswith("Conservative(")
    assert repr(result.confidence_intervals).startswith("Conservative(")
    assert not result.accepted_sets.complete
    assert repr(result.accepted_sets).startswith("<at least")
    assert set(data.parents) in result.accepted_sets
    assert set() not in result.accepted_sets
    for name in result.parents:
        low, high = result.confidence_intervals[name]
        assert -np.inf < low < data.coefficients[name] < high < np.inf
        assert result.pvalues[name] <= 0.05


def test_figures_in_reach_are_exact_even_after_branch_and_bound():
    data = simulate.random_data(17, rng=0)
    result = run(data)
    assert not result._answer.listed
    assert not result.conservative
    assert result.parents == tuple(name for name, p in result.pvalues.items() if p <= 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("test", ["ks", "classic", lambda X, y, env: 0.5])
def test_a_test_without_bounds_gives_a_valid_partial_answer(test):
    data = simulate.random_data(40, rows=300, rng=0)
    result = run(data, test=test)
    assert result.parents == ()
    assert {*result.likely_parents, *result.undecided} <= set(data.parents)
    assert result.exact or "max_size" in " ".join(result.summary().split())


def test_an_enumeration_that_meets_its_deadline_certifies_nothing(small_tasks):
    result = run(simulate.random_data(16, rng=1), test="ks", timeout=1e-9, screen=None)
    assert (result.parents, result.model_rejected, result.conservative) == ((), False, True)


def test_max_size_reaches_many_variables():
    data = simulate.random_data(120, environments=10, rows=300, degree=1, rng=0)
    result = run(data, max_size=len(data.parents), test="classic")
    assert result.exact
    assert set(data.parents) in result.accepted_sets
    assert set(result.parents) <= set(data.parents)


def planned(test, variables=14):
    """A model that accepts many sets, only just, and the plan to list them."""
    data = simulate.random_data(variables, rows=300, noise="lognormal", rng=0)
    model = choose_model(read_problem(data.X, data.y, data.env), test, "auto").model
    return model, enumeration.plan_enumeration(model, range(variables), budget.Options(0.05))


@pytest.mark.parametrize("test", ["mean", "linear"])
def test_a_scan_gives_up_once_its_spare_work_is_done(test, monkeypatch):
    monkeypatch.setattr("invcausal._models.nested_fits.WORK_PER_CALL", 1)
    monkeypatch.setattr(LinearModel, "foreseen_passes", lambda *_: 0)
    model, plan = planned(test)
    chunk = next(enumeration._chunks(plan, 15))
    whole = model.scan(chunk, 0.05, 14, model.no_records())
    part = model.scan(chunk, 0.05, 14, model.no_records(), whole.extra_work / 4)
    assert (whole.complete, part.complete) == (True, False)
    assert 0 < part.extra_work < whole.extra_work / 2
    assert (part.accepted <= whole.accepted).all()


@pytest.mark.slow
def test_a_chunk_that_overruns_its_share_goes_again(monkeypatch):
    monkeypatch.setattr(enumeration, "_CHUNK_WORK", 1)
    (model, plan), options, shares = planned("mean"), budget.Options(0.05), []
    whole, scan = enumeration.enumerate_sets(model, plan, options, budget.Budget()), model.scan

    def needy(chunk, alpha, max_size, best, spare):
        shares.append(spare)
        return scan(chunk, alpha, max_size, best)._replace(complete=spare > 5e11)

    monkeypatch.setattr(model, "scan", needy)
    again = enumeration.enumerate_sets(model, plan, options, budget.Budget(1e12))
    assert again.complete
    assert len(shares) == 2 * plan.batches - 1
    assert list(again.accepted) == list(whole.accepted) != []
    assert not enumeration.enumerate_sets(model, plan, options, budget.Budget(1e11)).complete


def test_spline_blocks_cost_a_search_their_columns(monkeypatch):
    """What the walks are charged covers at least the multiplications of their sweeps."""
    model, _ = planned("nonlinear")
    search = bounded.Prover(model, budget.Options(0.05), frozenset(range(14)), frozenset())
    flips, walk, none = [], explorer.tabu_search, np.zeros(14, bool)
    monkeypatch.setattr(explorer, "tabu_search", lambda *a: flips.append(walk(*a)) or flips[-1])
    finding = search.bounds.search_locally(search.ask(alpha=0.999).question, [none], ~none, 0, 1e7)
    products = sum(flips) * model.data.widths.min() * model.moments.grams.size
    assert finding.work > 0.1 * products > 0


def test_many_quotas_make_a_node_dearer():
    model, _ = planned("mean")
    search = bounded.Prover(model, budget.Options(0.05), frozenset(range(14)), frozenset())
    questions = [search.ask(quotas=[(frozenset(range(14)), 14)] * n) for n in (0, 1000)]
    free, limited = (search.bounds.prove(q.question, q.cells, np.inf, 200) for q in questions)
    assert free.nodes == limited.nodes
    assert limited.work - free.work > 1000 * 14 * 0.25 * free.nodes


def test_intervals_short_of_work_hold_the_exact_ones():
    model, plan = planned("mean")
    found = enumeration.enumerate_sets(model, plan, budget.Options(1e-4), budget.Budget())
    for chunk in found.accepted.chunks():
        exact, coarse = (model.intervals(*chunk, 0.05, work) for work in (np.inf, 0.0))
        used = np.diff(exact)[:, 0] > 0
        assert used.any()
        assert (coarse[used, 0] < exact[used, 0]).all()
        assert (coarse[used, 1] > exact[used, 1]).all()
        assert np.isfinite(coarse[used]).all()


def test_the_default_workers_follow_joblib_and_are_one_inside_a_worker():
    assert budget.default_jobs(alone=-1) == -1
    with joblib.parallel_config(n_jobs=3):
        assert budget.default_jobs(alone=1) == 3
    for backend in ("threading", "loky"):
        tasks = (joblib.delayed(budget.default_jobs)(-1) for _ in range(2))
        assert joblib.Parallel(2, backend)(tasks) == [1, 1]


@pytest.mark.parametrize(
    "settings", [{"n_jobs": 3}, {"backend": "loky", "n_jobs": 2}, {"verbose": 7}, {}]
)
def test_work_side_by_side_sees_the_callers_settings(settings):
    def seen():
        parallel = joblib.Parallel(prefer="threads")
        return type(get_active_backend()[0]), budget.default_jobs(-1), parallel.verbose, np.geterr()

    with joblib.parallel_config(**settings), np.errstate(under="raise"):
        assert budget.side_by_side(seen, seen, Options(0.05, n_jobs=2)) == (seen(), seen())


def test_without_settings_the_second_result_comes_from_another_thread():
    assert len(set(budget.side_by_side(get_ident, get_ident, Options(0.05)))) == 2


def test_the_bootstrap_follows_parallel_config(capsys):
    data = simulate.random_data(3, rows=100, rng=0)
    result = jci(data.X, data.env)
    alone = result.bootstrap(4, rng=0).graph.edges(data=True)
    with joblib.parallel_config(backend="threading", n_jobs=2, verbose=1):
        spread = result.bootstrap(4, rng=0).graph.edges(data=True)
    assert "2 concurrent workers" in capsys.readouterr().err
    assert list(spread) == list(alone)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(processes=2, threads=1) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["threading", "loky", "dask"])
def test_the_answer_is_the_same_on_any_workers(hard, backend, small_tasks, request):
    small = simulate.random_data(17, rng=0)
    searched, listed = run(hard[0], max_nodes=8000, n_jobs=1), run(small, test="classic", n_jobs=1)
    if backend == "dask":
        client = request.getfixturevalue("cluster")
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert verdict(run(hard[0], max_nodes=8000)) == verdict(searched)
        spread = run(small, test="classic")
    assert list(spread.accepted_sets) == list(listed.accepted_sets)
    assert spread.pvalues == listed.pvalues
    if backend == "dask":
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 10


class Counted(list):
    """Data that count how often they are sent."""

    sent = 0

    def __reduce__(self):
        Counted.sent += 1
        return list, (list(self),)


@pytest.mark.slow
def test_a_cluster_is_sent_shared_data_once(cluster):
    data = Counted([1, 2, 3])
    with joblib.parallel_config(backend="dask"), Runner(Options(0.05), "sums") as runner:
        rounds = [runner.run([sum] * 6, np.inf, data) for _ in range(3)]
    assert rounds == [[6] * 6] * 3
    assert Counted.sent == 1


@pytest.mark.parametrize(("max_nodes", "widest"), [(None, 200), (1 << 30, 12)])
def test_rounds_fill_a_hundred_workers_unless_work_is_counted(monkeypatch, max_nodes, widest):
    widths, original = [], Runner.run

    def recorded(self, tasks, work, *shared):
        widths.append(len(tasks))
        return original(self, tasks, 0, *shared)

    monkeypatch.setattr(Runner, "run", recorded)
    monkeypatch.setattr("invcausal._budget._BRIEF_WORK", 0)
    monkeypatch.setattr("invcausal._icp.search.enumeration._CHUNK_WORK", 1)
    data = simulate.random_data(19, rng=0)
    run(data, test="classic", screen=None, max_nodes=max_nodes, n_jobs=100)
    assert max(widths) == widest


def test_progress_shows_only_when_asked_or_long(capsys):
    data = simulate.random_data(8, rng=0)
    run(data)
    assert capsys.readouterr() == ("", "")
    run(data, progress=True)
    assert "256/256" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_ends_a_search_that_would_take_hours(n_jobs):
    script = f"""
import signal
from invcausal import icp, simulate
signal.signal(signal.SIGINT, signal.default_int_handler)
data = simulate.random_data(32, environments=200, rows=50, rng=0)
icp(data.X, data.y, data.env, test="classic", max_nodes=None, n_jobs={n_jobs}, progress=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        try:
            assert b"Searching" in process.stderr.read(300)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=120)[1]
        finally:
            process.kill()
