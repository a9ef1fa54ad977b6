"""The tests and the search, written the slow and obvious way."""

from itertools import combinations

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
    step = 0.1 * np.sqrt(2 / (environments - 1))
    inflation = np.exp(step * np.floor(np.log(max((kurtosis - 1) / 2, 1)) / step + 0.5))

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


def ks_pvalue(X, y, env):
    def two_sample(a, b):
        distance = stats.ks_2samp(a, b, method="asymp").statistic
        return stats.kstwobign.sf(distance * np.sqrt(len(a) * len(b) / (len(a) + len(b))))

    return _bonferroni(_against_the_rest(X, y, env, two_sample))


def rank_pvalue(X, y, env):
    def two_sample(a, b):
        location = stats.mannwhitneyu(a, b, use_continuity=False, method="asymptotic").pvalue
        # Ansari and Bradley's scores, with the variance of their sum under permutation.
        n = len(a) + len(b)
        scores = np.abs(stats.rankdata(np.concatenate([a, b])) - (n + 1) / 2)
        spread = np.sqrt(len(a) * len(b) / n * scores.var(ddof=1))
        scale = 2 * stats.norm.sf(abs(scores[: len(a)].sum() - len(a) * scores.mean()) / spread)
        return 2 * min(location, scale)

    return _bonferroni(_against_the_rest(X, y, env, two_sample))


def mean_pvalue(X, y, env, family="gaussian"):
    """The mean test, with a weighted regression on all environments' scores written out."""
    Z = np.column_stack([np.ones(len(y)), X])
    Z = Z[:, [j for j in range(Z.shape[1]) if _rank(Z[:, : j + 1]) > _rank(Z[:, :j])]]
    law = getattr(sm.families, family.title())()
    mean = sm.GLM(y, Z, law).fit(tol=1e-13).mu
    residuals, variance = y - mean, law.variance(mean)

    def statistics(weights):
        scores, slopes = [], []
        for e in np.unique(env):
            own = env == e
            basis = linalg.orth(Z[own], 1e-7)
            root = np.linalg.cholesky(basis.T * weights[own] @ basis)
            scores.append(np.linalg.solve(root, basis.T @ residuals[own]))
            slopes.append(np.linalg.solve(root, basis.T * variance[own] @ Z[own]))
        score, shared = np.concatenate(scores), np.vstack(slopes)
        apart = np.hstack([shared, linalg.block_diag(*(block[:, :1] for block in slopes))])
        bases = [linalg.orth(design, 1e-7) for design in (shared, apart)]
        whole, rest = (score @ score - np.sum((score @ basis) ** 2) for basis in bases)
        df, slope_df = (len(score) - basis.shape[1] for basis in bases)
        return [(whole - rest, df - slope_df), (rest, slope_df)], whole, len(y) - len(score)

    model, whole, df2 = statistics(variance)
    dispersion = ((residuals**2 / variance).sum() - whole) / df2
    pvalues = [1.0]
    for (value, df), (robust, _) in zip(model, statistics(residuals**2)[0], strict=True):
        if df:
            assumed = (
                stats.chi2.sf(value, df)
                if family == "binomial"
                else stats.f.sf(value / df / dispersion, df, df2)
            )
            pvalues.append(2 * max(assumed, stats.chi2.sf(robust, df)))
    return min(pvalues)


def _rank(columns):
    return linalg.orth(columns, 1e-7).shape[1] if columns.size else 0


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
