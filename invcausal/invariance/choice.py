"""From the `test=` option to a test."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from invcausal.data.dataset import Dataset
from invcausal.data.messages import listing
from invcausal.invariance.base import Test
from invcausal.invariance.custom import CustomTest

TestOption = str | Callable[..., Any]

# Imported on use, so that a plain call loads only its own test.
_TESTS = {
    "auto": ("linear", "LinearTest"),
    "linear": ("linear", "LinearTest"),
    "classic": ("classic", "ClassicTest"),
    "ks": ("ranks", "KSTest"),
    "rank": ("ranks", "RankTest"),
}


def choose_test(data: Dataset, test: TestOption) -> Test:
    """The test that the option names."""
    if callable(test):
        return CustomTest(data, test)
    if not isinstance(test, str) or test not in _TESTS:
        raise ValueError(
            f"test must be one of {listing(_TESTS)}, or a function of (X, y, env) that returns a "
            f"p-value; got {test!r}."
        )
    module, name = _TESTS[test]
    chosen: Test = getattr(import_module(f"invcausal.invariance.{module}"), name)(data)
    return chosen
