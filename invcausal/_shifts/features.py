"""What a scientist would ask about each proposed edge, and about each seeming change.

The answers are numbers, from which `rule.py` makes a probability. None decides anything alone.
Counts and statistics are on a logarithmic scale, so that the first witness matters the most.
Below, a is the cause of each proposed edge, and b its effect.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from invcausal._data.arrays import Bools, Floats, Ints
from invcausal._data.gram import unit_diagonal
from invcausal._data.subsets import ancestry, padded_sets
from invcausal._shifts.curves import Curves
from invcausal._shifts.mechanisms import LEAST_DRIFT, Moves, by_pair, by_variable, z_scores
from invcausal._shifts.rivals import Rivals
from invcausal._shifts.rule import Features
from invcausal._shifts.score import ACTED_ON, Evidence, Mechanisms, score_sets
from invcausal._shifts.search import unshielded


@dataclass(frozen=True)
class Questions:
    """All that has been fitted. Edges are indexed by (cause, effect)."""

    evidence: Evidence
    allowed: Bools
    posterior: Floats  # of each edge, if the lines are right and nothing is hidden
    rivals: Rivals
    mechanisms: Mechanisms  # given the edges that beat their rivals
    moves: Moves
    curves: Curves

    def about_edges(self, a: Ints, b: Ints) -> Features:
        """The features of these edges."""
        return (
            self._ask_the_model(a, b)
            | self._ask_the_experiments(a, b)
            | self._ask_the_graph(a, b)
            | self._ask_the_rows(a, b)
            | self._about_the_table(len(a))
        )

    def about_changes(self, j: Ints, e: Ints) -> Features:
        """The features of these variables' changes in these environments."""
        evidence, found, curves = self.evidence, self.mechanisms.found, self.curves
        level, spread = z_scores(evidence, found)
        size = np.hypot(curves.levels, curves.spreads)
        parents_moved = by_variable(evidence, np.nan_to_num(found.parents_moved))
        return {
            "posterior": _logit(self._changed[j, e]),
            "z of the level": np.log1p(level[j, e]),
            "z of the spread": np.log1p(spread[j, e]),
            "z of the level, with curves": np.log1p(curves.levels[j, e]),
            "z beside the environment's largest": size[j, e] / (size.max(axis=0)[e] + 1),
            "held constant": 1 - by_variable(evidence, evidence.counted)[j, e],
            "the variable moved": self.moves.moved[j, e],
            "first mover": self.moves.first[j, e],
            "its parents moved": parents_moved[j, e],
            "its parents changed": np.log1p((self._direct.T @ self._changed)[j, e]),
            "changes in the environment": np.log1p(self._changed_with_curves.sum(axis=0))[e],
            "moves in the environment": np.log1p(self.moves.moved.sum(axis=0))[e],
            "changes of the variable": np.log1p(self._changed.sum(axis=1))[j],
            "in the baseline": 1.0 * (e == 0),
            "known target": 1.0 * evidence.roles[j, e],
            "bend": np.log(curves.bend[j] + 0.01),
            "categorical": 1.0 * self._categorical[j],
        } | self._about_the_table(len(j))

    def _ask_the_model(self, a: Ints, b: Ints) -> Features:
        """How sure is the model of the edge, of its direction, and that it is no hidden cause?"""
        posterior = self.posterior
        is_a, is_b = (np.arange(len(posterior))[:, None] == end for end in (a, b))
        others = self._direct[:, b] & ~is_a
        # Given the parents of both, either direction fits the dependence, so only changes count.
        both = (others | self._direct[:, a]) & ~is_a & ~is_b
        its_own = self._direct[:, a] & ~is_b
        families = [others | is_a, others, both | is_a, both]  # of the effect
        families += [its_own | is_b, its_own, both | is_b, both]  # of the cause
        flat = self.evidence._replace(size_prior=np.zeros_like(self.evidence.size_prior))
        scores = score_sets(
            flat, np.concatenate([b] * 4 + [a] * 4), padded_sets(np.hstack(families).T)
        )
        need, forward, reverse, backward = np.subtract(*scores.reshape(4, 2, len(a)).swapaxes(0, 1))
        by_path = (posterior[a] * posterior.T[b]).max(axis=1)
        return {
            "posterior": _logit(posterior[a, b]),
            "posterior of the reverse": _logit(posterior[b, a]),
            "posterior, or of a path": _logit(np.maximum(posterior[a, b], by_path)),
            "log odds against no edge": _signed_log(need),
            "log odds against the reverse": _signed_log(need - reverse) * self.allowed[b, a],
            "the same, from changes alone": _signed_log(forward - backward) * self.allowed[b, a],
            "the reverse is ruled out": (~self.allowed[b, a]).astype(float),
            "beats a hidden cause": self._direct[a, b].astype(float),
            "log odds against a hidden cause": _signed_log(self.rivals.odds[a, b].clip(0)),
        }

    def _ask_the_experiments(self, a: Ints, b: Ints) -> Features:
        """Did the effect follow when the cause was moved? Did either ever move alone?"""
        moved, first, changed = self.moves.moved, self.moves.first, self._changed_with_curves
        together, origin = moved[a] * moved[b], self._origins
        alone = changed / np.maximum(changed.sum(axis=0), 1)  # the environment changed little else
        untouched = np.minimum(len(moved) - moved.sum(axis=0), 6) / 6
        # A known target counts the less, the more there are in its environment.
        acted_on = self.evidence.roles == ACTED_ON
        aimed = acted_on[a] * ~acted_on[b] / np.maximum(acted_on.sum(axis=0), 1)
        new_slopes = by_variable(self.evidence, self.mechanisms.found.new_slopes)
        foretold, upstream = self._foretold(a, b), (ancestry(self._direct).T @ origin)[a]
        return {
            "first mover, followed": (first[a] * moved[b]).max(axis=1),
            "first mover, not followed": (first[a] * (1 - moved[b])).max(axis=1),
            "origin of a change, followed": (together * changed[a] * origin[a]).max(axis=1),
            "followed while others stayed": (
                together * alone[a] * (1 - changed[b]) * untouched
            ).max(axis=1),
            "changed, not followed": _count(moved[a] * changed[a] * (1 - moved[b])),
            "known target, followed": (aimed * moved[b]).max(axis=1),
            "known target, followed while others stayed": (aimed * moved[b] * untouched).max(
                axis=1
            ),
            "known target, not followed": (aimed * (1 - moved[b])).max(axis=1),
            "followed as foretold, at best": (foretold * origin[a]).max(axis=1),
            "followed as foretold, in all": _count(foretold * origin[a]),
            "followed as foretold, from upstream": (foretold * (upstream - origin[a])).max(axis=1),
            "effect moved alone": _count(moved[b] * (1 - moved[a])),
            "effect changed alone": (moved[b] * alone[b] * (1 - moved[a])).max(axis=1),
            "both changed": _count(changed[a] * changed[b]),
            "effect changed as the cause moved": (
                _count(moved[a] * self._changed[b]) - _count(moved[a])
            ),
            "effect's slopes changed": _count(new_slopes[b] * (1 - origin[b])),
        }

    def _ask_the_graph(self, a: Ints, b: Ints) -> Features:
        """Does dependence alone show the direction? Is the pair part of a tangle?"""
        likely, adjacent, correlations = self._likely, self._adjacent, self._correlations

        def unrelated(end: Ints, other: Ints) -> Floats:
            """The columns free of one end, which the other would have passed on to it."""
            expected = correlations[other] * correlations[a, b][:, None] * self._rows**0.5
            return _count(self._independent[end] * _beyond(expected, 5))

        noise = np.median(self.mechanisms.found.deviations, axis=1) ** 2
        explained = by_variable(self.evidence, self.evidence.within / (noise + 1e-200))
        return {
            "direction compelled by colliders": 1.0 * _compelled(likely, adjacent)[a, b],
            "columns free of the cause alone": unrelated(a, b),
            "columns free of the effect alone": unrelated(b, a),
            "parents of the cause, apart from the effect": _count(self._direct.T[a] & ~adjacent[b]),
            "common neighbours": _count(adjacent[a] & adjacent[b]),
            "children of the cause": _count(likely[a]),
            "parents of the effect": _count(likely.T[b]),
            "correlation": np.log(correlations[a, b] + 0.02),
            "effect explained": np.log(explained[b].clip(1, 1000)),
            "categorical cause": 1.0 * self._categorical[a],
            "categorical effect": 1.0 * self._categorical[b],
        }

    def _ask_the_rows(self, a: Ints, b: Ints) -> Features:
        """Is the cause still needed once mechanisms bend? Is the effect's noise free of it?"""
        curves = self.curves
        beside_all, strongest = curves.beside_all[a, b], curves.beside_all.max(axis=0)[b]
        asymmetry, shared_spread = self._compare_noises(a, b)
        return {
            "partial correlation": np.log(self._partial_correlations[a, b] + 0.02),
            "gain with curves, over a line": np.log(
                (curves.bent[a, b] + 10) / (curves.straight[a, b] + 10)
            ),
            "gain beside all parents": np.log(beside_all / self._rows + 0.003),
            "gain, over the strongest parent's": np.log((beside_all + 10) / (strongest + 10)),
            "bend": np.log(curves.bend[b] + 0.01),
            "noises less normal this way round": _signed_log(asymmetry * self._rows / 3),
            "noises spread together": np.log1p(shared_spread * self._rows**0.5 / 6),
        }

    def _about_the_table(self, cases: int) -> Features:
        """Do these environments change one thing each, or everything? Is much confounded?"""
        evidence, changed, likely = self.evidence, self._changed, self._likely
        moved, first, usual = self.moves.moved, self.moves.first, evidence.heterogeneity
        size, environments = changed.shape
        pairs, others = size * max(size - 1, 1), max(environments - 1, 1)
        level, _ = z_scores(evidence, self.mechanisms.found)
        new_slopes = by_variable(evidence, self.mechanisms.found.new_slopes)
        children_changed = self._direct @ changed
        answers = {
            "rows": np.log(min(self._rows, 10_000)),
            "columns": np.log(min(size, 30)),
            "environments": np.log(min(environments, 30)),
            "share with known targets": (evidence.roles == ACTED_ON).any(axis=0).mean(),
            "share moved": moved.sum() / size / others,
            "share of first movers": first.max(axis=1).mean(),
            "first movers are the origins": (first * self._origins).sum() / (first.sum() + 0.1),
            "changes in each": np.log(self._changed_with_curves.sum() / others + 0.3),
            "changes of slopes in each": np.log(new_slopes.sum() / others + 0.1),
            "faint changes in each": np.log1p(np.sum((level > 2.5) & (level < 6)) / others),
            "neighbours change together": (children_changed * changed).sum()
            / (self._direct.sum(axis=1) @ changed.sum(axis=1) + 1),
            "rate of change": _logit(np.array(usual.change)),
            "drift": np.log(usual.level_drift / LEAST_DRIFT),
            "mean bend": np.log(self.curves.bend.clip(max=3).mean() + 0.005),
            "hidden causes found": np.log1p(self.rivals.hidden.sum()),
            "hidden causes ruled out": np.log1p(np.sum(likely & (self.rivals.odds > 4))),
            "neighbours of each": np.log(self._adjacent.sum() / size + 0.5),
            "share of pairs adjacent": self._adjacent.sum() / pairs,
            "share of pairs independent": self._independent.sum() / pairs,
            "share of edges weak": np.sum(likely & (self._partial_correlations < 0.2))
            / (likely.sum() + 1),
        }
        return {f"table: {name}": np.full(cases, value) for name, value in answers.items()}

    def _foretold(self, a: Ints, b: Ints) -> Floats:
        """By edge and environment: how much of the effect's move the cause's own foretells, beside
        what the mechanism leaves unexplained."""
        evidence, shifts, starts = self.evidence, self.moves.shifts, self.evidence.starts
        unit = np.median(self.mechanisms.found.deviations, axis=1, keepdims=True)
        unit += 0.01 * np.sqrt(evidence.within[:, None]) + 1e-100
        slopes, pushes = self.mechanisms.slopes / unit, np.empty((len(a), len(evidence.sizes)))
        for push, cause, effect in zip(pushes, a, b, strict=True):
            columns = slice(*starts[cause : cause + 2])
            push[:] = (
                (slopes[slice(*starts[effect : effect + 2]), columns] @ shifts[columns]) ** 2
            ).sum(axis=0)
        move, miss = (self._lengths(values / unit)[b] for values in (shifts, self._misses))
        return np.log1p(np.minimum(np.sqrt(pushes), move) / (miss + self._chance + 0.02))

    def _compare_noises(self, a: Ints, b: Ints) -> tuple[Floats, Floats]:
        """How much further from normal the two noises are than they would be in reverse; and the
        covariance of their squares.

        Reversing the edge rotates the pair of noises, and a mixture of independent noises is closer
        to normal than they are (Hyvärinen and Smith 2013).
        """
        noises, firsts = self.curves.noises.clip(-4, 4), self.evidence.starts[:-1]
        squares = noises * noises
        m21, m22, m31 = (
            left @ right.T / noises.shape[1]
            for left, right in [(squares, noises), (squares, squares), (squares * noises, noises)]
        )

        def negentropy(u: Floats | float, v: Floats | float) -> Floats:
            """Of u times the cause's noise plus v times the effect's, from its cumulants."""
            third = (
                u**3 * m21[a, a] + 3 * u * v * (u * m21[a, b] + v * m21[b, a]) + v**3 * m21[b, b]
            )
            fourth = u**4 * m22[a, a] + 6 * (u * v) ** 2 * m22[a, b] + v**4 * m22[b, b]
            fourth += 4 * u * v * (u**2 * m31[a, b] + v**2 * m31[b, a])
            return third**2 / 12 + (fourth - 3) ** 2 / 48

        sine = (
            np.sign(self.mechanisms.slopes[firsts[b], firsts[a]]) * self._partial_correlations[a, b]
        )
        cosine = np.sqrt(1 - sine**2)
        gain = (
            negentropy(1, 0)
            + negentropy(0, 1)
            - negentropy(sine, cosine)
            - negentropy(cosine, -sine)
        )
        variances = squares.mean(axis=1)
        quantities = ~(self._categorical[a] | self._categorical[b])
        return gain * quantities, np.abs(m22[a, b] - variances[a] * variances[b])

    def _lengths(self, values: Floats) -> Floats:
        """By variable, from values by column."""
        return np.sqrt(np.add.reduceat(values**2, self.evidence.starts[:-1]))

    @cached_property
    def _rows(self) -> float:
        return float(self.evidence.sizes.sum())

    @cached_property
    def _chance(self) -> Floats:
        """The standard error of an environment's mean less the baseline's, for unit noise."""
        return np.sqrt(1 / self.evidence.level_sizes + 1 / self.evidence.level_sizes[0])

    @cached_property
    def _categorical(self) -> Bools:
        return ~self.evidence.has_spread[self.evidence.starts[:-1]]

    @cached_property
    def _likely(self) -> Bools:
        return self.posterior > 0.5

    @cached_property
    def _direct(self) -> Bools:
        return self.rivals.odds > 0

    @cached_property
    def _adjacent(self) -> Bools:
        return self.posterior + self.posterior.T > 0.5

    @cached_property
    def _correlations(self) -> Floats:
        """Their sizes, within environments."""
        return by_pair(self.evidence, np.abs(unit_diagonal(self.evidence.pooled)[0]))

    @cached_property
    def _independent(self) -> Floats:
        varies = self._correlations.diagonal() > 0
        return (1 - _beyond(self._correlations * self._rows**0.5, 2.5)) * varies * varies[:, None]

    @cached_property
    def _partial_correlations(self) -> Floats:
        return np.sqrt(self.curves.straight / (self.curves.straight + self._rows))

    @cached_property
    def _changed(self) -> Floats:
        """By variable and environment: the chance that a straight mechanism changes."""
        return by_variable(self.evidence, self.mechanisms.found.changed)

    @cached_property
    def _changed_with_curves(self) -> Floats:
        """The same, less the changes that a bend explains. It cannot if the parents stayed put."""
        found = self.mechanisms.found
        stays = _beyond(np.hypot(self.curves.levels, self.curves.spreads), 4)
        unbent = found.new_slopes * (1 - np.nan_to_num(found.parents_moved))
        unbent = by_variable(self.evidence, np.maximum(unbent, 1 - self.evidence.counted))
        return self._changed * np.maximum(stays, unbent)

    @cached_property
    def _misses(self) -> Floats:
        """By column and environment: the part of the shift that the parents do not explain."""
        return np.where(self.evidence.counted > 0, self.mechanisms.found.misses, self.moves.shifts)

    @cached_property
    def _origins(self) -> Floats:
        """Each variable's share of what an environment's shifts leave unexplained."""
        spreads = np.sqrt(self.evidence.within[:, None]) + 1e-100
        squares = self._lengths((self._misses / spreads).clip(-1e3, 1e3)) ** 2
        return squares / (squares.sum(axis=0) + len(squares) * self._chance**2)


def _compelled(edges: Bools, adjacent: Bools) -> Bools:
    """The edges that colliders direct, and those that follow by Meek's first two rules."""
    apart = (~adjacent & ~np.eye(len(edges), dtype=bool)).astype(np.float32)
    compelled = edges & (unshielded(edges) > 0)
    while True:
        known = compelled.astype(np.float32)
        further = edges & ~compelled & (known.T @ apart + known @ known > 0)
        if not further.any():
            return compelled
        compelled |= further


def _count(chances: Floats | Bools) -> Floats:
    return np.log1p(chances.sum(axis=1))


def _beyond(z: Floats, threshold: float) -> Floats:
    """A soft step from 0 to 1."""
    power = (z / threshold) ** 4
    return power / (1 + power)


def _logit(chances: Floats) -> Floats:
    chances = chances.clip(1e-3, 1 - 1e-3)
    return np.log(chances / (1 - chances))


def _signed_log(values: Floats) -> Floats:
    return np.sign(values) * np.log1p(np.abs(values).clip(max=1e3))
