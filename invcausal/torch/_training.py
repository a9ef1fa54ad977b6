"""Adam on IRMv1's objective."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from invcausal.torch._networks import outputs_of, read
from invcausal.torch._penalty import RowLoss, scale_slopes, squared_means

# The held-out loss is checked once a pass through the rows, within these numbers of steps.
_LEAST_INTERVAL, _MOST_INTERVAL = 25, 200
_PATIENCE, _LEAST_PROGRESS = 3, 1e-3


class Rows(NamedTuple):
    """Training data. They stay on the CPU, and go to the device a batch at a time."""

    inputs: Tensor
    targets: Tensor
    codes: Tensor  # each row's environment
    weights: Tensor  # with a mean of 1

    def take(self, rows: Tensor | slice, device: torch.device | None = None) -> "Rows":
        return Rows(*(part[rows].to(device) for part in self))


class Schedule(NamedTuple):
    """The options of the optimiser."""

    rng: np.random.Generator  # deals the batches
    steps: int
    batch_size: int | None
    learning_rate: float
    ridge: float
    penalty: float = 0.0
    warmup: int = 0


def descend(
    network: nn.Module, loss: RowLoss, data: Rows, schedule: Schedule, device: torch.device
) -> Iterator[float]:
    """Train the network in place, and yield the batch's mean loss after each step."""
    parameters = [own for own in network.parameters() if own.requires_grad]
    optimiser = torch.optim.Adam(parameters, schedule.learning_rate)
    batches = _batches(data, schedule, device)
    for step, batch in zip(range(schedule.steps), batches, strict=False):
        outputs = outputs_of(network.train(), batch.inputs)
        risk = (batch.weights * loss(outputs, batch.targets).flatten()).mean()
        if not risk.isfinite():
            raise ValueError(
                f"The loss is not finite at step {step}. Lower learning_rate, or rescale X."
            )
        objective = risk
        if schedule.ridge:
            objective = risk + schedule.ridge * sum(own.square().sum() for own in parameters)
        penalty = schedule.penalty if step >= schedule.warmup else min(schedule.penalty, 1.0)
        if penalty:
            slopes = scale_slopes(loss, outputs, batch.targets)
            sampled = len(slopes) < len(data.targets)
            squares, defined = squared_means(slopes, batch.codes, batch.weights, sampled)
            objective = objective + penalty * squares.sum() / defined.sum().clamp(min=1)
        optimiser.zero_grad()
        # Dividing keeps the gradients on the scale that Adam has seen during the warm-up.
        (objective / max(penalty, 1.0)).backward()
        optimiser.step()
        yield risk.item()


def _batches(data: Rows, schedule: Schedule, device: torch.device) -> Iterator[Rows]:
    """Batches without end, in a new order for each pass through the rows."""
    rows, size = len(data.targets), schedule.batch_size
    if size is None or size >= rows:
        whole = data.take(slice(None), device)
        while True:
            yield whole
    while True:
        for chosen in torch.from_numpy(schedule.rng.permutation(rows)).tensor_split(rows // size):
            yield data.take(chosen, device)


def train_until_best(
    network: nn.Module,
    loss: RowLoss,
    data: Rows,
    held_out: Rows,
    schedule: Schedule,
    device: torch.device,
) -> Iterator[float]:
    """Like `descend`, but stop once the loss on other rows stops falling, and keep the best state.

    The states compared are running averages of the weights, which are less noisy than the last.
    """
    batches = len(data.targets) // (schedule.batch_size or len(data.targets))
    interval = min(max(batches, _LEAST_INTERVAL), _MOST_INTERVAL)
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / interval))
    least, best, waited = math.inf, None, 0
    for step, risk in enumerate(descend(network, loss, data, schedule, device), 1):
        average.update_parameters(network)
        yield risk
        if step % interval and step < schedule.steps:
            continue
        losses = loss(read(average.module, held_out.inputs).outputs, held_out.targets)
        current = float((held_out.weights * losses.flatten()).mean())
        waited = 0 if current < least * (1 - _LEAST_PROGRESS) else waited + 1
        if current < least:
            least, best = current, deepcopy(average.module.state_dict())
        if waited == _PATIENCE:
            break
    if best is not None:
        network.load_state_dict(best)
