"""How each environment differs from the rest, for one set: in level, slope or spread."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Floats, Ints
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


def compare_environments(model: Model, variables: Sequence[int], alpha: float) -> Discrepancies:
    """Score tests of each environment's departure from the pooled fit, which the rest decide."""
    data, moments = without_controls(model.data), model.moments
    plain, variance = model.residuals(variables)
    residuals, variance = plain * _relative_weights(data), variance * _relative_weights(data)
    columns = data.columns(variables)
    design = np.vstack([np.ones(data.rows), moments.standardise(data, columns)])
    parts = [slice(a, b) for a, b in zip(data.edges, data.edges[1:], strict=False)]
    information = np.array([design[:, rows] * variance[rows] @ design[:, rows].T for rows in parts])
    scores = np.add.reduceat(design * residuals, data.edges[:-1], axis=1).T
    spreads = np.sqrt(np.einsum("eii->ei", information)) + 1e-100

    fitted, ranks = _score_statistic(information, scores, spreads)
    df = moments.rows - ranks
    rss = np.maximum(np.add.reduceat(residuals**2 / variance, data.edges[:-1]) - fitted, 0) * (
        df > 0
    )
    df_rest = df.sum() - df
    inside, rest = rss / np.maximum(df, 1), (rss.sum() - rss) / np.maximum(df_rest, 1) + 1e-300
    # The larger of the two variances, so that a change of spread is not taken for anything else.
    unit = model.family.dispersion or np.maximum(inside * (df >= 5), rest)
    inflation = _design_effects(data, design, residuals, variance)

    shared = information @ np.linalg.pinv(information.sum(axis=0), rcond=1e-12, hermitian=True)
    scores, information = scores - shared @ scores.sum(axis=0), information - shared @ information
    whole, whole_df = _score_statistic(information, scores, spreads)
    level_gain, level_df = _score_statistic(information[:, :1, :1], scores[:, :1], spreads[:, :1])
    whole, level_gain = whole / inflation.max(), level_gain / inflation[0]
    weight = _reciprocal(information[:, 0, 0], level_df)
    level = scores[:, 0] * weight
    to_log_p = information[:, 0] * np.nan_to_num(weight)[:, None]
    scores, information = (
        scores - to_log_p * scores[:, :1],
        information - to_log_p[:, :, None] * information[:, None, 0],
    )

    number, additive = len(parts), model.family.additive
    variable, slope = np.full(number, -1), np.full(number, np.nan)
    log_slope, slope_gain, slope_df = np.zeros((3, number))
    by_variable = np.empty((2, len(variables), number))
    for place, j in enumerate(variables):
        block = 1 + np.flatnonzero(data.owners[columns] == j)
        gain, rank = _score_statistic(
            information[:, block][:, :, block], scores[:, block], spreads[:, block]
        )
        gain /= inflation[block].max()
        log_pvalue = log_tails(gain / unit, rank * 1.0, CHI_SQUARED)
        better = log_pvalue < log_slope
        first = block[0]
        estimate = scores[:, first] * _reciprocal(
            information[:, first, first], rank * (len(block) == 1)
        )
        estimate *= moments.scale[data.starts[j]] / (moments.scale[-1] if additive else 1)
        by_variable[:, place] = estimate, log_pvalue
        for kept, new in [
            (variable, j),
            (slope, estimate),
            (log_slope, log_pvalue),
            (slope_gain, gain),
            (slope_df, rank),
        ]:
            np.copyto(kept, new, where=better)
    log_slope = np.minimum(log_slope + math.log(max(len(variables), 1)), 0)
    log_level = log_tails(level_gain / unit, level_df * 1.0, CHI_SQUARED)

    spread, log_spread = np.full(number, np.nan), np.zeros(number)
    if additive:
        level = level / np.sqrt(rest)
        spread = np.where((df > 0) & (df_rest > 0), np.sqrt(inside / rest), np.nan)
        share = 2 / max(_kurtosis(model, plain) - 1, 2)  # heavy tails leave fewer df
        share /= inflation[0]
        odds = (rss + 1e-300) / (rss.sum() - rss + 1e-300)
        wider = log_tails(odds, share * df, share * df_rest)
        narrower = log_tails(1 / odds, share * df_rest, share * df)
        log_spread = np.minimum(np.minimum(wider, narrower) + math.log(2), 0)
    log_pvalues = np.array([log_level, log_slope, log_spread])

    log_spread = log_spread * model.sees_spread
    threshold = math.log(alpha / 3 / number)
    is_slope = log_slope < np.minimum(
        np.minimum(log_spread, threshold), log_level / _LEVEL_OVER_SLOPE
    )
    is_spread = ~is_slope & (log_spread < log_level)
    strength = np.minimum(np.minimum(log_level, log_slope), log_spread)
    kind = np.select([strength >= threshold, is_slope, is_spread], ["", "slope", "spread"], "level")
    left = whole - ~is_spread * level_gain - is_slope * slope_gain
    left_df = whole_df - ~is_spread * level_df - is_slope * slope_df
    remainder = np.minimum(log_tails(left / unit, left_df, CHI_SQUARED), log_spread * ~is_spread)
    pooled = rss.sum() / max(df.sum(), 1) if additive else np.mean(residuals**2)
    return Discrepancies(
        level,
        variable,
        slope,
        spread,
        log_pvalues,
        kind,
        strength,
        remainder,
        by_variable,
        float(pooled),
        model.family.subject(data, plain),
    )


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
