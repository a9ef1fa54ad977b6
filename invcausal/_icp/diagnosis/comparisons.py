"""How each environment differs from the rest, for one set: in level, slope or spread."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.problem import Problem
from invcausal._linalg.tails import CHI_SQUARED, log_tails
from invcausal._models.protocol import Model

# A changed slope moves the level too, by far more where the variable's mean is shifted. So a slope
# is the finding unless the level's log p-value is this many times its own.
_LEVEL_OVER_SLOPE = 10
_MOST_POOLED = 12


class Discrepancies(NamedTuple):
    """One entry for each environment. An effect that cannot be estimated there is NaN."""

    level: Floats  # in standard deviations of the noise, or on the scale of the link
    variable: Ints  # whose slope differs most; -1 if there is none
    slope: Floats  # its difference in the data's units; NaN for a variable of several columns
    spread: Floats  # the ratio of standard deviations
    log_pvalues: Floats  # (3, environments): of level, slope and spread, each against the rest
    kind: np.ndarray  # "level", "slope" or "spread"; "" if nothing is significant
    strength: Floats  # the log p-value of the strongest difference that the test looks at
    remainder: Floats  # the log p-value of what `kind` leaves unexplained
    by_variable: Floats  # (2, the set's variables, environments): `slope` and its log p-value
    variance: float  # of the noise, pooled
    subject: str  # what was compared: the target, or one of its classes

    def with_entry(self, other: "Discrepancies", environment: int) -> "Discrepancies":
        """These, which lack one environment, with `other`'s entry for it put in."""
        merged = (
            np.concatenate(
                [partial[..., :environment], full[..., [environment]], partial[..., environment:]],
                -1,
            )
            for partial, full in zip(
                map(np.asarray, self[:-2]), map(np.asarray, other[:-2]), strict=True
            )
        )
        return Discrepancies._make([*merged, other.variance, other.subject])


class _Scores(NamedTuple):
    """Each environment's scores for the intercept and the slopes, with their covariance."""

    information: Floats  # (environments, coefficients, coefficients)
    scores: Floats  # (environments, coefficients)
    spreads: Floats  # of the scores before any adjustment: the scale on which ranks are judged


class _Variances(NamedTuple):
    """The residual variance about each environment's separate fit, and that of all the others."""

    rss: Floats
    df: Ints
    df_rest: Ints
    inside: Floats
    rest: Floats


class _Test(NamedTuple):
    """A score test in each environment. Its statistic is not yet divided by the dispersion."""

    statistic: Floats
    df: np.ndarray
    log_p: Floats


class _Slopes(NamedTuple):
    """For each environment, the slope that differs most. The fields are as in `Discrepancies`."""

    variable: Ints
    slope: Floats
    test: _Test  # its p-value allows for the choice among the variables
    by_variable: Floats


def compare_environments(model: Model, variables: Sequence[int], alpha: float) -> Discrepancies:
    """Score tests of each environment's departure from the pooled fit, which the rest decide."""
    data, additive = without_controls(model.data), model.family.additive
    plain, variance = model.residuals(variables)
    residuals, variance = plain * _relative_weights(data), variance * _relative_weights(data)
    columns = data.columns(variables)
    design = np.vstack([np.ones(data.rows), model.moments.standardise(data, columns)])
    separate = _scores_by_environment(data, design, residuals, variance)
    noise = _residual_variances(data, model.moments.rows, separate, residuals**2 / variance)
    # The larger of the two variances, so that a change of spread is not taken for anything else.
    unit = model.family.dispersion or np.maximum(noise.inside * (noise.df >= 5), noise.rest)
    inflation = _design_effects(data, design, residuals, variance)

    departures = _given_pooled_fit(separate)
    whole, whole_df = _score_statistic(*departures)
    whole = whole / inflation.max()
    level, of_level, given_level = _compare_levels(departures, inflation[0], unit)
    slopes = _compare_slopes(model, data, variables, given_level, inflation, unit)
    spread, log_spread = np.full(len(level), np.nan), np.zeros(len(level))
    if additive:
        level = level / np.sqrt(noise.rest)
        spread, log_spread = _compare_spreads(noise, _kurtosis(model, plain), inflation[0])
    log_pvalues = np.array([of_level.log_p, slopes.test.log_p, log_spread])

    log_spread = log_spread * model.sees_spread
    kind, strength, is_slope, is_spread = _classify(
        of_level.log_p, slopes.test.log_p, log_spread, alpha
    )
    left = whole - ~is_spread * of_level.statistic - is_slope * slopes.test.statistic
    left_df = whole_df - ~is_spread * of_level.df - is_slope * slopes.test.df
    remainder = np.minimum(log_tails(left / unit, left_df, CHI_SQUARED), log_spread * ~is_spread)
    pooled = noise.rss.sum() / max(noise.df.sum(), 1) if additive else np.mean(residuals**2)
    return Discrepancies(
        level,
        slopes.variable,
        slopes.slope,
        spread,
        log_pvalues,
        kind,
        strength,
        remainder,
        slopes.by_variable,
        float(pooled),
        model.family.subject(data, plain),
    )


def _scores_by_environment(
    data: Problem, design: Floats, residuals: Floats, variance: Floats
) -> _Scores:
    """At the pooled fit, as if its coefficients were known."""
    parts = [slice(a, b) for a, b in zip(data.edges, data.edges[1:], strict=False)]
    information = np.array([design[:, rows] * variance[rows] @ design[:, rows].T for rows in parts])
    scores = np.add.reduceat(design * residuals, data.edges[:-1], axis=1).T
    return _Scores(information, scores, np.sqrt(np.einsum("eii->ei", information)) + 1e-100)


def _residual_variances(
    data: Problem, rows: Ints, separate: _Scores, squares: Floats
) -> _Variances:
    """From the squared Pearson residuals, less what a separate fit would explain of them."""
    fitted, ranks = _score_statistic(*separate)
    df = rows - ranks
    rss = np.maximum(np.add.reduceat(squares, data.edges[:-1]) - fitted, 0) * (df > 0)
    df_rest = df.sum() - df
    inside, rest = rss / np.maximum(df, 1), (rss.sum() - rss) / np.maximum(df_rest, 1) + 1e-300
    return _Variances(rss, df, df_rest, inside, rest)


def _given_pooled_fit(separate: _Scores) -> _Scores:
    """The efficient scores, which allow for the pooled coefficients having been estimated."""
    information, scores, spreads = separate
    shared = information @ np.linalg.pinv(information.sum(axis=0), rcond=1e-12, hermitian=True)
    return _Scores(
        information - shared @ information, scores - shared @ scores.sum(axis=0), spreads
    )


def _compare_levels(
    departures: _Scores, inflation: float, unit: Floats | float
) -> tuple[Floats, _Test, _Scores]:
    """Each environment's difference in level, its test, and the scores with that level free."""
    information, scores, spreads = departures
    statistic, df = _score_statistic(information[:, :1, :1], scores[:, :1], spreads[:, :1])
    statistic = statistic / inflation
    test = _Test(statistic, df, log_tails(statistic / unit, df * 1.0, CHI_SQUARED))
    weight = _reciprocal(information[:, 0, 0], df)
    on_level = information[:, 0] * np.nan_to_num(weight)[:, None]
    given_level = _Scores(
        information - on_level[:, :, None] * information[:, None, 0],
        scores - on_level * scores[:, :1],
        spreads,
    )
    return scores[:, 0] * weight, test, given_level


def _compare_slopes(
    model: Model,
    data: Problem,
    variables: Sequence[int],
    given_level: _Scores,
    inflation: Floats,
    unit: Floats | float,
) -> _Slopes:
    """Test each variable's slopes, and keep the most significant, with Bonferroni's correction."""
    information, scores, spreads = given_level
    number, owners, scale = len(scores), data.owners[data.columns(variables)], model.moments.scale
    variable, slope = np.full(number, -1), np.full(number, np.nan)
    log_slope, slope_statistic, slope_df = np.zeros((3, number))
    by_variable = np.empty((2, len(variables), number))
    for place, j in enumerate(variables):
        block = 1 + np.flatnonzero(owners == j)
        statistic, rank = _score_statistic(
            information[:, block][:, :, block], scores[:, block], spreads[:, block]
        )
        statistic /= inflation[block].max()
        log_pvalue = log_tails(statistic / unit, rank * 1.0, CHI_SQUARED)
        better = log_pvalue < log_slope
        first = block[0]
        weight = _reciprocal(information[:, first, first], rank * (len(block) == 1))
        estimate = scores[:, first] * weight
        estimate *= scale[data.starts[j]] / (scale[-1] if model.family.additive else 1)
        by_variable[:, place] = estimate, log_pvalue
        np.copyto(variable, j, where=better)
        np.copyto(slope, estimate, where=better)
        np.copyto(log_slope, log_pvalue, where=better)
        np.copyto(slope_statistic, statistic, where=better)
        np.copyto(slope_df, rank, where=better)
    log_slope = np.minimum(log_slope + math.log(max(len(variables), 1)), 0)
    return _Slopes(variable, slope, _Test(slope_statistic, slope_df, log_slope), by_variable)


def _compare_spreads(noise: _Variances, kurtosis: float, inflation: float) -> tuple[Floats, Floats]:
    """The ratio of standard deviations, and the log p-value of a two-sided F-test."""
    rss, df, df_rest, inside, rest = noise
    spread = np.where((df > 0) & (df_rest > 0), np.sqrt(inside / rest), np.nan)
    share = 2 / max(kurtosis - 1, 2)  # heavy tails leave fewer df
    share /= inflation
    odds = (rss + 1e-300) / (rss.sum() - rss + 1e-300)
    wider = log_tails(odds, share * df, share * df_rest)
    narrower = log_tails(1 / odds, share * df_rest, share * df)
    return spread, np.minimum(np.minimum(wider, narrower) + math.log(2), 0)


def _classify(
    log_level: Floats, log_slope: Floats, log_spread: Floats, alpha: float
) -> tuple[np.ndarray, Floats, Bools, Bools]:
    """The `kind` and `strength` of each difference; and whether the slope leads, or the spread."""
    threshold = math.log(alpha / 3 / len(log_level))
    is_slope = log_slope < np.minimum(
        np.minimum(log_spread, threshold), log_level / _LEVEL_OVER_SLOPE
    )
    is_spread = ~is_slope & (log_spread < log_level)
    strength = np.minimum(np.minimum(log_level, log_slope), log_spread)
    kind = np.select([strength >= threshold, is_slope, is_spread], ["", "slope", "spread"], "level")
    return kind, strength, is_slope, is_spread


def _relative_weights(data: Problem) -> Floats | float:
    """The weights, with a mean of 1 in each environment."""
    return 1.0 if data.weights is None else data.weights / (data.totals / data.sizes)[data.codes]


def _design_effects(data: Problem, design: Floats, residuals: Floats, variance: Floats) -> Floats:
    """For each column, the factor by which weights and dependence raise a comparison's variance.

    It is pooled over the largest environments, each against the rest, and is at least 1.
    """
    if data.weights is None and data.dependence is None:
        return np.ones(len(design))
    codes, totals = data.codes, np.add.reduceat(variance, data.edges[:-1])

    def means(vectors: Floats) -> Floats:
        return (np.add.reduceat(vectors, data.edges[:-1], axis=-1) / totals)[..., codes]

    centred = np.vstack([design[0], design[1:] - means(design[1:] * variance)])
    scores = centred * (residuals - variance * means(residuals))
    weights = _relative_weights(data)
    dependent, independent = np.full((2, len(design)), 1e-300)
    for e in np.argsort(-totals, kind="stable")[:_MOST_POOLED]:
        contrasted = scores * ((codes == e) - totals[e] / totals.sum())
        dependent += (independent_sums(data.dependence, contrasted) ** 2).sum(axis=1)
        independent += (contrasted**2 / weights).sum(axis=1)
    return np.maximum(dependent / independent, 1.0)


def _score_statistic(information: Floats, scores: Floats, spreads: Floats) -> tuple[Floats, Ints]:
    """For each environment, s' I^-1 s and the rank of I."""
    values, vectors = np.linalg.eigh(information / spreads[:, :, None] / spreads[:, None, :])
    along = np.einsum("eij,ei->ej", vectors, scores / spreads)
    kept = values > 1e-9
    return (kept * along**2 / np.where(kept, values, 1)).sum(axis=1), kept.sum(axis=1)


def _reciprocal(values: Floats, ranks: Ints) -> Floats:
    return np.divide(1, values, out=np.full(len(values), np.nan), where=ranks > 0)


def _kurtosis(model: Model, residuals: Floats) -> float:
    """With each large environment on its own scale, or a change of spread would hide itself."""
    data = model.data
    squares = (residuals - data.environment_means(residuals)) ** 2
    large = np.repeat(data.sizes >= 30, data.sizes)
    squares /= np.where(large, data.environment_means(squares), squares.mean()) + 1e-300
    return float(np.mean(squares**2) / (squares.mean() ** 2 + 1e-300))
