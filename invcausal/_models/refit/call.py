"""Regressing the outcome on some variables, with the controls, weights and dependence."""

from typing import Any

import numpy as np
import pandas as pd

from invcausal._data.absorption import without_controls
from invcausal._data.problem import Problem
from invcausal._models.factors import absorbed_factor, fit_controls
from invcausal._models.glm.invariance import ScoreModel
from invcausal._models.protocol import Model
from invcausal._models.refit.native import FITS, RefitProblem
from invcausal._models.refit.results import (
    AbsorbedEffects,
    HazardPrediction,
    Prediction,
    Slopes,
    design_labels,
    sandwich_freedom,
)


def refit(model: Model, variables: list[int]) -> Any:
    """By statsmodels where it has the model, with the input's rows in their order and labels."""
    given, family = model.given.select(variables), model.family
    partialled = family.additive and absorbed_factor(given, family.stratifies) is not None
    data = without_controls(given) if partialled else given
    controls = fit_controls(data, absorbed_factor(data, family.stratifies))
    labels = [label for j in range(len(data.names)) for label in design_labels(data, j)]
    order = np.argsort(data.source_rows)
    columns = np.vstack([np.ones(data.rows), data.values[:-1], controls.columns]).T
    regression = RefitProblem(
        outcome=data.outcome,
        y=family.as_given(data)[order],
        design=pd.DataFrame(columns[order], _index(data), ["Intercept", *labels, *controls.labels]),
        weights=None if data.weights is None else data.weights[order],
        dependence=data.dependence and data.dependence.take(order),
        groups=None if controls.groups is None else controls.groups[order],
        absorbed=0 if data.absorbed is None else round(data.absorbed.sum()),
        robust=not model.sees_spread,
    )
    if (results := FITS[family.name](regression)) is None:
        if not labels:
            raise ValueError(
                f"This {family.name} model has only slopes to show, and there is no variable to "
                "refit on. Name some, as in refit(result.likely_parents)."
            )
        return Slopes(ScoreModel(data, family), labels, model.given.names)

    # The wrapper only labels the figures of the results within it.
    inner, fitted_labels = getattr(results, "_results", results), results.model.exog_names
    if (dependence := regression.dependence) is not None:
        inner.cov_params_default = inner.cov_params_default / (1 - dependence.absorbed)
        slopes = range(1, len(labels) + 1) or [0]
        design = regression.design.to_numpy()
        inner.df_resid_inference = sandwich_freedom(design, regression.weights, dependence, slopes)
        inner.use_t = True

    absorbed = None
    if partialled:
        results.fittedvalues = given.y[order] - results.resid  # with the effects of the controls
        absorbed = AbsorbedEffects(given, np.asarray(results.params), results.fittedvalues)
    names = regression.design.columns[int("Intercept" not in fitted_labels) :]
    kind = HazardPrediction if family.stratifies else Prediction
    results.predict = kind(results.predict, names, given, model.given.names, absorbed)
    if family.name in ("gaussian", "binomial", "poisson") and not partialled:
        results.get_prediction = kind(results.get_prediction, names, given, model.given.names)
    return results


def _index(data: Problem) -> pd.Index:
    """The labels of the rows that are used: those of a pandas input, or else their positions."""
    rows = np.sort(data.source_rows)
    return pd.Index(rows) if data.index is None else data.index[rows]
