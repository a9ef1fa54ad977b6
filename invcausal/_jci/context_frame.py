"""Context variables as a frame, for the user to see and to edit."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from invcausal._data.arguments import environment_table, read_environments
from invcausal._data.baseline import default_baseline
from invcausal._data.messages import listing
from invcausal._data.problem import environment_position
from invcausal._jci.contexts import design_contexts, indicator_contexts, is_design, prefix_of


def context_variables(
    env: Any,
    *,
    baseline: Hashable | None = None,
    design: Mapping[Hashable, Mapping[Hashable, Any]] | pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Encode environments as context variables, which `jci` and `lcd` take as their `env`.

    Parameters
    ----------
    env : series, array, list or data frame
        Each row's label. A frame is taken to hold contexts already, and is only checked.
    baseline : label, optional
        The environment that gets no indicator. By default the largest, and of several the first
        label: `jci`'s rule, with no variables to go by.
    design : mapping or pandas.DataFrame, optional
        The contexts' values in each environment, in place of indicators: a frame indexed by
        label, or ``{label: {context: value}}``, where a context left out is 0.

    Returns
    -------
    pandas.DataFrame
        A row for each row of `env`, and a column for each context.

    Raises
    ------
    ValueError
        If a context is constant or determined by the others. The message names them.

    See Also
    --------
    jci, lcd : Take the frame as their `env`.

    References
    ----------
    Mooij, Magliacane and Claassen (2020). Joint causal inference from multiple contexts.

    Examples
    --------
    >>> env = ["rest", "rest", "low", "high", "high", "both"]
    >>> list(context_variables(env, baseline="rest"))
    ['env=both', 'env=high', 'env=low']
    >>> doses = {"rest": {}, "low": {"dose": 1}, "high": {"dose": 5}, "both": {"dose": 5, "uv": 1}}
    >>> context_variables(env, design=doses).tail(2)
       dose  uv
    4     5   0
    5     5   1
    """
    table = environment_table(env)
    labels, codes = read_environments(table)
    if design is not None:
        if baseline is not None:
            raise ValueError("Give a design or a baseline, not both.")
        frame = _rows_of(design, labels).iloc[codes]
        frame.index = (
            pd.RangeIndex(table.rows) if table.pandas_index is None else table.pandas_index
        )
        return context_variables(frame)
    if is_design(table):
        contexts = design_contexts(table, labels, baseline)
    else:
        base = (
            default_baseline(np.bincount(codes))
            if baseline is None
            else environment_position(labels, baseline, "baseline")
        )
        contexts = indicator_contexts(prefix_of(table), labels, base)
    columns = {
        name: pd.Series(levels).array.take(values[codes])
        for name, levels, values in zip(
            contexts.names, contexts.levels, contexts.codes.T, strict=True
        )
    }
    return pd.DataFrame(columns, index=table.pandas_index, copy=False)


def _rows_of(design: Any, labels: tuple[Hashable, ...]) -> pd.DataFrame:
    """The design's row for each label."""
    rows = design.to_dict("index") if isinstance(design, pd.DataFrame) else design
    if not isinstance(rows, Mapping) or not all(isinstance(r, Mapping) for r in rows.values()):
        raise TypeError(
            "design must be a pandas frame indexed by label, or a mapping such as "
            "{'control': {}, 'treated': {'dose': 5}}."
        )
    if missing := [label for label in labels if label not in rows]:
        raise ValueError(f"design lacks the labels {listing(missing)}; it has {listing(rows)}.")
    absent = {name: 0 for row in rows.values() for name in row}
    return pd.DataFrame([absent | dict(rows[label]) for label in labels])
