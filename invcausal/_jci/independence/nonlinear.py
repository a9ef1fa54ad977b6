"""The nonlinear test: what is given enters by splines, as in `icp`'s test of that name."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from invcausal._data.absorption import without_controls
from invcausal._data.arrays import Bools, Floats
from invcausal._data.gram import RANK_TOLERANCE, regress
from invcausal._data.moments import WITHIN, compute_moments, counted_as
from invcausal._data.problem import offsets
from invcausal._data.splines import with_splines
from invcausal._jci.independence.linear import Columns
from invcausal._jci.independence.typed import TypedIndependence

_CURVED = 1e-3  # the level of the test for that


class NonlinearIndependence(TypedIndependence):
    """Each variable may be any smooth sum of functions of those given.

    Two numbers are tested for a trend, and each for a bend in the other.
    """

    name = model_test = "nonlinear"

    def misfits(self, edges: Bools) -> Bools:
        """Also the numbers that their parents' splines fit clearly better than a line does."""
        misfits, (data, moments, _, bends) = super().misfits(edges), self.columns
        correlation, p = moments.correlation(WITHIN)[0], self.system.variables

        def fit(effect: int, columns: list[int]) -> tuple[float, int]:
            weights, rank = regress(correlation, columns, data.starts[effect])
            return max(float(weights @ correlation[data.starts[effect]]), RANK_TOLERANCE), rank

        for effect in np.flatnonzero(bends & edges[:p, :p][bends].any(axis=0)).tolist():
            parents = np.flatnonzero(edges[:p, effect])
            lines = [*data.starts[parents[bends[parents]]], *data.columns(parents[~bends[parents]])]
            (straight, few), (curved, many) = fit(effect, lines), fit(effect, data.columns(parents))
            gain = (moments.freedom[WITHIN] - many) * math.log(straight / curved)
            misfits[effect] |= many > few and chdtrc(many - few, gain) < _CURVED
        return misfits

    @cached_property
    def columns(self) -> Columns:
        """A number has itself, its bend and its splines. Labels keep their indicators."""
        data = self.system.given.with_all_levels()
        splines, blocks, tested, bends = with_splines(data), [], [], []
        for j, levels in enumerate(data.levels):
            plain, basis = (part.values[part.columns([j])] for part in (data, splines))
            curved = not levels and len(basis) > 1
            blocks.append(np.vstack([plain, _bend(plain), basis]) if curved else plain)
            tested.append(len(plain) + curved)
            bends.append(curved)
        wide = replace(data, values=np.vstack(blocks), starts=offsets(list(map(len, blocks))))
        wide = without_controls(wide)
        moments = counted_as(compute_moments(wide), self.system.moments.rows)
        return Columns(wide, moments, np.array(tested), np.array(bends))


def _bend(values: Floats) -> Floats:
    """A bounded distance from the middle, so that no outlier decides."""
    squares = (values - values.mean()) ** 2
    return squares / (squares + 4 * squares.mean())
