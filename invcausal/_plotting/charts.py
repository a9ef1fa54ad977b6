"""The pictures that are no graphs."""

from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from invcausal._plotting.sketch import new_figure
from invcausal._plotting.style import BLUE, DASHED, FAINT, INK, MUTED, VERMILION, shortened, wrap

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False, "color": INK}

# --------------------------------------------------------------------------------------------------
# Coefficients along a path of penalties.
# --------------------------------------------------------------------------------------------------

MAX_LABELS = 16


def plot_path(
    penalties: NDArray,
    sizes: NDArray,
    names: Sequence[Hashable],
    selected: Sequence[bool],
    chosen: float,
    title: str,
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
    for column, is_selected in zip(sizes.T, selected, strict=True):
        ax.plot(penalties, column, marker="." * (len(penalties) == 1), **looks[is_selected])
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
    keys = [Line2D([], [], **looks[is_selected]) for is_selected in (True, False)]
    ax.legend(
        [*keys, Line2D([], [], color=INK, lw=1, ls=":")],
        ["selected", "not selected", f"penalty used: {chosen:.3g}"],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        frameon=False,
    )
    ax.set_title(shortened(title, 56), fontsize=10, weight="bold", pad=32, **_PLAIN)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure


# --------------------------------------------------------------------------------------------------
# Residuals by environment.
# --------------------------------------------------------------------------------------------------

MAX_ROWS = 25
MAX_POINTS = 1500
MAX_BINS, ROWS_A_BIN = 8, 25


def plot_residuals(
    residuals: NDArray,
    edges: NDArray,
    environments: Sequence[Hashable],
    *,
    title: str,
    subtitle: str,
    flagged: Sequence[bool],
    worst: int | None,
    against: tuple[Hashable, NDArray] | None,
) -> Figure:
    """One row for each environment, whose residuals are `residuals[edges[e]:edges[e + 1]]`.

    With `against`, a name and its values, a second panel sets `worst` beside the rest.
    """
    parts = np.split(residuals, edges[1:-1])
    # Of too many, the worst and an even sample of the others.
    sample = np.linspace(0, len(parts) - 1, MAX_ROWS).astype(int).tolist()
    chosen = [worst, *sample] if worst is not None else sample
    shown = sorted(list(dict.fromkeys(chosen))[:MAX_ROWS])
    labels = [wrap(environments[e], 32, 1) for e in shown]
    width = 380 + 5.5 * max(map(len, labels))
    figure = new_figure(width + 300 * (against is not None), max(130 + 17 * len(shown), 230))
    figure.set_layout_engine("constrained")
    ax, *rest = figure.subplots(1, 1 + (against is not None), squeeze=False)[0]

    ax.axvline(0, color=FAINT, lw=0.8)
    handles = {}
    for y, e in enumerate(shown):
        low, lower, upper, high = np.quantile(parts[e], [0.05, 0.25, 0.75, 0.95])
        color, marker = (VERMILION, "D") if flagged[e] else (BLUE, "o")
        ax.plot([low, high], [y, y], color=color, lw=1)
        ax.plot([lower, upper], [y, y], color=color, lw=4, solid_capstyle="butt")
        meaning = "differs from the rest" if flagged[e] else "no significant difference"
        (handles[meaning],) = ax.plot(parts[e].mean(), y, marker, color=color, mfc="white", ms=6)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.set_yticks(range(len(shown)), labels, fontsize=8.5, **_PLAIN)
    ax.set_xlabel("Standardised residual: mean, quartiles, 5% and 95%", fontsize=9)
    of = f" ({len(shown)} of {len(parts):,})" if len(shown) < len(parts) else ""
    ax.set_ylabel(f"Environment{of}", fontsize=9)
    if against is not None and worst is not None:
        inside = np.repeat(np.arange(len(parts)) == worst, np.diff(edges))
        _scatter(rest[0], residuals, inside, wrap(environments[worst], 32, 1), *against)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8.5)
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=2, fontsize=8.5, frameon=False
    )
    figure.suptitle(shortened(title, 56), fontsize=10, weight="bold", **_PLAIN)
    ax.set_title(wrap(f"Residuals of {subtitle}", 60, 2), fontsize=8.5, **_PLAIN)
    return figure


def _scatter(
    ax: Axes, residuals: NDArray, inside: NDArray, label: str, name: Hashable, values: NDArray
) -> None:
    for rows, color, marker, text in [
        (~inside, FAINT, "o", "the rest"),
        (inside, VERMILION, "D", f"environment {label}"),
    ]:
        step = 1 + rows.sum() // MAX_POINTS
        ax.scatter(
            values[rows][::step], residuals[rows][::step], 5, color, marker=marker, lw=0, label=text
        )
        # The points of a discrete target lie on a few curves, and only their means show a slope.
        order = np.argsort(values[rows], kind="stable")
        bins = np.array_split(order, np.clip(len(order) // ROWS_A_BIN, 1, MAX_BINS))
        means = np.array(
            [(values[rows][part].mean(), residuals[rows][part].mean()) for part in bins]
        )
        ax.plot(*means.T, color=MUTED if color == FAINT else color, marker=marker, mfc="white")
    ax.axhline(0, color=INK, lw=0.8)
    ax.set_xlabel(wrap(name, 40, 2), fontsize=9, **_PLAIN)
    ax.set_ylabel("Residual, and local means", fontsize=9)
    legend = ax.legend(
        fontsize=8.5,
        markerscale=2,
        frameon=False,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
    )
    for entry in legend.get_texts():
        entry.set(**_PLAIN)
