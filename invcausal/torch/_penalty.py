"""IRMv1's penalty as a differentiable function of a network's outputs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from invcausal._data.validators import read_choice, read_flag

RowLoss = Callable[[Tensor, Tensor], Tensor]


def logistic_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each row's cross-entropy, from one logit or from one for each class."""
    if outputs.ndim > 1 and outputs.shape[1] > 1:
        if targets.shape != outputs.shape:
            targets = targets.reshape(len(outputs), *outputs.shape[2:]).long()
        return functional.cross_entropy(outputs, targets, reduction="none")
    if targets.min() < 0 or targets.max() > 1:
        raise ValueError(
            "With one logit a row, targets must be from 0 to 1. For a regression, pass "
            "loss='squared'."
        )
    return functional.binary_cross_entropy_with_logits(
        outputs, _shaped_like(outputs, targets), reduction="none"
    )


def squared_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Each row's squared error."""
    return (outputs - _shaped_like(outputs, targets)) ** 2


def _shaped_like(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.squeeze().shape != targets.squeeze().shape:
        raise ValueError(
            f"outputs have the shape {tuple(outputs.shape)}, but targets {tuple(targets.shape)}. "
            "Give one target for each output."
        )
    return targets.reshape(outputs.shape).to(outputs.dtype)


LOSSES: dict[str, RowLoss] = {"logistic": logistic_loss, "squared": squared_loss}


def irm_penalty(
    outputs: Tensor,
    targets: Tensor,
    env: Tensor | None = None,
    *,
    loss: str | RowLoss = "logistic",
    unbiased: bool = False,
) -> Tensor:
    r"""IRMv1's penalty, to add to the loss in a training loop.

    With :math:`R_e` the mean loss in environment e, and f the outputs, it is

    .. math:: \text{mean}_e D_e^2, \quad D_e = \partial_w R_e(w f) |_{w=1}.

    Parameters
    ----------
    outputs : torch.Tensor
        The network's predictions or logits, with the rows first.
    targets : torch.Tensor
        Numbers, labels of 0 and 1, class indices, or class probabilities.
    env : torch.Tensor, optional
        A number that labels each row's environment. Without it the rows are of one environment.
    loss : {"logistic", "squared"} or callable
        "logistic" is the cross-entropy of one logit a row, or of one for each class. A callable
        takes outputs and targets, and returns each row's loss, unreduced.
    unbiased : bool
        The square of a batch's D overstates the penalty by that D's variance. The product of the
        D of two halves of the batch does not, and may be negative. True gives that product,
        averaged over all ways to split the batch. Environments with one row are left out.

    Returns
    -------
    torch.Tensor
        A scalar, through which gradients flow to `outputs`.

    See Also
    --------
    IRMNetClassifier, IRMNetRegressor : The whole training, with no penalty to tune.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> import torch
    >>> outputs, targets = torch.tensor([1.0, 1, 2, 2]), torch.tensor([1.0, 1, 1, 1])
    >>> irm_penalty(outputs, targets, torch.tensor([0, 0, 1, 1]), loss="squared")
    tensor(8.)
    """
    row_loss = loss if callable(loss) else LOSSES[read_choice("loss", loss, LOSSES)]
    if not isinstance(outputs, Tensor) or not outputs.ndim or not len(outputs):
        raise ValueError("outputs must be a tensor with at least one row.")
    targets = torch.as_tensor(targets, device=outputs.device)
    labels = torch.zeros(len(outputs)) if env is None else torch.as_tensor(env)
    if targets.shape[:1] != outputs.shape[:1] or labels.numel() != len(outputs):
        raise ValueError(
            f"outputs have {len(outputs)} rows, but targets have the shape {tuple(targets.shape)} "
            f"and env {tuple(labels.shape)}. Give each the same rows."
        )
    codes = labels.flatten().unique(return_inverse=True)[1].to(outputs.device)
    slopes = scale_slopes(row_loss, outputs, targets)
    squares, defined = squared_means(
        slopes, codes, torch.ones_like(slopes), read_flag("unbiased", unbiased)
    )
    if not defined.any():
        raise ValueError("unbiased=True needs two rows of some environment in the batch.")
    return squares.sum() / defined.sum()


def scale_slopes(loss: RowLoss, outputs: Tensor, targets: Tensor) -> Tensor:
    """The derivative of each row's loss in the scale of its outputs."""
    differentiable = outputs.requires_grad and torch.is_grad_enabled()
    # A validation loop has gradients off, and the copies are ones that autograd may keep.
    with torch.inference_mode(False), torch.enable_grad():
        precision = torch.promote_types(outputs.dtype, torch.float32)
        shape = (len(outputs),) + (1,) * (outputs.ndim - 1)
        scale = torch.ones(shape, dtype=precision, device=outputs.device, requires_grad=True)
        losses = loss(outputs.clone() * scale, targets.clone())
        if losses.shape[:1] != outputs.shape[:1]:
            raise ValueError("loss must return each row's loss. Pass it reduction='none'.")
        total = losses.reshape(len(outputs), -1).mean(dim=1).sum()
        return torch.autograd.grad(total, scale, create_graph=differentiable)[0].flatten()


def squared_means(
    values: Tensor, codes: Tensor, weights: Tensor, unbiased: bool
) -> tuple[Tensor, Tensor]:
    """The square of each environment's weighted mean, and whether it has the rows for one.

    A squared mean is the mean product of two rows. The unbiased one pairs no row with itself.
    """

    def sums(terms: Tensor) -> Tensor:
        return terms.new_zeros(int(codes.max()) + 1).index_add(0, codes, terms)

    products, pairs = sums(weights * values) ** 2, sums(weights) ** 2
    if unbiased:
        products, pairs = products - sums((weights * values) ** 2), pairs - sums(weights**2)
    defined = pairs > 0
    return products * defined / torch.where(defined, pairs, 1), defined
