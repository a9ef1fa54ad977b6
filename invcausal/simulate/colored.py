"""The Colored MNIST recipe of Arjovsky et al. (2019), for any images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from invcausal._data.validators import read_count, read_number
from invcausal.simulate.noise import Seed
from invcausal.simulate.shifts import ShiftTask, Split


def colored_mnist(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    color_noise: Sequence[float] = (0.2, 0.1),
    test_color_noise: float = 0.9,
    label_noise: float = 0.25,
    stride: int = 2,
    rng: Seed = None,
) -> ShiftTask:
    """Colour images so that colour predicts the label better than shape does, until the test.

    The last sixth of the images are the test data, so shuffle any that are sorted by class. The
    others are dealt at random into the training environments.

    Parameters
    ----------
    images : array of shape (images, height, width)
        Grey levels, which are divided by the largest.
    labels : array of length images
        Two classes or more. The lower half of them become 1, and the others 0.
    color_noise : sequence of float
        For each training environment, how often the colour disagrees with the label.
    test_color_noise : float
    label_noise : float
        How often a label is flipped, before the colour is drawn.
    stride : int
        Keep every so many rows and columns of pixels.
    rng : int or numpy.random.Generator, optional

    Returns
    -------
    ShiftTask
        A row of ``X`` is the image in one of two channels, side by side, and zeros in the other.
        The oracle's is the grey image.

    See Also
    --------
    invcausal.estimators.IRMClassifier, invcausal.torch.IRMNetClassifier

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz (2019). Invariant risk minimization.

    Examples
    --------
    >>> task = colored_mnist(np.ones((60, 28, 28)), np.arange(60) % 10, rng=0)
    >>> task.train.X.shape, task.oracle_test.X.shape
    ((50, 392), (10, 196))
    """
    images, labels = np.asarray(images), np.asarray(labels)
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise ValueError(
            "images must have the shape (images, height, width), with one label each; got "
            f"{images.shape} and {labels.shape}."
        )
    color_noise = np.ravel(color_noise).tolist()
    flips = [read_number("color_noise", p, 0, 1) for p in (*color_noise, test_color_noise)]
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2 or len(images) < 6 * len(flips) or len(flips) < 2:
        raise ValueError(
            "There must be two classes, a training environment, and six images to each."
        )
    stride, generator = read_count("stride", stride, 1), np.random.default_rng(rng)
    trained = len(images) - len(images) // 6
    order = np.concatenate([generator.permutation(trained), np.arange(trained, len(images))])
    env = np.where(
        np.arange(len(images)) < trained,
        np.arange(len(images)) % len(color_noise),
        len(color_noise),
    )

    grey = images[order, ::stride, ::stride].reshape(len(images), -1) / float(images.max() or 1)
    flipped = generator.random(len(images)) < read_number("label_noise", label_noise, 0, 1)
    y = (codes[order] < len(classes) // 2) ^ flipped
    color = (y ^ (generator.random(len(images)) < np.array(flips)[env]))[:, None]
    colored = np.hstack([grey * ~color, grey * color])
    parts = slice(trained), slice(trained, None)
    return ShiftTask(
        *(Split(X[part], y[part].astype(int), env[part]) for X in (colored, grey) for part in parts)
    )
