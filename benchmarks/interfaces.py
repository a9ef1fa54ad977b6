"""Every public function, through each kind of input, as each dimension grows."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from sklearn.linear_model import LinearRegression, LogisticRegression

import invcausal as ic
from benchmarks.common import Jobs, Row, Settings, job, timed
from benchmarks.journal import cell
from invcausal import estimators
from invcausal.simulate import Sample, Scenario


class Inputs(NamedTuple):
    X: Any
    y: Any
    env: Any
    system: Any  # X with y
    classes: Any
    ids: Any  # pairs of rows


def _pandas(data: Sample) -> Inputs:
    order = np.random.default_rng(0).permutation(len(data.y))
    X, y, env = (part.iloc[order].reset_index(drop=True) for part in (data.X, data.y, data.env))
    return Inputs(
        X, y, "site " + env.astype(str), X.join(y), y > y.median(), y.index.to_series() // 2
    )


def _arrays(data: Sample) -> Inputs:
    frames = _pandas(data)
    frames = frames._replace(env=frames.env.factorize(sort=True)[0])
    return Inputs(*map(np.ascontiguousarray, frames))


# Rows are shuffled. The frames' environments are text, and the arrays' are integers.
FORMS: dict[str, Callable[[Sample], Inputs]] = {
    "arrays": _arrays,
    "pandas": _pandas,
    "polars": lambda data: Inputs(*map(pl.from_pandas, _pandas(data))),
}
SIZES = {
    "small": Scenario(5, 3, 100, 2),
    "base": Scenario(10, 5, 2000, 2),
    "rows x 10": Scenario(10, 5, 20_000, 2),
    "columns x 10": Scenario(100, 5, 2000, 2),
    "environments x 10": Scenario(10, 50, 200, 2),
    "rows x 100": Scenario(10, 5, 200_000, 2),
}


def _fit(name: str, d: Inputs) -> Any:
    options = {"target": d.env[0]} if name.startswith("JCI") else {}
    y, groups = d.classes if "Classifier" in name else d.y, d.ids if "CoRe" in name else d.env
    return getattr(estimators, name)(**options).fit(d.X, y, groups)


def _drawn(result: Any) -> None:
    figure = ic.draw(result).figure
    figure.canvas.draw()
    plt.close(figure)


# A function of the inputs that returns the call to time.
CALLS: dict[str, Callable[[Inputs], Callable[[], Any]]] = {
    "np.cov (for scale)": lambda d: lambda: np.cov(np.asarray(d.system), rowvar=False),
    "LinearRegression (for scale)": lambda d: partial(LinearRegression().fit, d.X, d.y),
    "LogisticRegression (for scale)": lambda d: partial(LogisticRegression().fit, d.X, d.classes),
    "icp": lambda d: partial(ic.icp, *d[:3], progress=False),
    "invariance_test": lambda d: partial(ic.invariance_test, *d[:3]),
    "hidden_icp": lambda d: partial(ic.hidden_icp, *d[:3]),
    "irm": lambda d: partial(ic.irm, *d[:3]),
    "discover": lambda d: partial(ic.discover, d.system, d.env, progress=False),
    "jci": lambda d: partial(ic.jci, d.system, d.env, progress=False),
    "lcd": lambda d: partial(ic.lcd, d.system, d.env),
    "changes": lambda d: partial(ic.changes, d.system, d.env, progress=False),
    "effects": lambda d: partial(ic.effects, d.system, d.env, progress=False),
    "context_variables": lambda d: partial(ic.context_variables, d.env),
    **{name: lambda d, name=name: partial(_fit, name, d) for name in estimators.__all__[:-1]},
    "predict": lambda d: partial(_fit("IRMRegressor", d).predict, d.X),
    "augment": lambda d: partial(estimators.augment, d.X, d.y, lambda X: X),
    "draw(jci)": lambda d: partial(_drawn, ic.jci(d.system, d.env, progress=False)),
}


def interfaces(settings: Settings) -> Jobs:
    """Milliseconds through arrays / pandas / polars. The base has 10 variables and 5 x 2,000 rows;
    ten times the environments share the same rows; small is 5 variables and 3 x 100."""
    sizes = settings.size(SIZES, {"small": SIZES["small"]})

    @cache
    def inputs(size: str, form: str) -> Inputs:
        return FORMS[form](sizes[size]([settings.seed, 7]))

    def milliseconds(call: Callable[[], Any]) -> float:
        """The median of as many calls as fit in a third of a second, up to nine."""
        times = [timed(call)[0]]
        while len(times) < settings.size(9, 1) and sum(times) < 0.3:
            times.append(timed(call)[0])
        return 1e3 * float(np.median(times))

    def measure(name: str) -> Row:
        CALLS[name](inputs("small", "arrays"))()  # loads the kernels
        times = {
            size: [milliseconds(CALLS[name](inputs(size, form))) for form in FORMS]
            for size in sizes
        }
        return {
            size: " / ".join(cell(float(f"{t:.2g}")) for t in own) for size, own in times.items()
        }

    for name in CALLS:
        yield job({"call": name}, measure, name)
