"""Numbers and intervals as short plain text."""

import math

# In place of an interval of [0, 0], which would read as proof of no effect.
UNUSED = "in no accepted set"


def format_interval(low: float, high: float) -> str:
    """Write an interval with as few digits as keep its ends apart, and away from zero.

    >>> format_interval(0.4312, 0.5891), format_interval(1.00012e9, 1.00019e9)
    ('[0.43, 0.59]', '[1.00012e9, 1.00019e9]')
    """
    largest = max((abs(end) for end in (low, high) if math.isfinite(end)), default=0.0)
    place = _exponent(largest) - (2 if 1 <= largest < 1000 else 1)
    if 0 < high - low < math.inf:
        place = min(place, _exponent((high - low) / 3))
    return f"[{format_number(low, place)}, {format_number(high, place)}]"


def format_number(value: float, place: int | None = None) -> str:
    """Round to the decimal `place` (-2 for hundredths), or else to two significant digits."""
    if value == 0:
        return "0"
    if not math.isfinite(value):
        return str(value)
    exponent = _exponent(value)
    place = exponent - 1 if place is None else min(place, exponent)
    if -4 <= exponent < 6:
        return f"{value:.{max(-place, 0)}f}"
    mantissa, power = f"{value:.{exponent - place}e}".split("e")
    return f"{mantissa}e{int(power)}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0


def format_probability(probability: float) -> str:
    """Two decimals, but never a claim of certainty."""
    return (
        "> 0.99" if probability > 0.99 else "< 0.01" if probability < 0.01 else f"{probability:.2f}"
    )
