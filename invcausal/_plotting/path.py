"""Coefficients along a path of penalties."""

from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from invcausal._plotting.style import BLUE, DASHED, FAINT, INK, MUTED
from invcausal._plotting.text import wrap

MAX_LABELS = 16


def plot_path(
    penalties: NDArray,
    sizes: NDArray,
    names: Sequence[Hashable],
    selected: Sequence[bool],
    chosen: float,
    ax: Axes | None,
) -> Figure:
    """Draw a line for each column of `sizes`, and name the most important at their right ends."""
    if ax is None:
        ax = plt.figure(figsize=(6.4, 4), layout="constrained").add_subplot()
    least = min(penalties[1:], default=1.0)
    ax.set_xscale("symlog", linthresh=least, linscale=0.5)
    ax.axhline(0, color=FAINT, lw=0.6)
    looks: dict[bool, dict[str, Any]] = {
        True: {"color": BLUE, "lw": 1.5},
        False: {"color": MUTED, "lw": 1.0, "ls": (0, DASHED)},
    }
    for column, own in zip(sizes.T, selected, strict=True):
        ax.plot(penalties, column, marker="." * (len(penalties) == 1), **looks[own])
    ax.axvline(chosen, color=INK, lw=1, ls=":")
    ax.set(xlim=(0, max(penalties[-1], least)), xlabel="penalty", ylabel="standardised coefficient")
    ax.spines[["top", "right"]].set_visible(False)

    named = np.lexsort([np.abs(sizes).max(axis=0), selected])[-MAX_LABELS:]
    named = named[np.argsort(sizes[-1, named])]
    low, high = ax.get_ylim()
    # The nearest heights, as shares of the axis, that keep a line of text apart.
    ends, stair = (sizes[-1, named] - low) / (high - low), 0.048 * np.arange(len(named))
    heights = np.clip(isotonic_regression(ends - stair).x, 0, 1 - stair[-1]) + stair
    for j, end, height in zip(named, ends, heights, strict=True):
        ax.annotate(
            wrap(names[j], 24, 1),
            (1, end),
            (1.05, height),
            "axes fraction",
            va="center",
            size=8,
            color=BLUE if selected[j] else MUTED,
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": FAINT, "lw": 0.6, "relpos": (0, 0.5)},
        )
    keys = [Line2D([], [], **looks[own]) for own in (True, False)]
    ax.legend(
        [*keys, Line2D([], [], color=INK, lw=1, ls=":")],
        ["selected", "not selected", f"penalty used: {chosen:.3g}"],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        frameon=False,
    )
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure
