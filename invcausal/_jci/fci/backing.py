"""Which edges are safe to call direct causes, where the graph came from data.

The marks take every missing edge at its word, but a hidden cause leaves edges too weak to find.
"""

import numpy as np

from invcausal._budget import Runner
from invcausal._data.arrays import Bools
from invcausal._jci.fci.pag import TAIL, Pag
from invcausal._jci.independence.linear import Independence
from invcausal._jci.proposal import LIKELY, Proposal

_BEYOND_DOUBT = 10.0  # the log odds that are needed once the data show a hidden cause anywhere


def backed_edges(pag: Pag, proposal: Proposal, test: Independence, runner: Runner) -> Bools:
    """Entry [a, b] is whether b follows something that moves a, and a beats a hidden common cause.

    A context's edges need no backing.
    """
    p, backed = test.system.variables, np.ones_like(proposal.edges)
    backed[:p] = False
    for b, a in pag.ends(TAIL):
        backed[a, b] |= any(pag.points(v, a) for v in pag.onward.get((b, a), ()))
    # Where a test has found one of a variable's edges needless, a hidden cause may be at work.
    backed[:p] &= ~pag.untested.any(axis=0)
    wanted = backed[:p, :p].any(axis=0) & ~test.misfits(proposal.edges)[:p]
    if proposal.rivals is not None and wanted.any():
        odds, confounded = proposal.rivals.weigh(wanted, runner)
        backed[:p, :p] &= (odds > (_BEYOND_DOUBT if confounded.any() else LIKELY)) | ~wanted
    return backed
