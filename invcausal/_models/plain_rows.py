"""For the tests that need independent rows of equal weight."""

from dataclasses import replace

from invcausal._data.neighbours import DETECTED
from invcausal._data.problem import Problem

_MOST_ABSORBED = 0.05
_ADVICE = "Use test='auto' or 'nonlinear'"


def as_plain_rows(data: Problem) -> Problem:
    """Refuse weights and dependence that the user declared. Of detected dependence, say so."""
    if data.weights is not None:
        raise ValueError(f"This test cannot allow for weights. {_ADVICE}.")
    if data.dependence is None:
        return data
    if not data.detected:
        raise ValueError(
            f"This test cannot allow for the dependence that cluster or time declares. {_ADVICE}, "
            "or pass cluster=False if the rows are independent."
        )
    note = f"{DETECTED} This test cannot allow for that, so it may reject the true set. {_ADVICE}."
    notes = tuple(note if own.startswith(DETECTED) else own for own in data.notes)
    return replace(data, dependence=None, notes=notes)


def require_few_controls(data: Problem) -> None:
    """Refuse controls that take so much of the noise that the residuals understate it."""
    if data.absorbed is not None and data.absorbed.mean() > _MOST_ABSORBED:
        raise ValueError(
            f"This test cannot allow for controls with {round(data.absorbed.sum()):,} levels and "
            f"columns in {data.rows:,} rows. {_ADVICE}."
        )
