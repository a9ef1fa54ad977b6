"""Binary, count, categorical, ordered and survival targets: size, power and speed."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import signal, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks.common import (
    Jobs,
    Row,
    Settings,
    found_and_false,
    in_parallel,
    job,
    median_time,
    pair,
    timed,
)
from invcausal import icp, invariance_test
from tests.targets import FAMILY, sample

FAMILIES = ("binomial", "poisson", "multinomial", "ordinal", "cox")
PARENTS = ["dose", "age"]
SLOPES = np.array([0.8, -0.5])
CLASS_SLOPES = np.array([0.0, 1.0, -0.6])  # as multiples of the linear predictor


class Design(NamedTuple):
    """How a study is sampled. The mechanism of the target is the same in all environments."""

    sizes: tuple[int, ...] = (200,) * 5
    rare: bool = False  # a few percent of events, or of one class
    visits: int = 0  # survival times are rounded up to so many visits
    uneven_censoring: bool = False
    cluster: int = 0  # rows of a cluster
    spanning: bool = False  # clusters and persons have rows in several environments
    serial: float = 0.0  # the correlation of neighbouring rows
    weighted: bool = False  # rows are sampled by their outcome and environment
    person: int = 0  # rows of a person, whose intercept is a control
    control: str = ""  # "numeric", or "env" for an intercept in each environment


DESIGNS = {
    "5 x 200": Design(),
    "2 x 50": Design((50, 50)),
    "60 x 8": Design((8,) * 60),
    "1,000, 30, 10, 5": Design((1000, 30, 10, 5)),
    "rare events or class": Design(rare=True),
    "rare, 500 and 20 x 15": Design((500,) + (15,) * 20, rare=True),
    "ties at 20 visits": Design(visits=20),
    "ties at 5 visits": Design(visits=5),
    "censoring by environment": Design(uneven_censoring=True),
    "clusters of 10": Design(cluster=10),
    "clusters of 50": Design(cluster=50),
    "clusters of 10, rare": Design(cluster=10, rare=True),
    "clusters across environments": Design(cluster=10, spanning=True),
    "serial correlation 0.7": Design(serial=0.7),
    "weights": Design(weighted=True),
    "weights, rare": Design(weighted=True, rare=True),
    "numeric control": Design(control="numeric"),
    "environment as control": Design(control="env"),
    "persons of 2 rows": Design((1000,) * 3, person=2),
    "persons across environments": Design((1000,) * 3, person=3, spanning=True),
}


class Study(NamedTuple):
    """The arguments of a call. X has the parents, a child, and columns of noise."""

    X: pd.DataFrame
    y: Any
    env: np.ndarray
    options: dict[str, Any]


def study(
    family: str, seed: Any, design: Design = DESIGNS["5 x 200"], change: str = "", p: int = 3
) -> Study:
    """`change` is "level" or "slope" for a target that environment 1 acts on."""
    rng = np.random.default_rng(seed)
    sizes = np.array(design.sizes) * (2 if design.weighted else 1)
    env, rows = np.repeat(np.arange(len(sizes)), sizes), sizes.sum()
    size = design.cluster or design.person or 1
    groups = np.arange(rows) % (rows // size) if design.spanning else np.arange(rows) // size
    options: dict[str, Any] = {"family": family}

    def noise() -> np.ndarray:
        own = rng.normal(size=rows)
        if design.cluster:
            return (own + rng.normal(size=rows)[groups]) / np.sqrt(2)
        return signal.lfilter([np.sqrt(1 - design.serial**2)], [1, -design.serial], own)

    def moved() -> np.ndarray:
        shift, scale = rng.normal(size=len(sizes)), rng.uniform(0.7, 1.4, len(sizes))
        return shift[env] + scale[env] * noise()

    X, offset = pd.DataFrame({name: moved() for name in PARENTS}), np.zeros(rows)
    if design.person:
        offset, options["controls"] = rng.normal(size=rows)[groups], pd.Categorical(groups)
    elif design.control == "numeric":
        offset = options["controls"] = 0.5 * moved()
    elif design.control:
        offset, options["controls"] = 0.5 * rng.normal(size=len(sizes))[env], env
    X["dose"] += offset
    departure = {"": 0.0, "level": 0.4, "slope": 0.4 * (X["dose"] - X["dose"][env == 1].mean())}
    predictor = (X @ SLOPES + offset + (env == 1) * departure[change]).to_numpy()
    y, trace = _outcome(family, predictor, special.ndtr(noise()), env, design, rng)
    X["marker"] = trace / (trace.std() or 1) + moved()
    for j in range(3, p):
        X[f"other{j}"] = moved()
    if design.cluster:
        options["cluster"] = groups
    if design.serial:
        options["time"] = np.arange(rows)
    if not design.weighted:
        return Study(X, y, env, options)
    chance = np.where((trace > np.median(trace)) == env % 2, 0.8, 0.25) / (1 + (env == 2))
    kept = rng.random(rows) < chance
    return Study(X[kept], y[kept], env[kept], options | {"weights": 1 / chance[kept]})


def _outcome(
    family: str,
    predictor: np.ndarray,
    uniform: np.ndarray,
    env: np.ndarray,
    design: Design,
    rng: np.random.Generator,
) -> tuple[Any, np.ndarray]:
    """The outcome at these quantiles of its law, and a number through which it acts on others."""
    rare = 4.0 * design.rare
    if family == "binomial":
        y = 1.0 * (predictor - rare + special.logit(uniform) > 0)
    elif family == "poisson":
        y = stats.poisson.ppf(uniform, np.exp(predictor - rare))
    elif family == "ordinal":
        cuts = [-1.0, 0.3, 1.5] if not rare else [3.0, 4.0, 5.5]
        y = np.digitize(predictor + special.logit(uniform), cuts)
    elif family == "multinomial":
        chances = special.softmax(predictor[:, None] * CLASS_SLOPES - [0, 0, rare], axis=1)
        y = (uniform[:, None] > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    else:
        time = np.sqrt(-np.log(uniform) * np.exp(rare - predictor))
        follow_up = 0.5 * (1 + 2 * (env % 3)) if design.uneven_censoring else 2.0
        end = follow_up * rng.uniform(0.2, 1, len(time))
        trace = -np.log(time)
        if design.visits:
            time, end = (np.ceil(own * design.visits / 2) for own in (time, end))
        return np.column_stack([np.minimum(time, end), time <= end]), trace
    return y, np.log1p(y)


def true_set_pvalue(data: Study) -> float:
    return invariance_test(data.X[PARENTS], data.y, data.env, **data.options).pvalue


def fit_in_statsmodels(family: str, y: Any, columns: np.ndarray) -> Any:
    """The pooled fit, by Newton's method."""
    if family == "cox":
        return sm.PHReg(y[:, 0], columns, y[:, 1], ties="efron").fit()
    if family == "ordinal":
        return OrderedModel(y, columns, distr="logit").fit(method="newton", disp=False)
    model = {"binomial": sm.Logit, "poisson": sm.Poisson, "multinomial": sm.MNLogit}[family]
    return model(y, np.column_stack([np.ones(len(y)), columns])).fit(disp=False)


def likelihood_ratio_pvalue(family: str, data: Study, subset: Any = PARENTS) -> float:
    """A set by two likelihood ratio tests, with the default test's shares of alpha."""
    X, indicators = data.X[subset].to_numpy(), np.eye(data.env.max() + 1)[data.env, 1:]
    products = (X[:, :, None] * indicators[:, None]).reshape(len(X), -1)
    blocks = [X, indicators, products]
    fits = [fit_in_statsmodels(family, data.y, np.hstack(blocks[:k])) for k in (1, 2, 3)]
    gains, df = np.diff([[2 * fit.llf, fit.params.size] for fit in fits], axis=0).T
    return float((stats.chi2.sf(gains, df) / [0.75, 0.25]).min())


def outcome_size(settings: Settings) -> Jobs:
    """How often the true set is rejected at alpha = 0.05, in 1,000 runs."""

    def rejected(seed: list[int], family: str, design: Design) -> bool:
        return true_set_pvalue(study(family, seed, design)) <= 0.05

    def measure(seeds: list[list[int]], design: Design) -> Row:
        families = ["cox"] if design.visits or design.uneven_censoring else FAMILIES
        return {own: in_parallel(rejected, seeds, own, design).mean() for own in families}

    for i, (name, design) in enumerate(DESIGNS.items()):
        yield job({"design": name}, measure, settings.seeds(1000, i), design)


def outcome_power(settings: Settings) -> Jobs:
    """In 300 runs of 5 x 200 rows: how often a change of 0.4 in one environment's level or slope
    is found, by the default test / by likelihood ratio tests in statsmodels; and the share of the
    parents that `icp` certifies / the runs with a false one."""

    def found(seed: list[int], family: str, change: str) -> tuple[bool, bool]:
        data = study(family, seed, change=change)
        return true_set_pvalue(data) <= 0.05, likelihood_ratio_pvalue(family, data) <= 0.05

    def certified(seed: list[int], family: str) -> tuple[float, bool]:
        X, y, env, options = study(family, seed, p=6)
        return found_and_false(icp(X, y, env, screen=None, **options).parents, PARENTS)

    def measure(seeds: list[list[int]], family: str) -> Row:
        row = {
            change: "{:.2f} / {:.2f}".format(*in_parallel(found, seeds, family, change).mean(0))
            for change in ("level", "slope")
        }
        return row | {"parents": pair(in_parallel(certified, seeds, family))}

    for i, family in enumerate(FAMILIES):
        yield job({"family": family}, measure, settings.seeds(300, i), family)


def outcome_speed(settings: Settings) -> Jobs:
    """Seconds for 10 variables and 5 x 200 rows, on one thread, and how many times as long a loop
    over statsmodels takes: one that tests each set by likelihood ratios, and one that only fits it.
    The loops are timed on ten random sets, and scaled up to all."""
    p, rng = settings.size(10, 3), np.random.default_rng(settings.seed)
    masks = (rng.integers(1, 2**p, settings.size(10, 1))[:, None] >> np.arange(p) & 1) > 0

    def measure(family: str) -> Row:
        X, y, env, options = data = study(family, settings.seed, p=p)
        own = median_time(5, icp, X, y, env, n_jobs=1, progress=False, **options)
        sets = [X.columns[mask] for mask in masks]
        tests = timed(lambda: [likelihood_ratio_pvalue(family, data, s) for s in sets])[0]
        fits = timed(lambda: [fit_in_statsmodels(family, y, X[s].to_numpy()) for s in sets])[0]
        scale = 2**p / len(sets) / own
        return {"icp": own, "loop of tests": tests * scale, "loop of fits": fits * scale}

    for family in FAMILIES:
        yield job({"family": family}, measure, family)


def outcome_search(settings: Settings) -> Jobs:
    """At 20 variables and the default budget, in 30 runs: the share that end exactly, and that
    certify a parent. In a random graph few variables move; in a study all of them do."""
    p = settings.size(20, 4)

    def search(seed: list[int], kind: str, graph: bool) -> tuple[bool, bool]:
        if graph:
            X, y, env, *_ = sample(kind, seed, p=p, rows=600)
            options = {"family": FAMILY.get(kind, "auto")}
        else:
            X, y, env, options = study(kind, seed, p=p)
        result = icp(X, y, env, screen=None, n_jobs=1, progress=False, **options)
        return result.exact, bool(result.parents)

    def measure(seeds: list[list[int]], kind: str, graph: bool) -> Row:
        exact, certified = in_parallel(search, seeds, kind, graph).mean(axis=0)
        return {"exact": exact, "with a parent": certified}

    graphs = [(kind, True) for kind in ("logistic", "poisson", "overdispersed")]
    for i, (kind, graph) in enumerate(graphs + [(family, False) for family in FAMILIES]):
        design = "random graph, 5 x 600" if graph else "study, 5 x 200"
        yield job({"design": design, "target": kind}, measure, settings.seeds(30, i), kind, graph)
