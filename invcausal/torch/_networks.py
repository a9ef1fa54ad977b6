"""Building a network, and reading its outputs and the features of its last layer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from invcausal._data.arrays import Floats

_ROWS_AT_ONCE = 2048


def perceptron(inputs: int, hidden: tuple[int, ...], outputs: int, dropout: float) -> nn.Sequential:
    """ReLU layers with Glorot's uniform weights and no initial bias."""
    layers: list[nn.Module] = []
    for before, after in zip((inputs, *hidden), (*hidden, outputs), strict=True):
        linear = nn.Linear(before, after)
        nn.init.xavier_uniform_(linear.weight)
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU(inplace=True), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


class Reading(NamedTuple):
    """What a network computes for some rows, on the CPU."""

    outputs: Tensor  # (rows, outputs)
    features: Floats | None  # (rows, features): the inputs of the last nn.Linear to run, if any


def outputs_of(network: nn.Module, inputs: Tensor) -> Tensor:
    """The outputs as (rows, outputs)."""
    outputs = network(inputs)
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
        raise ValueError("module must return one tensor, with a row for each row of its input.")
    return outputs.reshape(len(inputs), -1)


@torch.no_grad()
def read(network: nn.Module, inputs: Tensor) -> Reading:
    """Run a network in evaluation mode, a batch at a time."""
    device = next(network.parameters()).device
    seen: dict[str, Tensor] = {}
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: seen.update(last=given[0]))
        for layer in network.modules()
        if isinstance(layer, nn.Linear)
    ]
    outputs, features = [], []
    try:
        for batch in inputs.split(_ROWS_AT_ONCE):
            outputs.append(outputs_of(network.eval(), batch.to(device)).cpu())
            if seen and len(seen["last"]) == len(batch):
                features.append(seen["last"].reshape(len(batch), -1).cpu().double().numpy())
    finally:
        for hook in hooks:
            hook.remove()
    return Reading(torch.cat(outputs), np.vstack(features) if features else None)
