"""The picture of a benchmark."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from invcausal._plotting.style import GUIDE, INK, SERIES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = {
    "false_parent_rate": "runs with a false parent",
    "recall": "share of parents found",
    "seconds": "median seconds",
}


def plot_benchmark(table: pd.DataFrame, *, alpha: float | None = 0.05) -> "Figure":
    """Draw the table that `benchmark` returns: a row for each scenario, a mark for each method.

    Parameters
    ----------
    table : pandas.DataFrame
    alpha : float, optional
        The rate of false parents to mark with a line.

    Returns
    -------
    matplotlib.figure.Figure

    See Also
    --------
    benchmark : Makes the table.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from invcausal.simulate import Scenario, benchmark
    >>> methods = {"all": lambda X, y, env: X.columns}
    >>> figure = plot_benchmark(benchmark(methods, Scenario(p=4), runs=5, progress=False))
    >>> plt.close(figure)
    """
    import matplotlib.pyplot as plt

    from invcausal._plotting.text import wrap

    if missing := [
        c for c in ("scenario", "method", "low", "high", "failed", *_PANELS) if c not in table
    ]:
        raise ValueError(f"The table lacks the columns {missing}. Pass what benchmark returns.")
    (row, scenarios), (_, methods) = (pd.factorize(table[c]) for c in ("scenario", "method"))
    height = 1.2 + len(scenarios) * max(0.36, 0.11 * len(methods) + 0.08)
    figure, axes = plt.subplots(1, 3, figsize=(10, height), sharey=True, layout="constrained")
    keys, offsets = [], (np.arange(len(methods)) + 0.5) / len(methods) * 0.8 - 0.4
    for method, offset, (color, marker) in zip(methods, offsets, cycle(SERIES)):
        own, y = table[table["method"] == method], row[table["method"] == method] + offset
        axes[0].hlines(y, own["low"], own["high"].where(own["recall"].notna()), color=color, lw=1)
        for ax, column in zip(axes, _PANELS, strict=True):
            lines = ax.plot(own[column], y, marker, color=color, ms=4.5, clip_on=False)
        failed = own["failed"].sum()
        keys.append((lines[0], wrap(method, 40, 1) + f" ({failed:,} failed)" * bool(failed)))
    for ax, title in zip(axes, _PANELS.values(), strict=True):
        for band in range(0, len(scenarios), 2):
            ax.axhspan(band - 0.5, band + 0.5, color=GUIDE, alpha=0.6, lw=0, zorder=0)
        ax.set_xlabel(title)
        ax.tick_params(left=False)
        ax.spines[["top", "right"]].set_visible(False)
    if alpha is not None:
        keys.append((axes[0].axvline(alpha, color=INK, lw=0.8, ls=":"), f"alpha = {alpha:g}"))
    axes[0].set_yticks(range(len(scenarios)), [wrap(s, 28, 2) for s in scenarios], parse_math=False)
    axes[0].set(xlim=(0, None), ylim=(len(scenarios) - 0.5, -0.5))
    axes[1].set_xlim(0, 1)
    if (table["seconds"] > 0).any():
        axes[2].set(xscale="log", xlim=(table["seconds"].min() / 4, table["seconds"].max() * 4))
        axes[2].tick_params(which="minor", labelbottom=False)  # within a decade they would overlap
    legend = figure.legend(
        *zip(*keys, strict=True), loc="outside upper center", ncols=min(len(keys), 5), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
