"""IRM and the robust estimators, on the tasks of the papers."""

import gzip
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression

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
    chain_data,
    colored_mnist,
    random_data,
    score,
    unit_test_data,
)

# The mean errors, on causes and on effects, in the logs of Arjovsky et al.'s repository.
REFERENCE = json.loads(
    (Path(__file__).parent.parent / "tests" / "fixtures" / "chain_reference.json").read_text()
)
# The best mean test error among the methods that Aubin et al.'s repository ships results for.
BEST_SHIPPED = {"1": 10.59, "1s": 11.07, "2": 0.42, "2s": 0.45, "3": 0.34, "3s": 0.47}
COLORS: dict[str, dict[str, Any]] = {
    "misleading": {},
    "harmless": {"color_noise": (0.15, 0.15), "test_color_noise": 0.15},
    "none": {},
}
# Arjovsky et al.'s settings for Colored MNIST, which they chose on the test data.
RECIPE = {
    "hidden": (390, 390),
    "dropout": 0,
    "rescale": False,
    "penalty": 91_257,
    "warmup": 190,
    "ridge": 0.0011,
    "steps": 501,
    "batch_size": None,
    "learning_rate": 4.9e-4,
}


def chain(settings: Settings) -> Jobs:
    """The chain SEM in 200 runs: the mean squared error of the weights on causes / on effects."""

    def once(seed: list[int], setup: str) -> list[float]:
        data = chain_data(setup, rng=seed)
        seconds, result = timed(irm, data.X, data.y, data.env)
        plain, least_squares = timed(LinearRegression().fit, data.X, data.y)
        errors = *data.errors(result.coef), *data.errors(least_squares.coef_)
        return [*errors, score(result.selected, data.parents).f1, seconds, plain]

    def measure(setup: str) -> Row:
        runs = np.array([once(seed, setup) for seed in settings.seeds(200)])
        means, (seconds, plain) = runs.mean(axis=0), np.median(runs[:, 5:], axis=0)
        errors = {"irm": means[:2], "reference IRM": REFERENCE[setup], "least squares": means[2:4]}
        return {name: "{:.2g} / {:.2g}".format(*own) for name, own in errors.items()} | {
            "worse ratio": max(means[:2] / REFERENCE[setup]),
            "F1 of selected": means[4] if setup.endswith("U") else "",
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


@cache
def _images(settings: Settings, kind: str) -> list[np.ndarray] | None:
    """The images at 14 by 14 pixels, and their labels; None if the files are not there."""
    if kind == "digits":
        if not (settings.data and (path := settings.data / "mnist_14x14.npz").exists()):
            return None
        images, labels = np.load(path).values()
    elif any(settings.images.glob("train-images*")):
        images = read_idx(settings.images, "train-images")[:, ::2, ::2]
        labels = read_idx(settings.images, "train-labels")
    else:
        return None
    return [own[: settings.size(None, 1200)] for own in (images, labels)]


def _accuracy(settings: Settings, kind: str, colors: str, build: Any, runs: int) -> Row:
    """`build` makes a model from a seed, and fits it to a task. With `colors="none"` it is grey."""
    names = ["test", "lowest", "highest", "colours swapped", "runs", "seconds"]
    if build is None or (images := _images(settings, kind)) is None:
        return dict.fromkeys(names, SKIPPED)
    figures = []
    for seed in settings.seeds(runs):
        task = colored_mnist(*images, stride=1, rng=seed, **COLORS[colors])
        train, (X, y, _) = (task.oracle_train, task.oracle_test) if colors == "none" else task[:2]
        seconds, model = timed(build, seed[-1], train)
        swapped = X if colors == "none" else _swap_colors(X)
        figures.append([model.score(X, y), model.score(swapped, y), seconds])
    test, swapped, seconds = np.transpose(figures)
    values = test.mean(), test.min(), test.max(), swapped.mean(), len(test), np.median(seconds)
    return dict(zip(names, values, strict=True))


def _swap_colors(X: np.ndarray) -> np.ndarray:
    return np.roll(X, X.shape[1] // 2, axis=1)


def colored(settings: Settings) -> Jobs:
    """Linear models on coloured images, with every default. A model that ignores colour does as
    well with the test's colours swapped. CoRe also gets 200 rows again in the other colour."""
    models = {
        "IRMClassifier": lambda seed, train: IRMClassifier().fit(*train),
        "ordinary": lambda seed, train: LogisticRegression(max_iter=1000).fit(*train[:2]),
        "CoReClassifier": lambda seed, train: CoReClassifier().fit(
            *augment(*train[:2], _swap_colors, rows=200, rng=seed)
        ),
    }
    rows = [(colors, name) for colors in COLORS for name in list(models)[:2]]
    for kind in ("digits", "clothes"):
        for colors, name in settings.size([*rows, ("misleading", "CoReClassifier")], rows[:1]):
            labels = {"images": kind, "colour": colors, "model": name}
            yield job(labels, _accuracy, settings, kind, colors, models[name], 5)


def colored_nets(settings: Settings) -> Jobs:
    """Networks on coloured digits. "Ordinary" is the default fit without environments, which is
    the same networks with their own last layers. The paper's recipe takes ten minutes a run."""

    def net(uses_env: bool = True, **options: Any) -> Any:
        if not find_spec("torch"):
            return None
        from invcausal.torch import IRMNetClassifier

        options |= settings.size({}, {"steps": 5})
        return lambda seed, train: IRMNetClassifier(**options, random_state=seed).fit(
            *train[: 2 + uses_env]
        )

    models = {"IRMNetClassifier": net(), "ordinary": net(False), "paper's recipe": net(**RECIPE)}
    rows = [(colors, name) for colors in COLORS for name in list(models)[:2]]
    for colors, name in settings.size([*rows, ("misleading", "paper's recipe")], rows[:1]):
        labels = {"colour": colors, "model": name}
        yield job(labels, _accuracy, settings, "digits", colors, models[name], 5)


def group_dro(settings: Settings) -> Jobs:
    """GroupDRORegressor beside cvxpy, which is given each environment's triangular factor."""

    def general(table: np.ndarray, env: np.ndarray) -> float:
        cvxpy, parts = peer("cvxpy"), (table[env == e] for e in np.unique(env))
        v = cvxpy.Variable(table.shape[1] - 1)
        factors = [np.linalg.qr(p / np.sqrt(len(p)), "r") for p in parts]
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
