"""Simulated pooled screens."""

from typing import Any, NamedTuple

import numpy as np


class Pool(NamedTuple):
    """A pooled screen of counts in single cells. Guide k lowers gene k, and triples two others."""

    depth: float = 1.0  # of the cells with one of the first three guides
    batches: int = 1  # each has its own factor for each gene, and most cells of some guides
    share: float = 0.0  # of the cells that have each guide; by default a cell has one
    shape: float = 3.0  # of each count's gamma law
    dropout: bool = False  # low counts are lost more often
    fold: float = 3.0
    guides: int = 12
    genes: int = 60
    cells: int = 100  # for each guide, with six times as many controls

    @property
    def name(self) -> str:
        changed = [k for k, v in self._asdict().items() if v != self._field_defaults[k]]
        return ", ".join(f"{k}={getattr(self, k)}" for k in changed) or "default"

    def __call__(self, seed: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, set[Any]]:
        """The counts, each cell's guides, its batch, and the true pairs."""
        rng, guides = np.random.default_rng(seed), np.arange(self.guides)
        has = np.repeat([*guides, *[-1] * 6], self.cells)[:, None] == guides
        if self.share:
            has = rng.random(has.shape) < self.share
        true = {(k, self.guides + 2 * k + j) for k in range(self.guides) for j in (0, 1)}
        effects = np.log(1 / 8) * np.eye(self.guides, self.genes)
        effects[tuple(np.transpose(list(true)))] = np.log(self.fold)
        home = np.where(has.any(axis=1) & (rng.random(len(has)) < 0.8), has.argmax(axis=1), -1)
        batch = np.where(home < 0, rng.integers(self.batches, size=len(has)), home % self.batches)
        levels = rng.normal(0.7, 1, self.genes) + rng.normal(size=(self.batches, self.genes))
        depth = rng.lognormal(0, 0.4, len(has)) * np.where(has[:, :3].any(axis=1), self.depth, 1)
        means = depth[:, None] * np.exp(levels[batch] + has @ effects)
        counts = rng.poisson(means * rng.gamma(self.shape, 1 / self.shape, means.shape))
        if self.dropout:
            counts *= rng.random(means.shape) < means**2 / (1 + means**2)
        return counts, has, batch, true if self.fold != 1 else set()
