"""Each of the routines, for whichever law a likelihood has.

The law's class picks the routine when a kernel is compiled, so a call compiles only its own law.
"""

from collections.abc import Callable
from typing import Any

from invcausal._linalg.jit import by_class
from invcausal._models.glm.laws import canonical, conditional, cox, multinomial, ordinal
from invcausal._models.glm.state import Canonical, Classes, Comparisons, Cuts, Events

_LAWS = {
    Canonical: canonical,
    Classes: multinomial,
    Cuts: ordinal,
    Events: cox,
    Comparisons: conditional,
}


def _of_its_law(name: str) -> Callable[..., Any]:
    return by_class({law: getattr(module, name) for law, module in _LAWS.items()})


take_scores = _of_its_law("scores")
apply_information = _of_its_law("information")
add_influence = _of_its_law("add_influence")
take_deviance = _of_its_law("deviance")
