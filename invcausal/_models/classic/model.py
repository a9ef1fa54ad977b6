"""The test of Peters, Bühlmann and Meinshausen (2016), as R and causalicp carry it out."""

from statistics import NormalDist

import numpy as np

from invcausal._data.arrays import Floats
from invcausal._linalg.batch import new_batch
from invcausal._linalg.factor import new_factor
from invcausal._linalg.tails import new_memo
from invcausal._models.classic.scan import new_comparison, scan_classic
from invcausal._models.effects import most_columns
from invcausal._models.protocol import Chunk, Model, Scan
from invcausal._models.records import new_records


class ClassicModel(Model):
    """Welch's t-test and the F-test of variances, on each environment against the rest.

    Its level holds only for Gaussian noise. An environment of one row counts only among the rest.
    """

    name = "classic"
    handles_sampling = False
    caveat = "The classic test rejects too often unless the noise is Gaussian; try test='auto'."
    most_varying = 11

    @property
    def comparisons(self) -> int:
        # The paper corrects for all environments; R, which published results follow, for one less.
        return 2 * (len(self.data.sizes) - 1)

    def work(self, size: int, varying: int) -> float:
        per_fit = 60 + (1 + varying) * size * len(self.data.values) / 4 + 25 * varying**2
        return (len(self.data.sizes) + 1) * (per_fit + 3 * 2**varying) + 10 * 2**varying

    def scan(
        self, chunk: Chunk, alpha: float, max_size: int, best: Floats, spare: float = np.inf
    ) -> Scan:
        moments, steps = self.moments, most_columns(self.data, *chunk)
        batch = new_batch(self.data.starts, chunk.varying, steps)
        records = new_records(
            self.to_log_p(alpha), max_size, best, len(chunk.fixed), len(batch.rank)
        )
        scan_classic(
            new_comparison(moments.grams, moments.means, self.data.sizes, batch),
            batch,
            new_factor(moments.grams[:1], moments.freedom[:1], steps),
            new_memo(min(9 + len(self.data.sizes).bit_length(), 18)),
            records,
            chunk.fixed,
        )
        return Scan(records.accepted, records.best)

    def quantiles(self, alpha: float, df: Floats) -> Floats:
        return np.full_like(df, -NormalDist().inv_cdf(alpha / 4))
