"""Other packages, which run beside ours where they are installed."""

import math
import shutil
import warnings
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

SKIPPED = math.nan  # in place of a figure; it carries over into ratios

# Each peer's module, by the name that it is installed under.
MODULES = {
    "causalicp": "causalicp",
    "icpy": "icpy",
    "ivmodels": "ivmodels.models",
    "causal-learn": "benchmarks.peer_causal_learn",
    "sempler": "sempler.generators",
    "cvxpy": "cvxpy",
    "dowhy": "dowhy.gcm",
    "gnies": "gnies",
    "graphical-model-learning": "benchmarks.peer_igsp",
}


def installed(name: str) -> bool:
    return any(find_spec(name.replace("-", joint)) for joint in ("", "_"))


def peer(name: str) -> ModuleType | None:
    """The module to call, or None if the peer is not installed."""
    with warnings.catch_warnings(action="ignore"):
        return import_module(MODULES[name]) if installed(name) else None


def missing(rscript: str) -> list[str]:
    """The peers that will be skipped."""
    return [name for name in MODULES if not installed(name)] + ["R"] * (not shutil.which(rscript))
