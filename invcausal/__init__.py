"""Causal discovery via invariance."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from invcausal import estimators, simulate
    from invcausal.data.messages import DataWarning
    from invcausal.discovery.contexts import context_variables
    from invcausal.discovery.discover import discover
    from invcausal.discovery.hidden import hidden_icp
    from invcausal.discovery.icp import icp
    from invcausal.discovery.irm import irm
    from invcausal.discovery.irm_result import IRMResult
    from invcausal.discovery.jci import jci
    from invcausal.discovery.jci_result import JCIResult
    from invcausal.discovery.lcd import lcd
    from invcausal.discovery.result import ICPResult
    from invcausal.discovery.single import invariance_test
    from invcausal.graphs.draw import draw

__version__ = "0.2.0"
__all__ = [
    "DataWarning",
    "ICPResult",
    "IRMResult",
    "JCIResult",
    "context_variables",
    "discover",
    "draw",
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
    "DataWarning": "data.messages",
    "ICPResult": "discovery.result",
    "IRMResult": "discovery.irm_result",
    "JCIResult": "discovery.jci_result",
    "context_variables": "discovery.contexts",
    "discover": "discovery.discover",
    "draw": "graphs.draw",
    "hidden_icp": "discovery.hidden",
    "icp": "discovery.icp",
    "invariance_test": "discovery.single",
    "irm": "discovery.irm",
    "jci": "discovery.jci",
    "lcd": "discovery.lcd",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'invcausal' has no attribute {name!r}")
    if name in _HOMES:
        return getattr(import_module(f"invcausal.{_HOMES[name]}"), name)
    return import_module(f"invcausal.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
