"""The linear test's bounds, as a search uses them."""

from functools import partial

import numpy as np

from invcausal._models.linear.bounds import branch_linear
from invcausal._models.linear.fourth_moments import fourth_moment_work
from invcausal._models.linear.heavy_tails import tighten
from invcausal._models.linear.kurtosis import Allowances, new_references
from invcausal._models.nested.explorer import Branch, Explorer
from invcausal._models.nested.model import NestedModel


class LinearExplorer(Explorer):
    """It measures the kurtosis of a few residuals, and brackets that of the others."""

    def __init__(self, model: NestedModel, allowances: Allowances) -> None:
        super().__init__(model)
        self.allowances = allowances
        self.tightening_work = 1e8 + fourth_moment_work(*model.data.values.shape)

    def new_branch(self) -> Branch:
        references, boxes = (
            new_references(self.allowances.rows),
            np.empty((3, len(self.model.data.sizes))),
        )
        pass_cost = round(self.model.pass_work(self.variables) / self.node_work)
        return partial(branch_linear, self.allowances, references, boxes, pass_cost)

    def tighten(self) -> None:
        rows = tighten(self.allowances.rows, self.model.data, self.model.moments)
        self.allowances = self.allowances._replace(rows=rows)
