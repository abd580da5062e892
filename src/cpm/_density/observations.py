"""Bulk samples in the model's units."""

from dataclasses import dataclass

import numpy as np

from cpm._density import constants
from cpm._density.genes import Panel
from cpm._density.space import squared_distances
from cpm._types import Floats, Ints, Mask


@dataclass(frozen=True)
class Observations:
    """Samples x the panel's genes above background, on the scale of its baseline; detection limits; and batches."""

    values: Floats
    limits: Floats
    batches: Ints

    @classmethod
    def of(cls, bulk: Floats, batches: Ints, panel: Panel) -> "Observations":
        """Convert linear samples, or ratios where the panel has a control."""
        values = bulk.take(panel.genes, axis=1)
        if panel.control is not None:
            values *= panel.control
        # The square root keeps a few dominant genes from setting the scale.
        factor = (np.sqrt(panel.baseline).sum() / np.maximum(np.sqrt(values).sum(axis=1), 1e-15)) ** 2
        limits, lows = factor * (_low_values(bulk) if panel.control is None else np.zeros((2, 1), np.float32))
        # Where no gene is rare, as in a targeted panel, a low quantile is expression that the reference shows too.
        background = np.minimum(limits - np.minimum(lows, panel.low), most := np.median(panel.baseline) / 2)
        limits = np.minimum(limits, most)
        return cls(np.maximum(values * factor[:, None] - background[:, None], 0), limits[:, None], batches)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | Mask) -> "Observations":
        return Observations(self.values[rows], self.limits[rows], self.batches[rows])

    def pseudocounts(self, panel: Panel, gain: Floats | float = 1.0) -> Floats:
        """Return what pads samples x genes before their logs, given the platform's gain."""
        return constants.PSEUDOCOUNT * panel.baseline * gain + 2 * self.limits

    def logs(self, panel: Panel) -> Floats:
        """Return padded logs, to compare samples by."""
        return np.log(1 + (self.values + self.limits) / panel.baseline, dtype=np.float64)

    def votes(self, panel: Panel) -> Floats:
        """Return 1 for each sample, or less where it has near copies."""
        logs = self.logs(panel)
        return 1 / np.exp(-squared_distances(logs, logs) / (logs.shape[1] * constants.REPLICATE_SD**2)).sum(axis=1)


def _low_values(bulk: Floats) -> Floats:
    """Return 2 x samples: a low quantile of each sample's positive values, and of all its values."""
    lows, n_genes = np.empty((2, len(bulk)), np.float32), bulk.shape[1]
    for sample, row in enumerate(bulk):
        n_zeros = n_genes - np.count_nonzero(row)
        ranks = [n_zeros + int(constants.DETECTION_QUANTILE * (n_genes - n_zeros))]
        lows[:, sample] = np.sort(row)[[*ranks, int(constants.DETECTION_QUANTILE * n_genes)]]
    return lows
