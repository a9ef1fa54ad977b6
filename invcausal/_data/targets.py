"""Reading `targets`: the variables that each environment is known to act on."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any


def listed_targets(targets: Any, columns: tuple[Hashable, ...]) -> dict[Hashable, list[Hashable]]:
    """The option `targets`, with a lone name made a list."""
    if not isinstance(targets, Mapping | None):
        raise TypeError(
            "targets must map each environment to the columns that it acts on, such as "
            f"{{'knockout': ['gene']}}; got {type(targets).__name__}."
        )

    def several(names: Any) -> bool:
        single = isinstance(names, str) or (isinstance(names, tuple) and names in columns)
        return isinstance(names, Iterable) and not single

    return {key: list(own) if several(own) else [own] for key, own in (targets or {}).items()}
