"""Kernels are compiled once, survive a damaged cache, and also run as plain Python."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import ROOT

EVERY_CALL = """
import sys, warnings
import numpy as np
from numba.core.dispatcher import Dispatcher
import invcausal as ic
from invcausal import estimators, simulate

warnings.simplefilter("ignore")
small, wide = (simulate.random_data(p, rows=100, rng=0) for p in (4, 26))
X, y, env, system = small.X, small.y, small.env, small.X.join(small.y)
mixed = X.assign(kind=np.resize(list("abc"), len(X)))
for test in ("mean", "nonlinear", "linear", "classic", "rank", "ks"):
    for table in (mixed, np.asfortranarray(X), X.iloc[:, :1]):
        ic.icp(table, y, env, test=test).confidence_intervals
    ic.icp(X, y + 3 * (env == 1), env, test=test).diagnose()
    ic.invariance_test(X, y, env, test=test)
    ic.discover(system, env, evidence="certified", test=test)
    ic.discover(system, env, evidence="certified", test=test, baseline=0)
ic.discover(system, env), ic.discover(mixed, env, targets={1: "kind"}), ic.icp(mixed, y, env)
for test in ("mean", "linear"):
    result = ic.icp(wide.X, wide.y, wide.env, test=test, max_nodes=3000)
    result.confidence_intervals, result.minimal_sets
for test in ("mean", "nonlinear", "classic"):
    ic.icp(mixed, y > y.median(), env, test=test).confidence_intervals
ic.icp(X, np.exp(y / y.std()).round(), env, family="poisson").diagnose()
ic.hidden_icp(X, y, env), ic.irm(X, y, env), ic.lcd(system, env)
ic.jci(system, env).bootstrap(2), ic.jci(mixed, env)
for name in estimators.__all__:
    if name.endswith("Regressor") and not name.startswith("CoRe"):
        options = {"target": 0} if name.startswith("JCI") else {}
        getattr(estimators, name)(**options).fit(X, y, env)

modules = [module for name, module in sys.modules.items() if name.startswith("invcausal")]
for kernel in {v for module in modules for v in vars(module).values() if isinstance(v, Dispatcher)}:
    print(f"{kernel.__module__}.{kernel.__name__}", len(kernel.signatures))
"""

ONE_CALL = """
import numpy as np
from invcausal import icp
rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 30)
X = rng.normal(env[:, None] * [2, 0, 1], size=(90, 3))
y = rng.normal(X[:, 0])
print(*icp(X, y, env).pvalues.values())
"""


def run(script, **variables):
    command = [sys.executable, "-W", "error", "-c", script]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | variables, text=True)


@pytest.mark.slow
def test_each_kernel_has_one_signature():
    """With an empty cache, this sees the routines that kernels call too."""
    counts = dict(line.split() for line in run(EVERY_CALL).splitlines())
    assert list(counts.values()).count("1") > 15
    assert [name for name, count in counts.items() if int(count) > 1] == []


@pytest.mark.slow
def test_compiling_is_announced_once_and_only_when_it_happens(tmp_path):
    script = "from invcausal._linalg.tails import log_tails; log_tails(4, 2, 9)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for times in (1, 0):
        ran = subprocess.run(
            [sys.executable, "-c", script],
            cwd=ROOT,
            env=environment,
            capture_output=True,
            check=True,
        )
        assert ran.stderr.count(b"is compiling") == times


@pytest.mark.slow
def test_plain_python_gives_the_same_answer():
    compiled, plain = (run(ONE_CALL, NUMBA_DISABLE_JIT=flag).split() for flag in "01")
    assert len(plain) == 3
    np.testing.assert_allclose(np.array(plain, float), np.array(compiled, float), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbi", 40), ("nbc", 0), ("nbc", 900)])
def test_a_damaged_cache_file_is_replaced(tmp_path, suffix, kept):
    script = (
        "from invcausal._linalg.tails import _log_tails, log_tails;"
        "print(log_tails(4, 2, float('inf')), len(_log_tails.stats.cache_hits))"
    )
    run(script, NUMBA_CACHE_DIR=str(tmp_path))
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    for hits in (0, 1):
        printed = run(script, NUMBA_CACHE_DIR=str(tmp_path)).split()
        assert list(map(float, printed)) == pytest.approx([-2, hits])


def test_other_numba_code_is_left_alone():
    script = """
import numba
from numba.core import event
from invcausal import icp
assert not event._registered["numba:compile"]
space = {}
exec("def f(x): return x", space)  # a function of no module
print(numba.njit(space["f"])(7))
"""
    assert run(script).split() == ["7"]


@pytest.mark.slow
def test_an_entry_with_the_code_of_another_signature_is_a_miss(tmp_path):
    script = (
        "import numpy as np; from invcausal._linalg.tails import _log_tails; out = np.empty(2);"
        "_log_tails(np.c_[[4, 2, 9]], out[:1]); _log_tails(np.c_[[4.5, 2, 9]], out[1:]); print(out)"
    )
    right = run(script, NUMBA_CACHE_DIR=str(tmp_path))
    whole, fractional = sorted(tmp_path.rglob("*.nbc"))
    fractional.write_bytes(whole.read_bytes())
    assert run(script, NUMBA_CACHE_DIR=str(tmp_path)) == right
