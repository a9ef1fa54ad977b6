"""Building networks, training them on IRMv1's objective, and refitting their last layer."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from invcausal._data.arrays import Floats, Ints
from invcausal._data.problem import Problem
from invcausal._irm.fit import (
    RidgeGrid,
    as_log_odds,
    cross_fit,
    least_squares_fit,
    warn_if_uncalibrated,
)
from invcausal._linalg.basis import Linear
from invcausal.estimators.base import stacked
from invcausal.torch._penalty import RowLoss, scale_slopes, squared_means

# --------------------------------------------------------------------------------------------------
# Building a network, and reading its outputs and the features of its last layer.
# --------------------------------------------------------------------------------------------------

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
        for accelerator in devices:
            state = _generator(rng, accelerator).get_state()
            getattr(torch, accelerator.type).set_rng_state(state, accelerator)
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


# --------------------------------------------------------------------------------------------------
# Adam on IRMv1's objective.
# --------------------------------------------------------------------------------------------------

# The held-out loss is checked once a pass through the rows, within these numbers of steps.
_LEAST_INTERVAL, _MOST_INTERVAL = 25, 200
_PATIENCE, _LEAST_PROGRESS = 3, 1e-3


class TrainingRows(NamedTuple):
    """Training data. They stay on the CPU, and go to the device a batch at a time."""

    inputs: Tensor
    targets: Tensor
    codes: Tensor  # each row's environment
    weights: Tensor  # with a mean of 1

    def take(self, rows: Tensor | slice, device: torch.device | None = None) -> "TrainingRows":
        return TrainingRows(*(part[rows].to(device) for part in self))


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
    network: nn.Module, loss: RowLoss, data: TrainingRows, schedule: Schedule, device: torch.device
) -> Iterator[float]:
    """Train the network in place, and yield the batch's mean loss after each step."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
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
            squared_norm = sum(parameter.square().sum() for parameter in parameters)
            objective = risk + schedule.ridge * squared_norm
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


def _batches(
    data: TrainingRows, schedule: Schedule, device: torch.device
) -> Iterator[TrainingRows]:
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
    data: TrainingRows,
    held_out: TrainingRows,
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


# --------------------------------------------------------------------------------------------------
# The linear rule on the features that networks have learnt.
# --------------------------------------------------------------------------------------------------


class LastLayer(NamedTuple):
    """One layer on the features of all the networks, side by side."""

    predictor: Linear
    penalties: list[float]  # for each target; 0 where the environments agree


def deal_folds(data: Problem, count: int, rng: np.random.Generator) -> list[Ints]:
    """Random folds, each with its share of every environment and of every range of y."""
    if data.rows < 2 * count:
        raise ValueError(f"folds={count} needs {2 * count} samples, but there are {data.rows}.")
    order = np.lexsort([rng.permutation(data.rows), data.y, data.codes])
    return [np.sort(order[k::count]) for k in range(count)]


def fit_last_layer(
    targets: Iterable[Problem], folds: Sequence[Ints], features: Sequence[Any], logistic: bool
) -> LastLayer:
    """Each fold's features, as (rows, features), come from the network that never saw it."""
    grids: list[RidgeGrid] = []
    fits = []
    for data in targets:
        grids = grids or [
            RidgeGrid(held_out.T, fold, data.weights, True)
            for held_out, fold in zip(features, folds, strict=True)
        ]
        mixture = cross_fit(data, grids, True)
        fits.append(as_log_odds(data, mixture, True) if logistic else least_squares_fit(mixture))
    warn_if_uncalibrated([fit.point for fit in fits])
    return LastLayer(stacked([fit.predictor for fit in fits]), [fit.point.penalty for fit in fits])
