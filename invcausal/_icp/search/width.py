"""What to do with more columns than a search over all of them can take."""

from invcausal._data.moments import gram_cells
from invcausal._data.problem import Problem
from invcausal._icp.search.ranking import MOST_SHORTLISTED, shortlist
from invcausal._models.choice import Choice

MOST_COLUMNS = 500
_MOST_GRAM_CELLS = 20_000_000


def too_wide(data: Problem) -> bool:
    """Whether the columns are too many for a search over all of them."""
    columns = len(data.values) - 1
    return columns > MOST_COLUMNS or (
        columns > MOST_SHORTLISTED and gram_cells(data) > _MOST_GRAM_CELLS
    )


def narrowed(choice: Choice) -> tuple[Choice, list[int] | None]:
    """The same models on a shortlist of the variables, and that list, if a regression on them all
    is out of reach or too loose to rank them by."""
    data = choice.model.data
    loose = 2 * len(data.values) > data.rows > 2 * len(data.sizes) + 8
    if not (loose or too_wide(data)):
        return choice, None
    kept = shortlist(data)
    return choice.on(lambda data: data.select(kept)), kept
