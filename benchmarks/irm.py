"""IRM and the robust estimators, on the tasks of the papers."""

import gzip
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

from benchmarks.common import Jobs, Row, Settings, in_parallel, job, median_time, timed
from benchmarks.peers import SKIPPED, peer
from invcausal import irm
from invcausal.estimators import (
    CoReClassifier,
    GroupDRORegressor,
    InvariantSubsetClassifier,
    IRMClassifier,
    IRMRegressor,
    augment,
)
from invcausal.simulate import (
    ShiftTask,
    chain_data,
    colored_mnist,
    random_data,
    score,
    unit_test_data,
)

# The mean errors, on causes and on effects, in the logs of Arjovsky et al.'s repository.
REFERENCE = {
    "FOU": (0.0029, 0.0024),
    "FOS": (0.0041, 0.0035),
    "FEU": (0.26, 0.33),
    "FES": (0.26, 0.33),
    "POU": (0.015, 0.014),
    "POS": (0.019, 0.016),
    "PEU": (0.21, 0.34),
    "PES": (0.22, 0.34),
}
# The best mean test error among the methods that Aubin et al.'s repository ships results for.
BEST_SHIPPED = {"1": 10.59, "1s": 11.07, "2": 0.42, "2s": 0.45, "3": 0.34, "3s": 0.47}


def chain(settings: Settings) -> Jobs:
    """The chain SEM in 200 runs: the mean squared error of the weights on causes / on effects."""

    def once(seed: list[int], setup: str) -> list[float]:
        data = chain_data(setup, rng=seed)
        seconds, result = timed(irm, data.X, data.y, data.env)
        plain, least_squares = timed(LinearRegression().fit, data.X, data.y)
        errors = *data.errors(result.coef), *data.errors(least_squares.coef_)
        return [*errors, score(result, data.parents).f1, seconds, plain]

    def measure(setup: str) -> Row:
        runs = np.array([once(seed, setup) for seed in settings.seeds(200)])
        means, (seconds, plain) = runs.mean(axis=0), np.median(runs[:, 5:], axis=0)
        errors = {"irm": means[:2], "reference IRM": REFERENCE[setup], "least squares": means[2:4]}
        return {name: "{:.2g} / {:.2g}".format(*own) for name, own in errors.items()} | {
            "worse ratio": max(means[:2] / REFERENCE[setup]),
            "F1 of parents": means[4] if setup.endswith("U") else "",
            "ms": 1e3 * seconds,
            "times LinearRegression": seconds / plain,
        }

    for setup in REFERENCE:
        yield job({"set-up": setup}, measure, setup)


def unit_tests(settings: Settings) -> Jobs:
    """The linear unit tests with three environments, in 50 runs: mean squared error for example 1,
    else the error rate. Every estimator has its defaults."""

    def once(seed: list[int], example: str) -> list[float]:
        task = unit_test_data(example, rows=settings.size(10_000, 300), rng=seed)
        regression = example.startswith("1")
        kind = IRMRegressor if regression else IRMClassifier
        fits = [kind(0).fit(*task.oracle_train), kind(0).fit(*task.train), kind().fit(*task.train)]
        fits += [] if regression else [InvariantSubsetClassifier(n_jobs=1).fit(*task.train)]
        return [np.mean((fit.predict(task.test.X) - task.test.y) ** 2) for fit in fits]

    def measure(example: str) -> Row:
        errors = [
            f"{error:.4g}"
            for error in in_parallel(once, settings.seeds(50), example).mean(axis=0).round(4)
        ]
        names = ["oracle", "ERM", "IRM", "InvariantSubsetClassifier"]
        return dict(zip(names, [*errors, ""], strict=False)) | {
            "best shipped": str(BEST_SHIPPED[example])
        }

    for example in BEST_SHIPPED:
        yield job({"example": example}, measure, example)


def read_idx(folder: Path, stem: str) -> np.ndarray:
    """The bytes of the IDX file whose name starts so, compressed or not, in their shape."""
    path = next(folder.glob(f"{stem}*"))
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape)


def colored(settings: Settings) -> Jobs:
    """Test accuracy on the coloured images in 10 runs, with squared loss, at every ridge tried.
    CoRe has logistic loss, and 200 rows again with their colour swapped."""

    @cache
    def images() -> list[np.ndarray]:
        return [
            read_idx(settings.images, f"train-{part}")[: settings.size(None, 3000)]
            for part in ("images", "labels")
        ]

    def accuracies(task: ShiftTask, ridge: float) -> list[float]:
        def squared(penalty: Any) -> IRMClassifier:
            return IRMClassifier(penalty, ridge=ridge, loss="squared")

        pairs = augment(
            *task.train[:2], lambda X: np.roll(X, X.shape[1] // 2, axis=1), rows=200, rng=0
        )
        fits = [squared(penalty).fit(*task.train) for penalty in (0, "auto", 1e6)]
        scores = [
            fit.score(*task.test[:2]) for fit in (*fits, CoReClassifier(ridge=ridge).fit(*pairs))
        ]
        return [*scores, squared(0).fit(*task.oracle_train).score(*task.oracle_test[:2])]

    def measure(ridge: float) -> Row:
        names = ["ERM", "IRM, auto", "IRM, penalty 1e6", "CoRe", "grayscale oracle"]
        if not any(settings.images.glob("train-images*")):
            return dict.fromkeys(names, SKIPPED)
        tasks = (
            colored_mnist(*images(), stride=settings.size(2, 4), rng=seed)
            for seed in settings.seeds(10)
        )
        return dict(
            zip(names, np.mean([accuracies(task, ridge) for task in tasks], axis=0), strict=True)
        )

    for ridge in settings.size((0, 0.01, 0.1, 0.3, 1, 3), (0.3,)):
        yield job({"ridge": ridge}, measure, ridge)


def group_dro(settings: Settings) -> Jobs:
    """GroupDRORegressor beside cvxpy, which is given each environment's triangular factor."""

    def general(table: np.ndarray, env: np.ndarray) -> float:
        cvxpy, parts = peer("cvxpy"), (table[env == e] for e in np.unique(env))
        v, factors = (
            cvxpy.Variable(table.shape[1] - 1),
            [np.linalg.qr(p / np.sqrt(len(p)), "r") for p in parts],
        )
        errors = cvxpy.hstack([cvxpy.norm(r[:, :-1] @ v - r[:, -1]) for r in factors])
        return cvxpy.Problem(cvxpy.Minimize(cvxpy.max(errors))).solve() ** 2

    def measure(p: int, environments: int) -> Row:
        data = random_data(p, environments=environments, rng=settings.seed)
        X, y, env = (part.to_numpy() for part in (data.X, data.y, data.env))
        model, problem = GroupDRORegressor(), (np.column_stack([X, np.ones(len(y)), y]), env)
        ours = median_time(5, model.fit, X, y, env)
        theirs, value = (
            (median_time(3, general, *problem), general(*problem))
            if peer("cvxpy")
            else (SKIPPED, SKIPPED)
        )
        return {
            "gap": model.gap_,
            "optimum less cvxpy's": model.objective_ - value,
            "ms": 1e3 * ours,
            "cvxpy ms": 1e3 * theirs,
            "ratio": theirs / ours,
        }

    for p, environments in settings.size([(10, 5), (10, 200), (100, 20)], [(10, 5)]):
        yield job({"p": p, "environments": environments}, measure, p, environments)
