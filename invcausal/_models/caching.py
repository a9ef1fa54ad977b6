"""Copies of a test, without what it computed from its data."""

from functools import cached_property
from typing import Any


def uncached(instance: object) -> dict[str, Any]:
    """An object's attributes, less the values of its cached properties."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }
