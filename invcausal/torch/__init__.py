"""IRM with neural networks. This is the only part of invcausal that needs PyTorch."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "invcausal.torch needs PyTorch. Install it with: pip install 'invcausal[torch]'",
        name="torch",
    )

from invcausal.torch._estimators import IRMNetClassifier, IRMNetRegressor
from invcausal.torch._penalty import irm_penalty

__all__ = ["IRMNetClassifier", "IRMNetRegressor", "irm_penalty"]
