"""Causal discovery via invariance."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invcausal import estimators, simulate
    from invcausal._answers.changes import ChangesResult, changes
    from invcausal._answers.effects import EffectsResult, effects
    from invcausal._data.messages import DataWarning
    from invcausal._discover.call import discover
    from invcausal._icp.call import icp
    from invcausal._icp.hidden import hidden_icp
    from invcausal._icp.result import ICPResult
    from invcausal._icp.single_set import invariance_test
    from invcausal._irm.call import irm
    from invcausal._irm.result import IRMResult
    from invcausal._jci.call import jci
    from invcausal._jci.context_frame import context_variables
    from invcausal._jci.lcd import lcd
    from invcausal._jci.result import JCIResult
    from invcausal._plotting.draw import draw

__version__ = "0.4.0"
__all__ = [
    "ChangesResult",
    "DataWarning",
    "EffectsResult",
    "ICPResult",
    "IRMResult",
    "JCIResult",
    "changes",
    "context_variables",
    "discover",
    "draw",
    "effects",
    "estimators",
    "hidden_icp",
    "icp",
    "invariance_test",
    "irm",
    "jci",
    "lcd",
    "simulate",
]

# Loaded on first use, so that a call pays only for the libraries that it needs.
_HOMES = {
    "ChangesResult": "_answers.changes",
    "DataWarning": "_data.messages",
    "EffectsResult": "_answers.effects",
    "ICPResult": "_icp.result",
    "IRMResult": "_irm.result",
    "JCIResult": "_jci.result",
    "changes": "_answers.changes",
    "context_variables": "_jci.context_frame",
    "discover": "_discover.call",
    "draw": "_plotting.draw",
    "effects": "_answers.effects",
    "hidden_icp": "_icp.hidden",
    "icp": "_icp.call",
    "invariance_test": "_icp.single_set",
    "irm": "_irm.call",
    "jci": "_jci.call",
    "lcd": "_jci.lcd",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'invcausal' has no attribute {name!r}")
    if name in _HOMES:
        return getattr(import_module(f"invcausal.{_HOMES[name]}"), name)
    return import_module(f"invcausal.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
