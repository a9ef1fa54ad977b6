"""Regressing the outcome on some variables, with the controls, weights and dependence."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from invcausal._data.absorption import without_controls
from invcausal._data.problem import Problem
from invcausal._models.factors import absorbed_factor, fit_controls
from invcausal._models.glm.invariance import ScoreModel
from invcausal._models.protocol import Model
from invcausal._models.refit.native import FITS, Regression
from invcausal._models.refit.slopes import Slopes


def refit(model: Model, variables: list[int]) -> Any:
    """By statsmodels where it has the model, with the rows in the input's order."""
    data, family = model.given.select(variables), model.family
    if family.additive and absorbed_factor(data, family.stratifies) is not None:
        data = without_controls(data)
    controls = fit_controls(data, absorbed_factor(data, family.stratifies))
    labels = _column_labels(data)
    order = np.argsort(data.source_rows)
    columns = np.vstack([np.ones(data.rows), data.values[:-1], controls.columns]).T
    regression = Regression(
        outcome=data.outcome,
        y=family.as_given(data)[order],
        design=pd.DataFrame(columns[order], columns=["Intercept", *labels, *controls.labels]),
        weights=None if data.weights is None else data.weights[order],
        dependence=data.dependence and data.dependence.take(order),
        groups=None if controls.groups is None else controls.groups[order],
        absorbed=0 if data.absorbed is None else round(data.absorbed.sum()),
        robust=not model.sees_spread,
    )
    if (results := FITS[family.name](regression)) is not None:
        return results
    if not labels:
        raise ValueError(
            f"This {family.name} model has only slopes to show, and there is no variable to refit "
            "on. Name some, as in refit(result.likely_parents)."
        )
    if classes := data.outcome.classes:
        labels = [f"{label}: {own} against {classes[0]}" for own in classes[1:] for label in labels]
    return Slopes(ScoreModel(data, family), labels)


def _column_labels(data: Problem) -> list[Hashable]:
    labels: list[Hashable] = []
    for name, levels, width in zip(data.names, data.levels, data.widths, strict=True):
        parts = levels[1:] or (range(1, width + 1) if width > 1 else ())
        labels += [f"{name}[{part}]" for part in parts] or [name]
    return labels
