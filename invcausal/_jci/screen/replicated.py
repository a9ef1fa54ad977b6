"""What experiments moved, where each has enough rows to show its own noise.

Counts are compared as rates. Other values become bounded scores, much as ranks are, so that no tail
or outlier can fool the test, and both their level and their spread are compared. The test itself
is in `stratified.py`. Tables here have a column for each variable.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.dependence import independent_sums
from invcausal._data.messages import listing, warn
from invcausal._jci.screen.counts import Counts, common_shifts, read_counts, without_depth
from invcausal._jci.screen.reading import Screen, ScreenEffects
from invcausal._jci.screen.selection import normal_log_p
from invcausal._jci.screen.sides import measure_sides
from invcausal._jci.screen.stratified import (
    Contrasts,
    Noise,
    Partition,
    ScreenDesign,
    Sums,
    contrast,
    fit_reference,
    lay_out,
    ratio,
    settle,
    spreads,
)

_SPREAD_SHARE = 0.1  # of the errors, which goes to the test of the spread
_DEPTH_ROUNDS = 6
_MOST_DEPARTURE = 3.0  # chance gives 1
_BAND = 0.15  # the width of a stratum in the logarithm of depth
_USUAL_ROWS, _MOST_USUAL_CELLS = 2000, 100_000_000


class ScreenComparison:
    """A screen's rows, ready to be compared on any of its variables."""

    def __init__(self, screen: Screen, counts: Counts | None) -> None:
        self.screen, self.counts, rows = screen, counts, screen.rows
        controls = screen.controls.copy()
        controls[0] |= len(controls) == 2 and not (screen.targets or controls.any())
        self.adjusted = without_depth(rows.controls, counts)
        self.design = lay_out(screen.carried, controls, self.adjusted)
        self.weights = (np.ones(rows.rows) if rows.weights is None else rows.weights)[:, None]
        self.depths = (np.ones(rows.rows) if counts is None else counts.depths)[:, None]
        self.labels = Partition.of(rows.codes)
        self.aimed = np.zeros((len(controls), len(screen.table.columns)), bool)
        for e, variables in screen.targets.items():
            self.aimed[e, variables] = True

    def blocks(self, variables: Ints | None = None) -> Iterator[tuple[Ints, Floats]]:
        """As `Screen.blocks`, with outlying counts winsorised."""
        for part, values in self.screen.blocks(variables):
            if self.counts is not None:
                np.minimum(values, self.counts.ceilings[part, None], out=values)
            yield part, values

    def allow_for_depth(self, counts: Counts) -> None:
        """Settle each row's depth. Where counts are not proportional to it, as with dropout, rows
        are also compared only with those of about the same depth."""
        self._take_effects_from_depths(counts.panel)
        if self._departure_from_proportion(counts) > _MOST_DEPARTURE:
            bands = np.round(np.log(self.depths[:, 0].clip(1e-9)) / _BAND).astype(np.int64)
            self.design = lay_out(self.screen.carried, self.design.controls, self.adjusted, bands)
            self._take_effects_from_depths(counts.panel)

    def _take_effects_from_depths(self, panel: Ints) -> None:
        """Rescale each experiment's depths until it does not move most variables alike."""
        carried = self.screen.carried
        for _ in range(_DEPTH_ROUNDS):
            parts = [self.compare(values, part)[0] for part, values in self.blocks(panel)]
            _, ratios, shifts = map(np.hstack, zip(*parts, strict=True))
            precisions = ratio(ratios**2, shifts**2) * ~self.aimed[:, panel]
            common = common_shifts(shifts, precisions).clip(-1, 1)
            settled = (common**2 * precisions.sum(axis=1)).max() < 1
            if self.design.overlapping:
                common = _jointly(carried, common)
            self.depths = self.depths * np.exp(carried @ common)[:, None]
            if settled:
                return

    def _departure_from_proportion(self, counts: Counts) -> float:
        """The mean square of the variables' z-scores for a trend of their share with depth.

        Each share is of one half of the variables, and depth comes from the other, so that noise
        makes no trend.
        """
        scores, depths = [], self.depths
        for half, (this_half, other) in enumerate([counts.halves, counts.halves[::-1]]):
            self.depths = depths * ratio(this_half, counts.depths)[:, None]
            trend = np.sqrt(other)[:, None]
            trend -= (self.labels.sums @ trend / self.screen.rows.sizes[:, None])[self.labels.codes]
            for part, values in self.blocks(counts.panel[counts.panel % 2 == half]):
                terms = self.measure(values, self.aimed[:, part])[2]() * trend
                scores += ratio(terms.sum(axis=0) ** 2, _total(terms, terms)).tolist()
        self.depths = depths
        return float(np.mean(scores))

    def compare(self, values: Floats, part: Ints) -> tuple[Contrasts, Bools]:
        """The tests of a block of variables, and which experiments moved each."""
        design, aimed = self.design, self.aimed[:, part]
        controls = design.controls[:, None]
        anchored = controls.any() and not design.overlapping
        moved = ~controls | aimed if anchored else aimed
        # Where guides overlap, only a first pass shows which rows hold nothing but noise.
        for _ in range(1 + design.overlapping):
            sums, noise, _ = self.measure(values, moved)
            found, moved = settle(partial(_contrast, design, sums, noise), moved, controls | aimed)
        return found, moved

    def measure(
        self, values: Floats, moved: Bools, usual: Bools | None = None
    ) -> tuple[Sums, Noise, Callable[[], Floats]]:
        """The groups' sums, the noise in the `usual` rows or in all, and the rows' residuals."""
        design, counts = self.design, self.counts is not None
        add, values = design.groups.sums, values.T.copy()
        gaps = np.isnan(values)
        values[gaps], weights = 0, self.weights * ~gaps
        reference = np.ones((add.shape[0], values.shape[1]), bool)
        if design.overlapping:
            reference = design.carried @ moved.astype(float) == 0
        quiet = weights * reference[design.groups.codes] if design.overlapping else weights
        quiet = quiet if usual is None else quiet * usual[:, None]

        sums = Sums(add @ (weights * values), add @ (weights * self.depths), counts)
        pooled = fit_reference(design, sums, reference).means[design.groups.codes] * self.depths
        means = pooled if design.overlapping else self._by_experiment(values, pooled, weights)
        left = values - means
        # `model` has the variances of the rows' terms, but for a factor.
        if counts:
            # The negative binomial's, by the method of moments. Its weights are the efficient ones.
            overdispersion = ratio(_total(quiet, left**2 - values), _total(quiet, means**2)).clip(0)
            damping = 1 / (1 + overdispersion * pooled)
            weights, quiet = weights * damping, quiet * damping
            model = quiet**2 * means * (1 + overdispersion * means)
        else:
            model = quiet**2
        terms = quiet * left
        squares, model = add @ terms**2, add @ model
        # Rounding leaves less than this where nothing varies.
        squares += 1e-12 * model * (1 if counts else _total(values, values) / len(values))
        fitted = (quiet > 0).sum(axis=0)
        freedom = (fitted - self._parameters(usual)).clip(1)
        dispersion = ratio(squares.sum(axis=0), model.sum(axis=0)) * fitted / freedom
        inflation = self._unevenness(squares, model) * self._dependence(terms)
        if (dependence := self.screen.rows.dependence) is not None:
            most = max(dependence.freedom - len(design.controls) + 1, dependence.freedom / 2, 1)
            freedom = np.minimum(freedom, most)

        terms = quiet * (values - pooled)
        terms_squared = terms**2
        skews = ratio(_total(terms_squared, terms), terms_squared.sum(axis=0) ** 1.5)
        # In these units, the sums hold the information that a likelihood would give them.
        unit = ratio(np.ones(1), dispersion)
        exposures = weights * self.depths
        sums = Sums(add @ (weights * values) * unit, add @ exposures * unit, counts)
        plain = add @ (weights * exposures) * unit
        clumped = add @ exposures**2 * (overdispersion * unit) if counts else None

        def residuals() -> Floats:
            return left * (quiet > 0) * (np.sqrt(ratio(damping, means)) if counts else 1)

        return sums, Noise(plain, clumped, inflation, skews, freedom), residuals

    def _by_experiment(self, values: Floats, means: Floats, weights: Floats) -> Floats:
        """The means, with each experiment's own level. Effects then do not pass for noise."""
        add, codes = self.labels.sums, self.labels.codes
        seen, expected = add @ (weights * values), add @ (weights * means)
        if self.counts is not None:
            return means * ratio(seen, expected)[codes]
        return means + ratio(seen - expected, add @ weights)[codes]

    def _parameters(self, usual: Bools | None) -> float:
        """How many were fitted to these rows."""
        design, sizes = self.design, self.screen.rows.sizes
        levels = 0 if design.overlapping else len(sizes) - 1
        number = levels + design.strata.sums.shape[0] + design.covariates.shape[1]
        return number * (1.0 if usual is None else float(usual.mean()))

    def _unevenness(self, squares: Floats, model: Floats) -> Floats:
        """How much noisier than all rows each experiment's strata are, or else the controls."""
        design = self.design
        unit = ratio(model.sum(axis=0), squares.sum(axis=0))
        scale = ratio(np.array(self.screen.rows.rows), model.sum(axis=0))
        sums = Sums(squares * unit * scale, model * scale, counts=False)
        local = fit_reference(design, sums, np.ones(model.shape, bool)).means
        in_strata = ratio(design.carried.T @ (local * model), design.carried.T @ model)
        controls = design.carried @ design.controls.astype(float)
        among = ratio(controls @ sums.totals, controls @ (sums.exposures * local.clip(0)) + 1)
        return np.maximum(in_strata, 1) * np.maximum(among, 1)

    def _dependence(self, terms: Floats) -> Floats:
        """How much dependence between rows multiplies a variance by.

        It is seen in the sums over clusters within each experiment, or over stretches of time.
        """
        rows, dependence = self.screen.rows, self.screen.rows.dependence
        if dependence is None:
            return np.ones(1)
        fitted = 1 if self.design.overlapping else len(rows.sizes)
        if dependence.lags:
            lost = min(fitted * (dependence.lags + 1) / dependence.size, 0.5)
        else:
            members, experiments = self.screen.carried.nonzero()
            cells = experiments * np.int64(dependence.size) + dependence.groups[members]
            units, terms = np.unique(cells, return_inverse=True)[1], terms[members]
            dependence = dependence._replace(groups=units, size=int(units.max()) + 1)
            lost = fitted / dependence.size
        variances = (independent_sums(dependence, terms.T) ** 2).sum(axis=1) / max(1 - lost, 1e-9)
        return np.maximum(ratio(variances, _total(terms, terms)), 1)


def compare_experiments(screen: Screen) -> ScreenEffects:
    """Test each variable in each experiment."""
    counts = read_counts(screen)
    comparison = ScreenComparison(screen, counts)
    if (isolated := np.flatnonzero(comparison.design.isolated())).size:
        warn(
            f"Nothing can be said of {listing(screen.experiments[e] for e in isolated)}: each "
            "needs control rows, or two other experiments, at the same levels of any controls."
        )
    if counts is not None and len(counts.panel):
        comparison.allow_for_depth(counts)
    shape = comparison.aimed.shape
    level, spread, moved = np.empty(shape), np.zeros(shape), np.empty(shape, bool)
    for part, values in comparison.blocks():
        if counts is None:
            values = measure_sides(values).standardise(values).clip(-1e9, 1e9)
            values /= np.sqrt(4 + values * values)
            spread[:, part] = comparison.compare(values**2, part)[0].scores
        found, moved[:, part] = comparison.compare(values, part)
        level[:, part] = found.scores
    level /= np.maximum(spreads(level, shared=True), 1)
    log_ps = normal_log_p(level)
    if counts is None:
        spread /= np.maximum(spreads(spread, shared=True), 1)
        log_ps = np.minimum(
            log_ps - np.log(1 - _SPREAD_SHARE), normal_log_p(spread) - np.log(_SPREAD_SHARE)
        ).clip(max=0)
    return ScreenEffects(log_ps, level, lambda: _plain_shifts(comparison, moved, log_ps))


def _contrast(
    design: ScreenDesign, sums: Sums, noise: Noise, variables: Bools, moved: Bools
) -> Contrasts:
    return contrast(design, sums.take(variables), noise.take(variables), moved)


def _jointly(carried: sparse.csr_array, shifts: Floats) -> Floats:
    """Each guide's own part in these shifts, in which those that go together show each other's."""
    sizes = carried.sum(axis=0)
    shares = sizes / carried.shape[0]

    def gram(parts: Floats) -> Floats:
        # The ridge shares a shift between guides that always go together.
        return carried.T @ (carried @ parts - shares @ parts) + 0.1 * sizes * parts

    operator = LinearOperator((len(sizes),) * 2, gram, dtype=float)
    return cg(operator, sizes * (1 - shares) * shifts)[0]


def _total(first: Floats, second: Floats) -> Floats:
    """The sum of their product over the rows."""
    return np.einsum("ij,ij->j", first, second)


def _plain_shifts(
    comparison: ScreenComparison, moved: Bools, log_ps: Floats
) -> tuple[Floats, np.ndarray]:
    """The usual rows are those of the controls, and of the experiments that moved least."""
    screen, design = comparison.screen, comparison.design
    order = np.lexsort([-log_ps.min(axis=1), ~screen.controls])
    enough = np.searchsorted(np.cumsum(screen.sizes[order]), _USUAL_ROWS) + 1
    usual = screen.carried[:, order[:enough]].sum(axis=1) > 0
    kept = np.flatnonzero(usual)[:: usual.sum() * moved.shape[1] // _MOST_USUAL_CELLS + 1]
    shifts, sample = np.empty(moved.shape), np.empty((moved.shape[1], len(kept)), np.float32)
    for part, values in comparison.blocks():
        if comparison.counts is None:
            values -= np.fmin.reduce(values, axis=1, keepdims=True)
            values /= np.fmax.reduce(values, axis=1, keepdims=True) + 1e-300
        sums, noise, residuals = comparison.measure(values, moved[:, part], usual)
        shifts[:, part] = contrast(design, sums, noise, moved[:, part]).ratios
        sample[part] = residuals()[kept].T
    return shifts, sample
