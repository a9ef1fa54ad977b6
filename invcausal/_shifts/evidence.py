"""From a problem to what the score needs, in an order that the data themselves decide.

The search is random, and its filter takes one environment after another. So variables, levels and
environments are first sorted by their moments: then no name, unit or order can change the result.
"""

from typing import NamedTuple

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._data.baseline import default_baseline, mechanisms
from invcausal._data.gram import partial_correlations
from invcausal._data.moments import POOLED, SEPARATE, WITHIN, Moments
from invcausal._data.problem import Problem, offsets
from invcausal._shifts.bulk import two_valued
from invcausal._shifts.knowledge import Knowledge
from invcausal._shifts.mechanisms import FIRST_HETEROGENEITY
from invcausal._shifts.score import ACTED_ON, IMPOSSIBLE, Evidence

_MOST_ANCHORS = 12
_FEWEST_TO_HOLD = 10  # in fewer rows, a column may be constant by chance


class Sorted(NamedTuple):
    """The evidence, and where its variables and environments stand in the problem."""

    evidence: Evidence
    variables: Ints
    columns: Ints  # one level of each categorical variable is left out
    environments: Ints
    affinity: Floats  # (variables, variables): the z of a partial correlation, to start from
    units: Floats  # by variable: the factor that took its first column to the moments' scale


def sort_evidence(
    data: Problem,
    moments: Moments,
    knowledge: Knowledge,
    among: int,
    max_size: int | None,
    level_rows: Ints | None = None,
) -> Sorted:
    """`data` has all its levels, and its outcome counts as one more variable if it has one.

    Out of `among` variables, each number of parents up to `max_size` is half as likely as the last.
    `level_rows` is what each environment is worth for its means, if that is more than its rows.
    """
    columns, sizes = len(data.values), moments.rows
    owners = np.append(data.owners, np.full(columns - len(data.owners), len(data.names)))
    within = np.diag(moments.grams[WITHIN]) / max(moments.freedom[WITHIN], 1)
    overall = np.diag(moments.grams[POOLED]) / moments.freedom[POOLED]
    pooled = moments.correlation(POOLED)[0]
    keys = np.round((pooled**2).sum(axis=0) + within / (overall + 1e-300) / np.pi, 8)
    variables = np.argsort(np.bincount(owners, keys).round(6), kind="stable")
    # Of a variable's levels, the one that varies most is left out.
    rank = np.argsort(variables)[owners]
    order = np.lexsort([keys, -overall.round(9) * (np.bincount(owners)[owners] > 1), rank])
    first = np.append(True, np.diff(rank[order]) > 0)
    order = order[~(first & (np.bincount(owners)[owners[order]] > 1))]
    starts = offsets(np.bincount(rank[order]))

    baseline = knowledge.baseline
    anchors = _MOST_ANCHORS if baseline is None else 1
    if baseline is None:
        baseline = default_baseline(
            sizes, mechanisms(moments, owners), (knowledge.roles == ACTED_ON).any(axis=0)
        )
    offset = (moments.means**2 / (overall + 1e-300)).sum(axis=1).round(8)
    environments = np.lexsort([offset, -sizes, np.arange(len(sizes)) != baseline])
    grams = moments.grams[np.ix_(SEPARATE + environments, order, order)].transpose(1, 2, 0).copy()

    correlation = moments.correlation(WITHIN)[0][np.ix_(order, order)]
    partial = partial_correlations(correlation, sizes.sum()) * np.sqrt(moments.freedom[WITHIN])
    affinity = np.maximum.reduceat(np.maximum.reduceat(partial, starts[:-1]), starts[:-1], axis=1)

    binary = two_valued(data.values)[order]
    constant = np.einsum("iie->ie", grams) == 0
    held = constant & ~binary[:, None] & (sizes[environments] >= _FEWEST_TO_HOLD)
    counts = np.arange(len(variables) + 1)
    size_prior = np.cumsum(np.log(np.maximum(counts, 1) / np.maximum(among - counts, 1) / 2))
    size_prior -= size_prior[0]
    size_prior[counts > (len(counts) if max_size is None else max_size)] = IMPOSSIBLE
    evidence = Evidence(
        grams=grams,
        pooled=grams.sum(axis=2),
        means=moments.means[np.ix_(environments, order)].T.copy(),
        sizes=sizes[environments].astype(float),
        level_sizes=(sizes if level_rows is None else level_rows)[environments].astype(float),
        log_sizes=np.log(sizes[environments] + 1.0),
        starts=starts,
        within=within[order],
        overall=overall[order],
        least=np.where(binary, 1e-2, 1e-8) * within[order] + 1e-200,
        has_spread=~binary,
        counted=1.0 * ~(held | (within[order] == 0)[:, None]),
        roles=knowledge.roles[np.ix_(variables, environments)],
        anchors=anchors,
        size_prior=size_prior,
        heterogeneity=FIRST_HETEROGENEITY,
    )
    return Sorted(
        evidence, variables, order, environments, affinity, moments.scale[order[starts[:-1]]]
    )
