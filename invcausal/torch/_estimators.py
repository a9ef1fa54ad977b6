"""IRM with a neural network, as scikit-learn estimators, and the reading of their inputs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from tqdm import tqdm

from invcausal._data.arrays import Floats
from invcausal._data.degeneracy import check_environments
from invcausal._data.problem import Problem
from invcausal._data.tables import Table
from invcausal._data.validators import (
    is_auto,
    read_count,
    read_flag,
    read_number,
    read_penalty,
    require,
)
from invcausal._irm.fit import rescaled
from invcausal._linalg.basis import Linear
from invcausal.estimators.base import ROUTED, LogOddsMixin, TableEstimator, one_or_each
from invcausal.torch._penalty import RowLoss, logistic_loss, squared_loss
from invcausal.torch._training import (
    LastLayer,
    Schedule,
    TrainingRows,
    deal_folds,
    descend,
    fit_last_layer,
    perceptron,
    read,
    seeded_globally,
    train_until_best,
)


class _IRMNet(TableEstimator, ABC):
    """The fit that the regressor and the classifier share."""

    __metadata_request__fit = ROUTED

    def __init__(
        self,
        module: nn.Module | None = None,
        *,
        penalty: float | str = "auto",
        hidden: Sequence[int] = (256, 256),
        dropout: float = 0.25,
        rescale: bool = True,
        folds: int = 5,
        steps: int = 5000,
        warmup: int = 500,
        batch_size: int | None = 256,
        learning_rate: float = 1e-3,
        ridge: float = 0.0,
        device: Any = "cpu",
        progress: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.module = module
        self.penalty = penalty
        self.hidden = hidden
        self.dropout = dropout
        self.rescale = rescale
        self.folds = folds
        self.steps = steps
        self.warmup = warmup
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.ridge = ridge
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any, env: Any = None, *, sample_weight: Any = None) -> Self:
        """Fit to rows from several environments.

        Parameters
        ----------
        X : table, or an array or tensor that `module` takes
        y : array-like
        env : array-like
            Each row's environment. Without it the fit is an ordinary one, with a warning.
        sample_weight : array-like, optional

        Returns
        -------
        self
        """
        self._ready = False
        schedule, device = self._schedule(), torch.device(self.device)
        y, env, sample_weight = (_on_cpu(argument) for argument in (y, env, sample_weight))
        data, inputs = self._read_inputs(_on_cpu(X), y, env, sample_weight)
        check_environments(data)
        weights = np.ones(data.rows) if data.weights is None else data.weights
        if not is_auto(self.penalty):  # the paper's objective is a mean over environments
            weights = weights * data.rows / (len(data.sizes) * data.totals[data.codes])
        rows = TrainingRows(
            inputs,
            self._training_targets(data),
            torch.from_numpy(data.codes),
            torch.from_numpy(weights).to(torch.get_default_dtype()),
        )
        seeded = nullcontext() if self.module is None else seeded_globally(schedule.rng, device)
        with seeded, torch.enable_grad():
            self._train(data, rows, schedule, device)
        self._ready = True
        return self

    def _train(
        self, data: Problem, rows: TrainingRows, schedule: Schedule, device: torch.device
    ) -> None:
        self._last_layer: LastLayer | None = None
        if not is_auto(self.penalty):
            self.networks_ = [network := self._new_network(rows, schedule.rng, device)]
            self._run(descend(network, self._loss, rows, schedule, device), "IRM", schedule.steps)
            self.penalty_ = schedule.penalty
            return
        folds = deal_folds(data, read_count("folds", self.folds, 2), schedule.rng)
        self.networks_, features = [], []
        for k, fold in enumerate(folds):
            held_out = rows.take(torch.from_numpy(fold))
            others = rows.take(torch.from_numpy(np.setdiff1d(np.arange(data.rows), fold)))
            self.networks_.append(network := self._new_network(rows, schedule.rng, device))
            steps = train_until_best(network, self._loss, others, held_out, schedule, device)
            self._run(steps, f"Network {k + 1} of {len(folds)}")
            features.append(read(network, held_out.inputs).features)
        layer = fit_last_layer(self._targets(data), folds, features, self._loss is logistic_loss)
        self._last_layer = layer if any(layer.penalties) else None
        self.penalty_ = one_or_each(layer.penalties)

    def _run(self, steps: Iterator[float], name: str, total: int | None = None) -> None:
        """Take the steps. With "auto", the bar shows only on a terminal."""
        hidden = None if is_auto(self.progress) else not self.progress
        with tqdm(steps, name, total, leave=False, disable=hidden, unit=" steps") as bar:
            for risk in bar:
                bar.set_postfix(loss=f"{risk:.3f}", refresh=False)

    def _schedule(self) -> Schedule:
        require(
            "progress", self.progress, self.progress in (True, False, "auto"), "a flag or 'auto'"
        )
        rate = read_number("learning_rate", self.learning_rate)
        require("learning_rate", rate, rate > 0, "positive")
        return Schedule(
            np.random.default_rng(check_random_state(self.random_state).randint(2**31)),
            read_count("steps", self.steps),
            None if self.batch_size is None else read_count("batch_size", self.batch_size, 2),
            rate,
            read_penalty("ridge", self.ridge),
            0.0 if is_auto(self.penalty) else read_penalty("penalty", self.penalty),
            read_count("warmup", self.warmup, 0),
        )

    def _new_network(
        self, rows: TrainingRows, rng: np.random.Generator, device: torch.device
    ) -> nn.Module:
        if self.module is None:
            require("hidden", self.hidden, np.ndim(self.hidden) == 1, "a list of widths")
            hidden = tuple(read_count("hidden", width) for width in self.hidden)
            dropout = read_number("dropout", self.dropout, 0, 0.99)
            return perceptron(rows.inputs.shape[1], hidden, self._outputs, dropout, rng).to(device)
        network = deepcopy(self.module).to(device)
        outputs, features = read(network, rows.inputs[:2])
        if outputs.shape[1] != self._outputs:
            raise ValueError(
                f"module gives {outputs.shape[1]} outputs for each row, but this y needs "
                f"{self._outputs}: one for a number or for two classes, or else one for each class."
            )
        if features is None and is_auto(self.penalty):
            raise ValueError(
                "penalty='auto' refits the module's last layer, which must be a torch.nn.Linear. "
                "Add one, or give a number for penalty."
            )
        return network

    def _read_inputs(self, X: Any, y: Any, env: Any, sample_weight: Any) -> tuple[Problem, Tensor]:
        """The problem, and the network's inputs in the order of its rows."""
        if self.module is None:
            data = self._read(X, y, env, sample_weight)
            columns, count = data.values[:-1], len(data.owners)
            self._scaling = Linear(np.eye(count), np.zeros(count))
            if read_flag("rescale", self.rescale):
                columns, self._scaling = rescaled(data)
            return data, torch.from_numpy(columns.T).to(torch.get_default_dtype()).contiguous()
        inputs = as_tensor(X, self.module)
        self._shape, self.n_features_in_ = inputs.shape[1:], inputs[0].numel()
        data = self._read_rows(rows_of(X, len(inputs)), y, env, sample_weight)
        return data, inputs[torch.from_numpy(data.source_rows)]

    def _new_inputs(self, X: Any) -> Tensor:
        check_is_fitted(self)
        if self.module is None:
            columns = self._encoding.combine(self._new_rows(X), self._scaling.coef)
            return torch.from_numpy(columns + self._scaling.intercept).to(torch.get_default_dtype())
        inputs = as_tensor(X, self.module)
        if inputs.shape[1:] != self._shape:
            raise ValueError(
                f"X has rows of the shape {tuple(inputs.shape[1:])}, but the fit had "
                f"{tuple(self._shape)}."
            )
        return inputs

    def _combine(self, X: Any) -> Floats:
        """The prediction, or the log-odds."""
        inputs = self._new_inputs(_on_cpu(X))
        readings = [read(network, inputs) for network in self.networks_]
        if self._last_layer is None:
            outputs = torch.stack([reading.outputs for reading in readings]).double().mean(dim=0)
            return self._from_outputs(outputs)
        coef, intercept = self._last_layer.predictor
        features = [reading.features for reading in readings if reading.features is not None]
        return np.hstack(features) @ coef.T + intercept

    # What the two kinds of target differ in.
    _loss: RowLoss
    _outputs: int

    @abstractmethod
    def _training_targets(self, data: Problem) -> Tensor:
        """y as the loss takes it."""

    @abstractmethod
    def _from_outputs(self, outputs: Tensor) -> Floats:
        """The network's outputs as predictions, or as log-odds."""


def _on_cpu(value: Any) -> Any:
    return value.detach().cpu().numpy() if isinstance(value, Tensor) else value


class IRMNetClassifier(LogOddsMixin, _IRMNet):
    """A neural network for classes that avoids features whose link to y differs by environment.

    By default it learns features first, and applies IRM to the last layer. The rows are dealt into
    `folds`. For each fold, a network is trained as usual on the other rows, until its loss on the
    fold stops falling. Its last layer is then refitted on the fold, which it has not memorised, by
    the rule of `invcausal.estimators.IRMClassifier`. The prediction is the networks' mean. If the
    environments agree, the last layers stay as they were. Nothing is chosen on test data.

    With a number for `penalty`, one network is trained on IRMv1's objective, as in the paper.

    Parameters
    ----------
    module : torch.nn.Module, optional
        A network with one logit for two classes, or else one for each class. It is copied, and
        starts from the weights that it has. It gets X as given, in any shape, such as that of
        images. With `penalty="auto"` its last layer must be an ``nn.Linear``. By default a
        perceptron is built, and X is a table as for the other estimators.
    penalty : "auto" or float
        A number is the weight of `irm_penalty`. 0 is ordinary training.
    hidden : sequence of int
        The widths of the perceptron's ReLU layers.
    dropout : float
        The share of the perceptron's hidden units to drop in each step.
    rescale : bool
        Whether to centre the perceptron's inputs and bring them to a common scale.
    folds : int
        The number of networks, for "auto".
    steps : int
        Adam's steps for each network. "auto" stops sooner if it can.
    warmup : int
        For so many steps, a given penalty is at most 1.
    batch_size : int or None
        None is all the rows. On smaller batches the penalty takes its unbiased form.
    learning_rate : float
    ridge : float
        This times the sum of the squared parameters is added to the loss.
    device : str or torch.device
        Where the networks run. The data go there a batch at a time.
    progress : bool or "auto"
        Whether to show a bar. "auto" shows one on a terminal.
    random_state : int, optional
        With a seed, a fit on the same machine repeats exactly, also beside others in threads.

    Attributes
    ----------
    networks_ : list of torch.nn.Module
        The trained networks. Use `predict`, as these lack the scaling and the refitted last layer.
    penalty_ : float or ndarray
        The penalty that was given, or the one chosen for the last layer: 0 if it was left alone.
        With more than two classes, "auto" chooses one for each.

    See Also
    --------
    IRMNetRegressor
    irm_penalty : For your own training loop.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, env = rng.normal(size=(600, 2)), np.arange(600) % 2
    >>> model = IRMNetClassifier(hidden=[32], folds=2, learning_rate=0.02, random_state=0)
    >>> model.fit(X, X[:, 0] * X[:, 1] > 0, env).predict([[1, 1], [1, -1]])
    array([ True, False])
    """

    _loss = staticmethod(logistic_loss)

    def _training_targets(self, data: Problem) -> Tensor:
        self._outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
        return torch.from_numpy(data.y).long()

    def _from_outputs(self, outputs: Tensor) -> Floats:
        if self._outputs == 1:
            return outputs[:, 0].numpy()
        return torch.logit(outputs.softmax(dim=1), eps=1e-15).numpy()


class IRMNetRegressor(RegressorMixin, _IRMNet):
    """A neural network for a number, with squared loss; see `IRMNetClassifier`.

    The network is trained on y scaled to a mean of 0 and a variance of 1.

    Parameters
    ----------
    module : torch.nn.Module, optional
        A network with one output.
    penalty, hidden, dropout, rescale, folds, steps, warmup, batch_size, learning_rate, ridge
        As for `IRMNetClassifier`, whose attributes it has too.
    device, progress, random_state
        Likewise.

    See Also
    --------
    IRMNetClassifier
    invcausal.estimators.IRMRegressor : The linear fit.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X, env = rng.normal(size=(600, 2)), np.arange(600) % 2
    >>> y = np.abs(X[:, 0]) + 0.1 * rng.normal(size=600)
    >>> model = IRMNetRegressor(hidden=[32], folds=2, learning_rate=0.02, random_state=0)
    >>> model.fit(X, y, env).score(X, y) > 0.9
    True
    """

    _loss = staticmethod(squared_loss)
    _outputs = 1

    def predict(self, X: Any) -> Floats:
        """Predict y.

        Parameters
        ----------
        X : table, or an array or tensor that `module` takes

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self._combine(X)

    def _training_targets(self, data: Problem) -> Tensor:
        span = np.ptp(data.y)
        self._center, self._unit = data.y.mean(), span * (data.y / span).std()
        return torch.from_numpy((data.y - self._center) / self._unit)

    def _from_outputs(self, outputs: Tensor) -> Floats:
        return self._center + self._unit * outputs[:, 0].numpy()


# --------------------------------------------------------------------------------------------------
# X for a user's own module, which may have any shape.
# --------------------------------------------------------------------------------------------------


def as_tensor(X: Any, module: nn.Module) -> Tensor:
    """A copy of X in the module's precision. Integers stay so if it has an embedding to index."""
    valid = isinstance(module, nn.Module) and any(
        weight.requires_grad for weight in module.parameters()
    )
    require("module", module, valid, "a torch.nn.Module with parameters to train")
    array = X.toarray() if issparse(X) else np.asarray(X)
    if array.dtype == object and nw.dependencies.is_into_dataframe(X):
        array = pd.DataFrame(array).apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise ValueError(
            f"With a module, X must be numbers in two or more dimensions, rows first; got "
            f"{array.dtype} in the shape {array.shape}. Encode any labels first."
        )
    embeds = any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())
    dtype = torch.long if embeds and array.dtype.kind in "iu" else next(module.parameters()).dtype
    inputs = torch.tensor(np.ascontiguousarray(array), dtype=dtype)
    if bad := int((~inputs.isfinite()).sum()):
        raise ValueError(f"X has {bad:,} values that are missing, infinite or not numbers.")
    return inputs


def rows_of(X: Any, count: int) -> Table:
    """X with no columns, to check the other arguments' length and index against."""
    return Table([], count, False, X.index if isinstance(X, pd.DataFrame) else None)
