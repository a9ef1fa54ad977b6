"""Results for the models that statsmodels lacks, from this package's own fit."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import Summary

from invcausal._data.absorption import without_controls
from invcausal._data.dependence import independent_sums
from invcausal._models.glm.model import GLMModel
from invcausal._models.refit.freedom import sandwich_freedom
from invcausal._models.refit.prediction import Prediction


class Slopes(LikelihoodModelResults):
    """The variables' slopes, with a sandwich covariance. One that is not identified is NaN.

    It has `params`, `bse`, `tvalues`, `pvalues`, `conf_int()`, `cov_params()`, `summary()` and
    `predict()`.
    """

    def __init__(
        self, fitted: GLMModel, labels: list[Hashable], candidates: tuple[Hashable, ...]
    ) -> None:
        data, columns = fitted.data, pd.Index(labels, tupleize_cols=False)
        if classes := data.outcome.classes:
            labels = [
                f"{label}: {own} against {classes[0]}" for own in classes[1:] for label in labels
            ]
        slopes, influences = fitted.slopes()
        dependence, rows = fitted.dependence, fitted.data.rows
        left = without_controls(data)
        # An absorbed level that spans clusters ties their residuals together.
        spanning = left.dependence if fitted.controls.groups is not None else None
        sums = independent_sums(spanning or dependence, influences)
        units = rows if dependence is None else dependence.size
        covariance = sums @ sums.T * units / (units - 1)
        super().__init__(
            None,
            pd.Series(slopes, labels),
            pd.DataFrame(covariance, labels, labels),
            use_t=dependence is not None,
        )
        self.nobs, self.cov_type = rows, "sandwich"
        self.df_resid = float(rows - len(labels))
        if dependence is not None:
            design = np.vstack([np.ones(rows), left.values[:-1]]).T
            own = range(1, len(columns) + 1)
            self.df_resid = sandwich_freedom(design, data.weights, dependence, own)
        self._classes, self._of_hazard = classes[1:], fitted.family.stratifies
        self._linear = Prediction(self._times_slopes, columns, data, candidates)
        self._title = f"{fitted.family.effect}: {fitted.data.target}"
        self._notes = [*fitted.data.notes, *fitted.family.notes(fitted.data)]

    @property
    def bse(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self.params.index)

    @property
    def pvalues(self) -> pd.Series:
        return pd.Series(super().pvalues, self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The lower and upper end of each slope's interval."""
        return pd.DataFrame(super().conf_int(alpha), self.params.index)

    def predict(self, exog: Any, which: str | None = None) -> Any:
        """For a table's rows, the variables times their slopes: the log hazard ratio, for Cox.

        For other models that is not the outcome's mean, so it must be asked for by which="linear".
        """
        if which != "linear" and not (which is None and self._of_hazard):
            raise ValueError(
                "This fit has slopes and no intercepts, so it cannot predict the outcome. Pass "
                "which='linear' for the variables' part of the linear predictor."
            )
        return self._linear(exog)

    def _times_slopes(self, design: Any) -> Any:
        slopes = self.params.to_numpy().reshape(len(self._classes) or 1, -1).T
        total = pd.DataFrame(design).astype(float) @ slopes
        return (
            total.set_axis(list(self._classes), axis=1) if self._classes else total[0].rename(None)
        )

    def summary(self, alpha: float = 0.05) -> Any:
        """A table of the slopes, which also has `as_latex` and `as_html`."""
        low, high = self.conf_int(alpha).T.to_numpy()
        columns = {"coef": self.params, "std err": self.bse, "p-value": self.pvalues}
        table = pd.DataFrame(columns | {f"[{alpha / 2:g}": low, f"{1 - alpha / 2:g}]": high})
        summary = Summary()
        summary.add_title(self._title)
        summary.add_df(table, float_format="%.4g")
        for note in self._notes:
            summary.add_text(note)
        return summary
