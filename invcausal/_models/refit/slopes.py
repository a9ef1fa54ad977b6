"""Results for the models that statsmodels lacks, from this package's own fit."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import Summary

from invcausal._data.dependence import independent_sums
from invcausal._models.glm.model import GLMModel


class Slopes(LikelihoodModelResults):
    """The variables' slopes, with a sandwich covariance. One that is not identified is NaN.

    It has `params`, `bse`, `tvalues`, `pvalues`, `conf_int()`, `cov_params()` and `summary()`.
    """

    def __init__(self, fitted: GLMModel, labels: list[Hashable]) -> None:
        slopes, influences = fitted.slopes()
        dependence, rows = fitted.dependence, fitted.data.rows
        sums = independent_sums(dependence, influences)
        units = rows if dependence is None else dependence.size
        covariance = sums @ sums.T * units / (units - 1)
        super().__init__(
            None,
            pd.Series(slopes, labels),
            pd.DataFrame(covariance, labels, labels),
            use_t=dependence is not None,
        )
        self.nobs, self.cov_type = rows, "sandwich"
        self.df_resid = rows - len(labels) if dependence is None else dependence.freedom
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
