"""Independence where one environment lacks the last variable."""

import numpy as np

from invcausal.data.arrays import Floats, Ints
from invcausal.data.contexts import System
from invcausal.invariance.independence import LinearIndependence


class UnlabelledIndependence(LinearIndependence):
    """A question that names the last variable goes to the other environments. There the context of
    the one that lacks it never varies, so a question that names both has no answer."""

    def __init__(self, system: System, source: System) -> None:
        super().__init__(system, True)
        self.source = LinearIndependence(source, True)

    def levels(self, questions: Ints, floor: float) -> Floats:
        labelled, levels = (
            (questions == self.system.variables - 1).any(axis=1),
            np.empty(len(questions)),
        )
        levels[labelled] = self.source.levels(questions[labelled], floor)
        levels[~labelled] = super().levels(questions[~labelled], floor)
        return levels
