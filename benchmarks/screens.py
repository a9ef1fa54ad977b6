"""`lcd` on simulated knock-out screens, beside robust z-scores and rank tests."""

from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse, stats

from benchmarks.common import Jobs, Row, Settings, in_parallel, job, peak_megabytes, timed
from invcausal import lcd
from tests.pools import Pool

CONTROL = -1


class Screen(NamedTuple):
    """Experiment j knocks out gene j."""

    X: np.ndarray
    env: np.ndarray
    ancestors: np.ndarray  # (experiments, genes)

    def learn(self, known: bool = True, **options: Any) -> np.ndarray:
        """The edges that `lcd` finds, as a matrix like `ancestors`."""
        targets = {j: j for j in range(len(self.ancestors))} if known else None
        baseline = CONTROL if CONTROL in self.env else None
        graph = lcd(self.X, self.env, targets=targets, baseline=baseline, **options)
        return nx.to_numpy_array(graph, weight=None, dtype=bool)[: len(self.ancestors)]

    def true_and_false(self, found: np.ndarray) -> tuple[int, int]:
        found = found & ~np.eye(*found.shape, dtype=bool)
        return int((found & self.ancestors).sum()), int((found & ~self.ancestors).sum())


class Design(NamedTuple):
    """Genes that regulate each other by Hill's law, with hubs and feedback, at steady state."""

    genes: int = 100
    experiments: int = 100
    rows: int = 1
    controls: int = 0
    degree: float = 1.5
    noise: str = "gaussian"  # of the measurement; or "t3", "lognormal", "counts", "sparse counts"
    wobble: float = 0.03  # each gene's own noise, which it passes on
    factors: int = 0  # hidden causes of many genes at once, like growth rate or batch

    @property
    def name(self) -> str:
        changed = [k for k, v in self._asdict().items() if v != self._field_defaults[k]]
        return ", ".join(f"{k}={getattr(self, k)}" for k in changed) or "default"

    def __call__(self, seed: Any) -> Screen:
        rng, genes = np.random.default_rng(seed), self.genes
        causes, effects = self._edges(rng)
        env = np.append(
            np.repeat(np.arange(self.experiments), self.rows), [CONTROL] * self.controls
        )
        env = env.astype(int)
        gains = np.exp(rng.normal(0, self.wobble, (len(env), genes))) * (
            env[:, None] != np.arange(genes)
        )
        strengths = rng.uniform(0.3, 1.5, len(causes)) * rng.choice([-1, 1], len(causes))
        weights = sparse.csr_array((strengths, (causes, effects)), (genes, genes))
        levels = gains
        for _ in range(25):
            occupied = levels**2 / (1 + levels**2)
            levels = 0.3 * levels + 0.7 * gains * np.exp((2 * occupied - 1) @ weights)
        loadings = rng.normal(0, 0.1, (self.factors, genes))
        levels = levels * np.exp(rng.normal(size=(len(env), self.factors)) @ loadings)
        levels /= np.median(levels, axis=0)
        steps = sparse.csgraph.shortest_path(abs(weights), indices=np.arange(self.experiments))
        return Screen(self._measured(levels, rng), env, np.isfinite(steps) & (steps > 0))

    def _edges(self, rng: np.random.Generator) -> np.ndarray:
        """Most run from an early gene, likely a hub, to a later one. One in twenty runs back."""
        number, popularity = int(self.degree * self.genes), 1 / (3 + np.arange(self.genes)) ** 0.8
        hubs = rng.choice(self.genes, number, p=popularity / popularity.sum())
        pairs = np.sort([hubs, rng.integers(self.genes, size=number)], axis=0)
        pairs = np.where(rng.random(number) < 0.05, pairs[::-1], pairs)
        return rng.permutation(self.genes)[np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)]

    def _measured(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.noise == "gaussian":
            return levels + rng.normal(0, 0.08, levels.shape)
        if self.noise == "t3":
            return levels + 0.05 * rng.standard_t(3, levels.shape)
        if self.noise == "lognormal":
            return (levels + 0.05) * np.exp(rng.normal(0, 0.25, levels.shape))
        mean, shape, depth = (100, 50, 0.1) if self.noise == "counts" else (0.3, 2, 0.4)
        means = mean * np.exp(rng.normal(size=self.genes) + rng.normal(0, depth, (len(levels), 1)))
        return rng.poisson(means * levels * rng.gamma(shape, 1 / shape, levels.shape))


def robust_z(screen: Screen) -> np.ndarray:
    """Where an experiment's one row is more than 4 robust standard deviations from the median."""
    gaps = np.abs(screen.X - np.median(screen.X, axis=0))
    return (gaps > 4 * 1.4826 * np.median(gaps, axis=0))[: len(screen.ancestors)]


def rank_tests(screen: Screen) -> np.ndarray:
    """Mann and Whitney's test against the controls, with Benjamini and Hochberg's rule at 0.05."""
    rest = screen.X[screen.env == CONTROL]
    groups = (screen.X[screen.env == e] for e in range(len(screen.ancestors)))
    pvalues = np.array([stats.mannwhitneyu(own, rest).pvalue for own in groups])
    return (
        stats.false_discovery_control(np.nan_to_num(pvalues, nan=1), axis=None).reshape(
            pvalues.shape
        )
        <= 0.05
    )


def _cell(totals: np.ndarray) -> str:
    true, false = totals
    return f"{true:,.1f} / {true / (true + false):.2f}" if true + false else "0 / -"


def knock_outs(settings: Settings) -> Jobs:
    """True ancestors found / precision, as the mean of 20 screens of 100 genes. The rival is a
    robust z-score above 4 where an experiment has one row, and otherwise a rank test against the
    controls at a false discovery rate of 0.05. The rival is told the targets."""

    def once(seed: Any, design: Design) -> list[tuple[int, int]]:
        screen, rival = design(seed), robust_z if design.rows == 1 else rank_tests
        found = screen.learn(), rival(screen), screen.learn(known=False)
        return list(map(screen.true_and_false, found))

    def measure(design: Design) -> Row:
        seeds = settings.seeds(20 if design.genes * design.rows <= 1000 else 4)
        means = in_parallel(once, seeds, design).mean(axis=0)
        return dict(zip(["lcd, targets", "rival", "lcd"], map(_cell, means), strict=True))

    designs = [
        Design(),
        Design(controls=30),
        Design(degree=3),
        Design(factors=3),
        *(Design(noise=noise) for noise in ("t3", "lognormal", "counts")),
        Design(1000, 300),
        Design(1000, 300, controls=100, factors=3),
        Design(rows=3, controls=10),
        Design(rows=100, controls=1000),
        Design(rows=100, controls=1000, noise="sparse counts"),
    ]
    for design in settings.size(designs, designs[:1]):
        yield job({"design": design.name}, measure, design)


def pooled_counts(settings: Settings) -> Jobs:
    """True edges of 24 / precision, as the mean of 20 screens of counts. `lcd` is told the batch
    but not the depth. The rival is a rank test of each guide's counts per total against the cells
    with no guide, at a false discovery rate of 0.05."""

    def once(seed: Any, pool: Pool) -> list[tuple[int, int]]:
        counts, has, batch, true = pool(seed)
        targets = {k: k for k in range(pool.guides)}
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        tests = [stats.mannwhitneyu(shares[own], shares[~has.any(axis=1)]).pvalue for own in has.T]
        rates = stats.false_discovery_control(np.nan_to_num(tests, nan=1), axis=None)
        rival = {divmod(k, pool.genes) for k in np.flatnonzero(rates <= 0.05).tolist()}
        found = (
            set(lcd(counts, has, targets=targets, controls=batch).edges),
            rival - targets.items(),
        )
        return [(len(own & true), len(own - true)) for own in found]

    def measure(pool: Pool) -> Row:
        means = in_parallel(once, settings.seeds(20), pool).mean(axis=0)
        return dict(zip(["lcd", "rival"], map(_cell, means), strict=True))

    pools = [
        Pool(),
        Pool(fold=1.4),
        Pool(depth=3),
        Pool(batches=3),
        Pool(depth=3, dropout=True),
        Pool(share=0.2),
        Pool(depth=3, batches=3, share=0.2),
    ]
    for pool in settings.size(pools, pools[:1]):
        yield job({"design": pool.name}, measure, pool)


_LARGE = """
import numpy as np
from invcausal import lcd
from tests.pools import Pool
rng, experiments, genes, rows = np.random.default_rng(0), {experiments}, {genes}, {rows}
env = np.repeat(np.arange(experiments), rows)
X = np.empty((len(env), genes), np.float32 if rows == 1 else np.uint8)
for e in range(experiments):
    means = np.ones(genes)
    means[e], means[-1 - e] = 0, 3
    X[env == e] = rng.normal(4 * means) if rows == 1 else rng.poisson(0.3 * means, (rows, genes))
"""


def screen_speed(settings: Settings) -> Jobs:
    """Seconds, and the peak memory of the whole process with the data, for 1,500 experiments on
    6,000 genes. With one row an experiment the data are normal; with more, counts."""

    def measure(rows: int, targets: str) -> Row:
        experiments, genes = settings.size((1500, 6000), (120, 300))
        script, names = _LARGE.format(experiments=experiments, genes=genes, rows=rows), {}
        call = f"lcd(X, env, targets={targets})"
        exec(script, names)
        seconds, graph = timed(eval, call, names)
        peak = peak_megabytes(script + call)
        return {"edges": len(graph.edges), "seconds": seconds, "peak MB": peak}

    for rows in settings.size((1, 100), (1,)):
        for known, targets in [("known", "{e: e for e in range(experiments)}"), ("no", "None")]:
            yield job({"rows an experiment": rows, "targets": known}, measure, rows, targets)
