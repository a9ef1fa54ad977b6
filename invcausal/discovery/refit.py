"""The chosen regression, through statsmodels."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from invcausal.invariance.base import Test


def refit(test: Test, variables: list[int]) -> Any:
    """Regress the target on these variables, with the rows in the input's order."""
    data = test.data.select(variables)
    labels: list[Hashable] = ["Intercept"]
    for name, levels in zip(data.names, data.levels, strict=True):
        labels += [f"{name}[{level}]" for level in levels[1:]] if levels else [name]
    values = data.values[:, np.argsort(data.source_rows)]
    design = pd.DataFrame(np.vstack([np.ones(data.rows), values[:-1]]).T, columns=labels)
    return OLS(pd.Series(values[-1], name=str(data.target)), design).fit()
