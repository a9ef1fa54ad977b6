"""The chosen regression, through statsmodels."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from invcausal._models.protocol import Model


def refit(model: Model, variables: list[int]) -> Any:
    """Regress the target on these variables, with the rows in the input's order."""
    data = model.data.select(variables)
    labels: list[Hashable] = ["Intercept"]
    for name, levels, width in zip(data.names, data.levels, data.widths, strict=True):
        parts = levels[1:] or (range(1, width + 1) if width > 1 else ())
        labels += [f"{name}[{part}]" for part in parts] or [name]
    values = data.values[:, np.argsort(data.source_rows)]
    design = pd.DataFrame(np.vstack([np.ones(data.rows), values[:-1]]).T, columns=labels)
    y = pd.Series(values[-1], name=str(data.target))
    return model.family.refit(y, design, robust=not model.sees_spread)
