"""Prediction tasks whose test data break a spurious relation."""

from typing import Any, NamedTuple


class Split(NamedTuple):
    """Rows for `fit(*split)`."""

    X: Any
    y: Any
    env: Any


class ShiftTask(NamedTuple):
    """Data to train and to test on, and both again with nothing spurious, for an oracle."""

    train: Split
    test: Split
    oracle_train: Split
    oracle_test: Split
