"""Fit the shift model's rules on simulated studies, and write them into the package.

    python -m benchmarks.refit

Run it after any change to the model or to its features. It takes about twenty minutes on two cores.
"""

import argparse
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from benchmarks.troubles import (
    Study,
    draw_study,
    random_design,
    random_troubles,
    screen_design,
    sites_design,
    small_design,
    subtle_design,
)
from invcausal import DataWarning
from invcausal._budget import Options
from invcausal._data.reading import read_system
from invcausal._shifts.bulk import find_bulk
from invcausal._shifts.fit import examine
from invcausal._shifts.knowledge import read_knowledge
from invcausal._shifts.rule import CHANGES, EDGES, NOTHING_HIDDEN, RULES, Features, Rule

_FOR_CHANGES = {subtle_design: 5_000, sites_design: 4_000}  # these teach only that rule
_DESIGNS = {random_design: 32_000, small_design: 16_000, screen_design: 4_000} | _FOR_CHANGES
STUDIES = sum(_DESIGNS.values())
_SEED = 77  # no table of benchmarks uses it
_THRESHOLDS = {EDGES: 24, NOTHING_HIDDEN: 10, CHANGES: 40}


class Cases(NamedTuple):
    """Proposed edges or changes."""

    features: pd.DataFrame
    real: np.ndarray
    studies: np.ndarray  # the number of each one's study

    def of(self, studies: np.ndarray) -> "Cases":
        """Those of the marked studies."""
        kept = studies[self.studies]
        return Cases(self.features[kept], self.real[kept], self.studies[kept])


def label_study(study: Study, rng: np.random.Generator) -> dict[str, tuple[Features, np.ndarray]]:
    """The features and the truth of what the model proposes. Some users know more than the data."""
    targets = study.targets if rng.random() < 0.25 else None
    tiers = np.array_split(np.argsort(study.ancestors.sum(axis=0)), rng.integers(2, 5))
    told = rng.random() < (0.1 if study.targets else 0.3)
    tiers = [tier.tolist() for tier in tiers] if told else None
    baseline = 0 if rng.random() < 0.3 and 0 not in study.targets else None
    system, options = read_system(study.table, study.env), Options(0.05, n_jobs=1, progress=False)
    knowledge = read_knowledge(system, targets, baseline, tiers, None, None)
    model, edges, changes = examine(find_bulk(system), knowledge, options, options.budget())

    # An indirect cause counts too where the fit cannot show what it passes through: if it is still
    # needed in a mechanism that bends, or if it is a known target and stays linked to the effect.
    features, (a, b) = edges.features, edges.places
    bent = (features["bend"] > np.log(0.08)) & (features["gain beside all parents"] > np.log(0.01))
    linked = (model.posterior[a, b] + model.posterior[b, a] > 0.1) | (model.odds[a, b] > 0)
    aimed = linked & (features["known target, followed"] > 0.3)
    real = study.direct[a, b] | study.ancestors[a, b] & (bent | aimed)
    judged = ~model.too_dense[a] & ~model.too_dense[b]
    cases = {name: values[judged] for name, values in features.items()}, real[judged]
    # A change is a difference, so it is real too if the model took changed environments as usual.
    changed = study.changed | (study.changed | model.changed).all(axis=1, keepdims=True)
    labelled = {CHANGES: (changes.features, changed[changes.places])}
    if study.nothing_hidden:
        labelled[NOTHING_HIDDEN] = cases
    # Unless the user says so, a table without experiments is never taken to have nothing hidden.
    if study.targets or not study.nothing_hidden:
        labelled[EDGES] = cases
    return labelled


def _simulate(number: int) -> tuple[set[str], dict[str, tuple[list[str], np.ndarray, np.ndarray]]]:
    rng = np.random.default_rng([_SEED, number])
    draw = list(_DESIGNS)[np.cumsum([*_DESIGNS.values()]).searchsorted(number, side="right")]
    design = draw(rng)
    troubles = random_troubles(design, rng)
    study = draw_study(design, troubles, rng)
    if np.bincount(study.env).min() < 2 or len(study.env) < 20:
        return troubles, {}  # a selection has left next to nothing
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        labelled = label_study(study, rng)
    if draw in _FOR_CHANGES:
        labelled = {CHANGES: labelled[CHANGES]}
    return troubles, {
        kind: (list(features), np.array([*features.values()], np.float32).T, real)
        for kind, (features, real) in labelled.items()
    }


def simulate_cases(count: int) -> tuple[dict[str, Cases], list[set[str]]]:
    """The edges and changes of so many studies, and each study's troubles."""
    seeds = np.linspace(0, STUDIES - 1, min(count, STUDIES)).round().astype(int).tolist()
    troubles, studies = zip(*Parallel(-1)(map(delayed(_simulate), seeds)), strict=True)
    cases = {}
    for kind in _THRESHOLDS:
        numbers = [number for number, study in enumerate(studies) if kind in study]
        names, values, real = zip(*(studies[number][kind] for number in numbers), strict=True)
        features = pd.DataFrame(np.vstack(values), columns=names[0])
        cases[kind] = Cases(
            features, np.concatenate(real), np.repeat(numbers, list(map(len, real)))
        )
    return cases, list(troubles)


def fit_rule(cases: Cases, thresholds: int, fits: int = 3) -> Rule:
    """By maximum likelihood from several starts, whose log odds are averaged.

    The cases of one study are alike, so those of a large one count for less.
    """
    values = cases.features.to_numpy()
    low, high = np.quantile(values, [0.001, 0.999], axis=0)
    centre, unit = values.mean(axis=0), values.std(axis=0) + 1e-6
    standard = ((values.clip(low, high) - centre) / unit).astype(np.float32)
    weights = np.bincount(cases.studies)[cases.studies] ** -0.35
    weights /= weights.mean()
    networks = Parallel(-1)(
        delayed(_fit_once)(standard, cases.real, weights, thresholds, seed) for seed in range(fits)
    )
    slopes = np.hstack([fit.coefs_[0] for fit in networks]) / unit[:, None]
    offsets = np.hstack([fit.intercepts_[0] for fit in networks]) - centre @ slopes
    log_odds = np.hstack([fit.coefs_[1][:, 0] for fit in networks])
    log_odds = np.append(log_odds, sum(fit.intercepts_[1][0] for fit in networks)) / fits
    # An average of fits is too timid, so its scale is fitted once more (Platt 1999).
    average = np.tanh(values.clip(low, high) @ slopes + offsets) @ log_odds[:-1] + log_odds[-1]
    scaling = LogisticRegression().fit(average[:, None], cases.real, weights)
    log_odds *= scaling.coef_[0]
    log_odds[-1] += scaling.intercept_[0]

    def listed(numbers: np.ndarray) -> list:
        return numbers.astype(float).round(3).tolist()

    return Rule(
        weights=dict(zip(cases.features, listed(slopes), strict=True)),
        ranges=dict(zip(cases.features, listed(np.column_stack([low, high])), strict=True)),
        offsets=listed(offsets),
        log_odds=listed(log_odds),
    )


def _fit_once(
    values: np.ndarray, real: np.ndarray, weights: np.ndarray, thresholds: int, seed: int
) -> MLPClassifier:
    """With ever smaller steps."""
    fit = MLPClassifier(thresholds, "tanh", alpha=0.02, random_state=seed, warm_start=True)
    fit.set_params(batch_size=min(1024, len(real)), tol=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for step, passes in [(1e-2, 12), (3e-3, 12), (1e-3, 6), (2e-4, 3)]:
            fit.set_params(learning_rate_init=step, max_iter=passes).fit(values, real, weights)
    return fit


def write_rules(cases: dict[str, Cases], path: Path) -> None:
    """As JSON, with a line for each feature."""
    rules = {kind: fit_rule(cases[kind], size)._asdict() for kind, size in _THRESHOLDS.items()}
    text = json.dumps(rules, indent=1)
    path.write_text(re.sub(r"\[[^]]*]", lambda row: json.dumps(json.loads(row[0])), text) + "\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.refit", description=__doc__)
    parser.add_argument("--studies", type=int, default=STUDIES, help="how many to simulate")
    parser.add_argument("--output", type=Path, default=RULES, help="where to write the rules")
    args = parser.parse_args(arguments)
    write_rules(simulate_cases(args.studies)[0], args.output)


if __name__ == "__main__":
    main()
