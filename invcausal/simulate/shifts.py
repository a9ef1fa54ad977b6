"""Prediction tasks whose test data break a spurious relation."""

from typing import Any, NamedTuple


class Split(NamedTuple):
    """Rows for `fit(*split)`."""

    X: Any
    y: Any
    env: Any


class ShiftTask(NamedTuple):
    """Data to train and to test on, and both again with nothing spurious, for an oracle.

    Attributes
    ----------
    train, test : (X, y, env)
        A spurious relation holds in the first, and fails in the second.
    oracle_train, oracle_test : (X, y, env)
        The same without the spurious features.

    See Also
    --------
    unit_test_data, colored_mnist : Draw such tasks.

    Examples
    --------
    >>> from invcausal.simulate import unit_test_data
    >>> X, y, env = unit_test_data("1", rows=10, rng=0).train
    >>> X.shape
    (30, 10)
    """

    train: Split
    test: Split
    oracle_train: Split
    oracle_test: Split
