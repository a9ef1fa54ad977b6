"""What a refit returns beyond statsmodels.

That is predictions from a table, degrees of freedom for a sandwich over few groups, and slopes for
the models that statsmodels lacks.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array, hstack
from scipy.sparse.linalg import lsqr
from scipy.special import stdtridf, stdtrit
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.iolib.summary2 import Summary

from invcausal._data.absorption import without_controls
from invcausal._data.arguments import with_index_levels
from invcausal._data.arrays import Floats, Ints
from invcausal._data.columns import Column, encode
from invcausal._data.controls import Controls
from invcausal._data.dependence import Dependence, independent_sums
from invcausal._data.encoding import Encoding
from invcausal._data.gram import RANK_TOLERANCE
from invcausal._data.messages import count, listing, warn
from invcausal._data.problem import Problem
from invcausal._data.tables import Table, naming_missing, read_table, require_aligned
from invcausal._models.glm.model import GLMModel

# --------------------------------------------------------------------------------------------------
# Predictions of a refit, from a table like the one that was passed.
# --------------------------------------------------------------------------------------------------


class Prediction:
    """Stands in for a method of statsmodels' results, which takes only the design as `exog`."""

    def __init__(
        self,
        method: Callable[..., Any],
        labels: pd.Index,
        data: Problem,
        candidates: tuple[Hashable, ...],
        absorbed: "AbsorbedEffects | None" = None,
    ) -> None:
        """`labels` are the design's columns, and `candidates` all those of X."""
        self._method, self._labels, self._candidates = method, labels, candidates
        self._controls, self._absorbed, self._bases = data.controls, absorbed, data.bases
        self._variables = [
            (data.names[j], data.levels[j], design_labels(data, j)) for j in range(len(data.names))
        ]

    def __call__(self, exog: Any = None, *more: Any, controls: Any = None, **options: Any) -> Any:
        """`exog` is a table with the variables and the controls, or else the design itself.

        Controls that were passed apart from X may be passed as `controls`.
        """
        if exog is None and self._absorbed is not None:
            return self._absorbed.fitted
        if exog is None or self._is_design(exog):
            return self._method(exog, *more, **options)
        design, given = self._design(exog, controls)
        predicted = self._method(design, *more, **options)
        return predicted if self._absorbed is None else predicted + self._absorbed.of(given)

    def _is_design(self, exog: Any) -> bool:
        """Whether it has the design's width, and its intercept or else not the width of X."""
        if isinstance(exog, pd.DataFrame):
            named = set(exog.columns[:1]) <= {"Intercept", "const"}
            return exog.columns.equals(self._labels) or (
                named and exog.shape[1] == len(self._labels)
            )
        if not isinstance(exog, np.ndarray | list | tuple) or np.asarray(exog).dtype.names:
            return False
        rows = np.atleast_2d(np.asarray(exog, object))
        if rows.shape[1] != len(self._labels):
            return False
        if "Intercept" in self._labels and (rows[:, 0] == 1).all():
            return True
        return np.ndim(exog) == 2 and rows.shape[1] != len(self._candidates)

    def _design(self, exog: Any, controls: Any) -> tuple[pd.DataFrame, Table | None]:
        """The design for these rows; and their controls, if the prediction needs any."""
        table = read_table(exog, "exog")
        if not table.named:
            if len(table.columns) != len(self._candidates):
                raise ValueError(
                    f"exog has {count(len(table.columns), 'column')} and no names, but X had "
                    f"{len(self._candidates)}. Pass the same columns, or a table that names them."
                )
            pairs = zip(table.columns, self._candidates, strict=True)
            table = table._replace(columns=[column._replace(name=name) for column, name in pairs])
        columns: dict[Hashable, Floats] = {"Intercept": np.ones(table.rows)}
        for name, levels, labels in self._variables:
            values = _columns(_pick(table, [name]), levels)
            values = self._bases[name](values[0]) if name in self._bases else values
            columns |= dict(zip(labels, values, strict=True))

        given, known = None, self._controls
        if known is not None and (self._absorbed or set(self._labels) - set(columns)):
            given = _read_controls(known, table, controls)
            all_levels = ((),) * len(known.numeric) + known.levels
            for name, levels in zip(known.names, all_levels, strict=True):
                if (labels := _labels(name, levels))[0] in self._labels:
                    columns |= dict(
                        zip(labels, _columns(_pick(given, [name]), levels), strict=True)
                    )
        return pd.DataFrame(columns, index=table.pandas_index)[self._labels], given


class HazardPrediction(Prediction):
    """For Cox's model, whose method takes the times first."""

    def __call__(  # type: ignore[override]
        self, endog: Any = None, exog: Any = None, *more: Any, controls: Any = None, **options: Any
    ) -> Any:
        """A table on its own is taken as `exog`."""
        if exog is None and (isinstance(endog, Mapping) or len(np.shape(endog)) == 2):
            endog, exog = None, endog
        if exog is not None and not self._is_design(exog):
            exog = self._design(exog, controls)[0]
        return self._method(endog, exog, *more, **options)


class AbsorbedEffects:
    """What the controls add to a linear prediction, where they were partialled out of the fit."""

    def __init__(self, data: Problem, params: Floats, fitted: pd.Series) -> None:
        assert data.controls is not None
        self.fitted, self._controls, self._weights = fitted, data.controls, data.weights
        self._left = data.y - params[0] - params[1:] @ data.values[:-1]

    @cached_property
    def _effects(self) -> Floats:
        """Least squares of what the variables leave, on a column for each level."""
        design = self._design(self._controls.numeric, self._controls.codes)
        roots = np.ones(len(self._left)) if self._weights is None else np.sqrt(self._weights)
        design = diags_array(roots) @ design
        scale = 1 / np.maximum(np.sqrt(design.power(2).sum(axis=0)), 1e-150)
        solved = lsqr(design @ diags_array(scale), roots * self._left, atol=1e-13, btol=1e-13)
        return solved[0] * scale

    def _design(self, numeric: Floats, codes: Ints) -> csr_array:
        centred = numeric.T - self._controls.numeric.mean(axis=1)
        rows = np.arange(len(centred))
        blocks = [
            csr_array((np.ones(len(rows)), (rows, factor)), (len(rows), len(levels)))
            for factor, levels in zip(codes, self._controls.levels, strict=True)
        ]
        return hstack([csr_array(centred), *blocks], format="csr")

    def of(self, given: Table | None) -> Floats:
        """For new rows' controls. A level that the fit did not have gives NaN."""
        assert given is not None
        known, split = self._controls, len(self._controls.numeric)
        numeric = [_columns(_pick(given, [name]), ()) for name in known.names[:split]]
        with naming_missing({"controls": given}):
            codes = np.array([*map(_codes, given.columns[split:], known.levels)])
        if (unseen := (codes < 0).any(axis=0)).any():
            warn(
                f"{count(int(unseen.sum()), 'row')} of exog cannot be predicted: the fit has no "
                f"effect for that level of {listing(known.names[split:])}."
            )
        design = self._design(np.reshape(numeric, (split, given.rows)), np.maximum(codes, 0))
        return np.where(unseen, np.nan, design @ self._effects)


def design_labels(data: Problem, variable: int) -> list[Hashable]:
    """A numeric variable's name; or one such as 'soil[loam]' for each indicator or spline."""
    width = int(data.widths[variable])
    splines = tuple(range(width + 1)) if width > 1 else ()
    return _labels(data.names[variable], data.levels[variable] or splines)


def _labels(name: Hashable, levels: tuple[Hashable, ...]) -> list[Hashable]:
    return [f"{name}[{level}]" for level in levels[1:]] or [name]


def _columns(table: Table, levels: tuple[Hashable, ...]) -> Floats:
    """The numbers in a table of one column, or its indicators, as (columns, rows)."""
    encoding = Encoding(tuple(table.names), (levels,))
    return encoding.combine(table, np.eye(encoding.widths[0])).T


def _read_controls(known: Controls, table: Table, controls: Any) -> Table:
    if controls is None and not known.named:
        raise ValueError("The fit had controls with no names. Pass the new rows' as controls=.")
    if controls is None:
        return _pick(table, known.names)
    given = read_table(controls, "controls")
    require_aligned({"exog": table, "controls": given})
    if len(known.names) == len(given.columns) == 1:
        return given._replace(columns=[given.columns[0]._replace(name=known.names[0])])
    return _pick(given, known.names)


def _pick(table: Table, names: Sequence[Hashable]) -> Table:
    by_name = {column.name: column for column in with_index_levels(table, names).columns}
    if lacking := [name for name in names if name not in by_name]:
        raise ValueError(f"The fit needs {listing(lacking)}, which the new rows do not have.")
    return table._replace(columns=[by_name[name] for name in names])


def _codes(column: Column, levels: tuple[Hashable, ...]) -> np.ndarray:
    labels, position = encode(column, "controls"), {level: k for k, level in enumerate(levels)}
    return np.array([position.get(level, -1) for level in labels.levels], np.int64)[labels.codes]


# --------------------------------------------------------------------------------------------------
# The degrees of freedom with which a sandwich over few groups still covers.
#
# Such a variance is too small, since the fit takes up part of each group's effect. And it is noisy,
# the more so if a few groups decide the slope. Both follow from the design and a working model of
# the noise (Bell and McCaffrey 2002; Imbens and Kolesár 2016): here, each group has an effect as
# large as a row's own noise.
# --------------------------------------------------------------------------------------------------


def sandwich_freedom(
    design: Floats, weights: Floats | None, dependence: Dependence, slopes: Iterable[int]
) -> float:
    """For Student's t, so that the 95% interval of each of these columns' slopes is wide enough.

    `design` is (rows, columns), with the intercept first. The sandwich is taken to have the usual
    factor G / (G - 1) for G clusters, and none for a series.
    """
    roots = np.ones(len(design)) if weights is None else np.sqrt(weights)
    design = np.column_stack([design[:, 0], design[:, 1:] - design[:, 1:].mean(axis=0)])
    design = design * roots[:, None] / np.maximum(np.abs(design).max(axis=0), 1e-300)
    basis, spreads, axes = np.linalg.svd(design, full_matrices=False)
    kept = spreads**2 > RANK_TOLERANCE * spreads[0] ** 2
    basis, contrasts = basis[:, kept], axes[kept] / spreads[kept, None]

    groups = dependence.stretches
    members = csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    totals = members @ (basis * roots[:, None])
    applied = 1.0 if dependence.lags else dependence.size / (dependence.size - 1)
    reach = stdtrit(dependence.freedom, 0.975)
    for column in slopes:
        share, freedom = _law_of_sandwich(members, basis, totals, contrasts[:, column])
        if share > RANK_TOLERANCE:
            reach = max(reach, stdtrit(freedom, 0.975) / np.sqrt(share * applied))
    return float(stdtridf(0.975, reach))


def _law_of_sandwich(
    members: csr_array, basis: Floats, totals: Floats, contrast: Floats
) -> tuple[float, float]:
    """Its mean, as a share of the true variance; and Satterthwaite's degrees of freedom.

    The groups' sums of the slope's weights times the residuals have the covariance D + L C L',
    where the diagonal D is what they would have with the true noise. The sandwich is their sum of
    squares, whose mean is that matrix's trace, and whose variance is twice its squared norm.
    """
    weights, sums = basis @ contrast, totals @ contrast
    diagonal = members @ weights**2 + sums**2
    left = np.hstack([members @ (basis * weights[:, None]), sums[:, None] * totals])
    one = np.eye(len(contrast))
    core = np.block([[totals.T @ totals - one, -one], [-one, 0 * one]])
    weighted = left @ core
    fitted, product = np.sum(weighted * left, axis=1), weighted.T @ left
    trace = diagonal.sum() + fitted.sum()
    norm = diagonal @ (diagonal + 2 * fitted) + np.sum(product * product.T)
    return trace / max(diagonal.sum(), 1e-300), max(trace**2 / max(norm, 1e-300), 1.0)


# --------------------------------------------------------------------------------------------------
# Results for the models that statsmodels lacks, from this package's own fit.
# --------------------------------------------------------------------------------------------------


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
                f"{label}: {level} against {classes[0]}"
                for level in classes[1:]
                for label in labels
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
            positions = range(1, len(columns) + 1)
            self.df_resid = sandwich_freedom(design, data.weights, dependence, positions)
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
