"""Independence where one environment lacks the last variable."""

import numpy as np

from invcausal._data.arrays import Floats, Ints
from invcausal._jci.contexts import System
from invcausal._jci.independence.linear import LinearIndependence


class UnlabelledIndependence(LinearIndependence):
    """A question that names the last variable goes to the other environments. There the context of
    the one that lacks it never varies, so a question that names both has no answer."""

    def __init__(self, system: System, source: System) -> None:
        super().__init__(system, True)
        self.source = LinearIndependence(source, True)

    def log_ps(self, questions: Ints, floor: float) -> Floats:
        labelled, log_ps = (
            (questions == self.system.variables - 1).any(axis=1),
            np.empty(len(questions)),
        )
        log_ps[labelled] = self.source.log_ps(questions[labelled], floor)
        log_ps[~labelled] = super().log_ps(questions[~labelled], floor)
        return log_ps
