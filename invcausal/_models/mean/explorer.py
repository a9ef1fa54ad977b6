"""The mean test's bounds, as a search uses them."""

from functools import partial

from invcausal._models.mean.bounds import branch_mean, new_store
from invcausal._models.mean.references import describe_leverage, new_references
from invcausal._models.mean.spaces import Spaces
from invcausal._models.nested.explorer import Branch, Explorer
from invcausal._models.nested.model import NestedModel


class MeanExplorer(Explorer):
    """It measures the sandwich for a few small sets, which then speak for all that hold them."""

    def __init__(self, model: NestedModel, spaces: Spaces) -> None:
        super().__init__(model)
        columns, rows = model.data.values.shape
        environments = len(model.data.sizes)
        reference_work = (rows + 50 * environments) * (1 + 0.2 * columns + 0.015 * columns**2)
        reference_work += environments * (0.05 * columns**3 + 5 * columns**2)
        space_work = 100 + 20 * columns + 0.2 * columns**2
        self._spaces, self._leverage = spaces, describe_leverage(spaces)
        self._costs = round(reference_work / self.node_work), round(space_work / self.node_work)

    def new_branch(self) -> Branch:
        references = new_references(self._spaces, *self._leverage)
        return partial(branch_mean, self._spaces, new_store(self._spaces, references, *self._costs))
