"""X for a user's own module, which may have any shape."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from invcausal._data.table import Table
from invcausal._data.validators import require


def as_tensor(X: Any, module: nn.Module) -> Tensor:
    """A copy of X in the module's precision. Integers stay so if it has an embedding to index."""
    valid = isinstance(module, nn.Module) and any(own.requires_grad for own in module.parameters())
    require("module", module, valid, "a torch.nn.Module with parameters to train")
    array = X.toarray() if issparse(X) else np.asarray(X)
    if array.dtype == object and nw.dependencies.is_into_dataframe(X):
        array = pd.DataFrame(array).apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise ValueError(
            f"With a module, X must be numbers in two or more dimensions, rows first; got "
            f"{array.dtype} in the shape {array.shape}. Encode any labels first."
        )
    embeds = any(isinstance(own, nn.Embedding | nn.EmbeddingBag) for own in module.modules())
    dtype = torch.long if embeds and array.dtype.kind in "iu" else next(module.parameters()).dtype
    inputs = torch.tensor(np.ascontiguousarray(array), dtype=dtype)
    if bad := int((~inputs.isfinite()).sum()):
        raise ValueError(f"X has {bad:,} values that are missing, infinite or not numbers.")
    return inputs


def rows_of(X: Any, count: int) -> Table:
    """X with no columns, to check the other arguments' length and index against."""
    return Table([], count, False, X.index if isinstance(X, pd.DataFrame) else None)
