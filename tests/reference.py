"""The tests and the search, written the slow and obvious way."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import linalg, stats


def design(X, subset):
    """The subset's numeric columns, with every level of a categorical one."""
    X = pd.DataFrame(X)
    return pd.get_dummies(X[list(subset)]).to_numpy(float) if subset else np.empty((len(X), 0))


def fit(X, y, groups):
    """Residuals and rank of least squares with an intercept for each group."""
    data = pd.DataFrame(np.column_stack([X, y]))
    centred = (data - data.groupby(np.asarray(groups)).transform("mean")).to_numpy()
    X, y = centred[:, :-1], centred[:, -1]
    norms = np.linalg.norm(X, axis=0)
    X = X[:, norms > 1e-9] / norms[norms > 1e-9]
    if not X.shape[1]:
        return y, 0
    basis, singular, _ = np.linalg.svd(X, full_matrices=False)
    basis = basis[:, singular > 1e-6]
    return y - basis @ (basis.T @ y), basis.shape[1]


def linear_statistics(X, y, env):
    """(statistic, df1, df2) of the three parts before any discount, the kurtosis, and the rank."""
    n, labels = len(y), np.unique(env)
    pooled, rank0 = fit(X, y, np.zeros(n))
    within, rank1 = fit(X, y, env)
    own = [fit(X[env == e], y[env == e], env[env == e]) for e in labels]
    df = np.array([len(r) - 1 - rank for r, rank in own])
    rss = np.array([r @ r for r, _ in own])[df > 0]
    df0, df1, df2, df = n - 1 - rank0, n - len(labels) - rank1, df.sum(), df[df > 0]
    rss0, rss1, rss2 = pooled @ pooled, within @ within, rss.sum()
    bartlett = 0.0
    if len(df) > 1:
        variance = np.maximum(rss / df, np.diff(np.unique(y)).min() ** 2 / 12)
        bartlett = df2 * np.log(df @ variance / df2) - df @ np.log(variance)
        bartlett /= 1 + ((1 / df).sum() - 1 / df2) / (3 * (len(df) - 1))
    parts = [
        ((rss0 - rss1) / rss1 if df1 else 0, df0 - df1, df1),
        ((rss1 - rss2) / rss2 if df2 else 0, df1 - df2, df2),
        (bartlett, len(df) - 1, np.inf),
    ]
    informative = sum(len(r) for r, _ in own if len(r) > 1)
    return parts, informative * (within**4).sum() / rss1**2 if df1 else 3, rank1


def linear_pvalue(X, y, env):
    parts, kurtosis, k = linear_statistics(X, y, env)
    sizes = np.unique(env, return_counts=True)[1]
    n, environments = len(y), len(sizes)
    inflation = max((kurtosis - 1) / 2, 1)

    def discount(unequal, df1, df2):
        spread = 1 / max(df1, 1) + 1 / max(df2, 1)
        reach, weight = 2.5 * np.sqrt(2 * spread), np.clip(unequal * spread, 0, 1)
        return (1 + reach) / (1 + reach * np.sqrt(1 + (inflation - 1) * weight))

    own = np.minimum(k, sizes - 1)
    leverages = own * (2 * inflation + 1) / (sizes + 2 * inflation) + own * (own - 1) / (sizes + 2)
    discounts = [
        discount((1 / sizes).sum() - environments**2 / n, environments - 1, n - environments - k),
        discount(leverages.sum() - own.sum() ** 2 / n, own.sum() - k, n - environments - own.sum()),
        1 / inflation,
    ]
    smallest = 1.0
    for (value, df1, df2), factor in zip(parts, discounts, strict=True):
        if df1 > 0 and df2 == np.inf:
            smallest = min(smallest, stats.chi2.sf(value * factor, df1))
        elif df1 > 0 and df2 > 0:
            smallest = min(smallest, stats.f.sf(value * factor * df2 / df1, df1, df2))
    return -np.expm1(3 * np.log1p(-smallest)) if smallest < 1 else 1.0


def _against_the_rest(X, y, env, two_sample):
    residuals = fit(X, y, np.zeros(len(y)))[0]
    residuals = np.round(residuals / np.linalg.norm(residuals), 11)
    return [two_sample(residuals[env == e], residuals[env != e]) for e in np.unique(env)]


def classic_pvalue(X, y, env):
    def two_sample(a, b):
        if min(len(a), len(b)) < 2:
            return 1.0
        ratio, law = a.var(ddof=1) / b.var(ddof=1), stats.f(len(a) - 1, len(b) - 1)
        welch = stats.ttest_ind(a, b, equal_var=False).pvalue
        return min(welch, 2 * law.cdf(ratio), 2 * law.sf(ratio))

    pvalues = _against_the_rest(X, y, env, two_sample)
    return min(1.0, 2 * (len(pvalues) - 1) * min(pvalues))


def _bonferroni(pvalues):
    return min(1.0, min(pvalues) * (len(pvalues) if len(pvalues) > 2 else 1))


def _indicator_tests(X, y, env, test):
    """Each environment's indicator, less its regression on X, weights the residuals' ranks."""
    pooled = np.zeros(len(y))
    residuals = fit(X, y, pooled)[0]
    ranks = stats.rankdata(np.round(residuals / np.linalg.norm(residuals), 11))
    weights = [fit(X, 1.0 * (env == e), pooled)[0] for e in np.unique(env)]
    return _bonferroni(
        [test(ranks, w / np.linalg.norm(w)) if w @ w > 1e-7 else 1.0 for w in weights]
    )


def ks_pvalue(X, y, env):
    def test(ranks, weights):
        return stats.kstwobign.sf(np.abs((ranks <= ranks[:, None]) @ weights).max())

    return _indicator_tests(X, y, env, test)


def rank_pvalue(X, y, env):
    def test(ranks, weights):
        both = ranks, np.abs(ranks - ranks.mean())  # Wilcoxon's scores, and Ansari and Bradley's
        return 4 * stats.norm.sf(max(abs(s @ weights) / s.std(ddof=1) for s in both))

    return _indicator_tests(X, y, env, test)


def mean_parts(X, y, env, family="gaussian"):
    """For intercepts and slopes: the fall in RSS, its df, the residual df, and both variances."""
    X, ones = np.asarray(X, float), np.ones((len(y), 1))
    weights, response = np.ones(len(y)), np.asarray(y, float)
    if family != "gaussian":
        law = getattr(sm.families, family.title())()
        mean = sm.GLM(y, np.hstack([ones, X]), law).fit(tol=1e-13).mu
        weights, response = law.variance(mean), (y - mean) / law.variance(mean)
    X = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300) * (X.std(axis=0) > 1e-9)
    groups = pd.get_dummies(np.asarray(env)).to_numpy(float)
    own = np.hstack([groups[:, [e]] * X for e in range(groups.shape[1])])
    fits = []
    for design in ([ones, X], [groups, X], [groups, own]):
        basis = linalg.orth(np.hstack(design) * np.sqrt(weights)[:, None], 1e-8)
        scaled = response * np.sqrt(weights)
        fits.append((scaled - basis @ (scaled @ basis), (basis**2).sum(axis=1), basis.shape[1]))
    parts = []
    for (smaller, _, fewer), (residual, leverage, rank) in pairwise(fits):
        w, df2 = smaller - residual, len(y) - rank
        hidden = leverage**4 + groups @ (w**2 @ groups / groups.sum(axis=0)) / (w @ w + 1e-300)
        power = np.clip(leverage / leverage.mean(), 1, 4)
        by_row = residual**2 / (1 - np.minimum(leverage, 0.75)) ** power + hidden * w**2
        assumed = 1.0 if family == "binomial" else residual @ residual / max(df2, 1)
        parts.append((w @ w, rank - fewer, df2, assumed, w**2 @ by_row / (w @ w + 1e-300)))
    return parts


def mean_pvalue(X, y, env, family="gaussian"):
    pvalues = [1.0]
    for (fall, df1, df2, *variances), share in zip(
        mean_parts(X, y, env, family), (0.75, 0.25), strict=True
    ):
        if df1 > 0 and df2 > 0:
            pvalues.append(stats.f.sf(fall / df1 / max(variances), df1, df2) / share)
    return min(pvalues)


PVALUES = {
    "linear": linear_pvalue,
    "classic": classic_pvalue,
    "ks": ks_pvalue,
    "rank": rank_pvalue,
    "mean": mean_pvalue,
}


def subsets(names, max_size=None):
    sizes = range((len(names) if max_size is None else max_size) + 1)
    return [subset for size in sizes for subset in combinations(names, size)]


def all_pvalues(X, y, env, test, max_size=None):
    y, env = np.asarray(y, float), np.asarray(env)
    return {
        frozenset(subset): PVALUES[test](design(X, subset), y, env)
        for subset in subsets(list(X), max_size)
    }


def minimal(sets):
    return {s for s in sets if not any(other < s for other in sets)}


def partial_correlation_pvalue(x, y, Z, strata):
    """Each stratum's t-test as a normal score; their weighted sum and scatter, by Šidák's rule."""
    scores, weights = [], []
    for stratum in np.unique(strata):
        rows = strata == stratum
        design = np.column_stack([np.ones(rows.sum()), Z[rows]])
        a, b = (v[rows] - design @ np.linalg.lstsq(design, v[rows])[0] for v in (x, y))
        df, r = rows.sum() - design.shape[1] - 1, np.corrcoef(a, b)[0, 1]
        scores.append(
            np.sign(r) * stats.norm.isf(stats.t.sf(abs(r) * np.sqrt(df / (1 - r**2)), df))
        )
        weights.append(np.sqrt(df - 0.5))
    common = np.dot(scores, weights) ** 2 / np.dot(weights, weights)
    if len(scores) == 1:
        return stats.chi2.sf(common, 1)
    scatter = stats.chi2.sf(np.dot(scores, scores) - common, len(scores) - 1)
    return 1 - (1 - min(stats.chi2.sf(common, 1), scatter)) ** 2
