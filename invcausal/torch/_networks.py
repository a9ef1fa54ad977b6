"""Building a network, and reading its outputs and the features of its last layer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from invcausal._data.arrays import Floats

_ROWS_AT_ONCE = 2048
_GLOBAL_GENERATORS = threading.RLock()


def _generator(rng: np.random.Generator, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


class Dropout(nn.Module):
    """`nn.Dropout` with its own random numbers, where that draws from the whole process's."""

    def __init__(self, share: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.share, self.rng = share, rng

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.share):
            return inputs
        kept, generator = 1 - self.share, _generator(self.rng, inputs.device)
        return inputs * torch.empty_like(inputs).bernoulli_(kept, generator=generator).div_(kept)


def perceptron(
    inputs: int, hidden: tuple[int, ...], outputs: int, dropout: float, rng: np.random.Generator
) -> nn.Sequential:
    """ReLU layers with Glorot's uniform weights and no initial bias."""
    layers: list[nn.Module] = []
    for before, after in zip((inputs, *hidden), (*hidden, outputs), strict=True):
        linear = nn.utils.skip_init(nn.Linear, before, after)
        nn.init.xavier_uniform_(linear.weight, generator=_generator(rng))
        nn.init.zeros_(linear.bias)
        layers += [linear, nn.ReLU(inplace=True), Dropout(dropout, rng)]
    return nn.Sequential(*layers[:-2])


@contextmanager
def seeded_globally(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """For a user's module, whose layers draw from the generators of the whole process.

    One fit has them at a time, and puts them back as they were. Those of other devices are left
    alone, which `torch.manual_seed` would not do.
    """
    devices = [] if device.type == "cpu" else [device]
    with _GLOBAL_GENERATORS, torch.random.fork_rng(devices, device_type=device.type):
        torch.set_rng_state(_generator(rng).get_state())
        for own in devices:
            getattr(torch, own.type).set_rng_state(_generator(rng, own).get_state(), own)
        yield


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
    seen: dict[int, Tensor] = {}  # by thread, as others may run the same network meanwhile
    thread = threading.get_ident
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: seen.update({thread(): given[0]}))
        for layer in network.modules()
        if isinstance(layer, nn.Linear)
    ]
    outputs, features = [], []
    try:
        for batch in inputs.split(_ROWS_AT_ONCE):
            outputs.append(outputs_of(network.eval(), batch.to(device)).cpu())
            if (last := seen.get(thread())) is not None and len(last) == len(batch):
                features.append(last.reshape(len(batch), -1).cpu().double().numpy())
    finally:
        for hook in hooks:
            hook.remove()
    return Reading(torch.cat(outputs), np.vstack(features) if features else None)
