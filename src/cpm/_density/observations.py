"""Bulk samples in the model's units."""

from dataclasses import dataclass
from functools import cached_property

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
    baseline: Floats

    @classmethod
    def of(cls, bulk: Floats, batches: Ints, panel: Panel) -> "Observations":
        """Convert linear samples, or ratios where the panel has a control."""
        values = bulk.take(panel.genes, axis=1)
        if panel.control is not None:
            values *= panel.control[panel.genes]
        # The square root keeps a few dominant genes from setting the scale.
        factor = (np.sqrt(panel.baseline).sum() / np.maximum(np.sqrt(values).sum(axis=1), 1e-15)) ** 2
        limits, lows = factor * (_low_values(bulk) if panel.control is None else np.zeros((2, 1), np.float32))
        # Where no gene is rare, as in a targeted panel, a low quantile is expression that the reference shows too.
        background = np.minimum(limits - np.minimum(lows, panel.low), most := np.median(panel.baseline) / 2)
        limits = np.minimum(limits, most)
        values = np.maximum(values * factor[:, None] - background[:, None], 0)
        return cls(values, limits[:, None], batches, panel.baseline)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | Mask) -> "Observations":
        return Observations(self.values[rows], self.limits[rows], self.batches[rows], self.baseline)

    def pseudocounts(self, gain: Floats | float = 1.0) -> Floats:
        """Return what pads samples x genes before their logs, given the platform's gain."""
        return constants.PSEUDOCOUNT * self.baseline * gain + 2 * self.limits

    @cached_property
    def logs(self) -> Floats:
        """Padded logs, to compare samples by."""
        return np.log(1 + (self.values + self.limits) / self.baseline).astype(np.float64)

    @cached_property
    def copies(self) -> Floats:
        """1 for each sample, or its share of that where it has near copies."""
        logs = self.logs
        return 1 / np.exp(-squared_distances(logs, logs) / (logs.shape[1] * constants.REPLICATE_SD**2)).sum(axis=1)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of the differences between samples of the same batch."""
        return float(self.copies.sum() - len(np.unique(self.batches)))

    def batch_means(self, values: Floats) -> Floats:
        """Return batches x genes: the mean of samples x genes `values`, in which near copies count once."""
        members = self.copies * (self.batches == np.arange(self.batches.max() + 1)[:, None])
        return (members / members.sum(axis=1, keepdims=True)).astype(np.float32) @ values

    def centred(self, values: Floats) -> Floats:
        """Return samples x genes `values` without the mean of each sample's batch."""
        return values - of_batch(self.batch_means(values), self.batches)


def of_batch(values: Floats, batches: Ints) -> Floats:
    """Return each sample's row of `values`, or the only row, which broadcasts."""
    return values if len(values) == 1 else values[batches]


def _low_values(bulk: Floats) -> Floats:
    """Return 2 x samples: a low quantile of each sample's positive values, and of all its values."""
    lows, n_genes = np.empty((2, len(bulk)), np.float32), bulk.shape[1]
    for sample, row in enumerate(bulk):
        n_zeros = n_genes - np.count_nonzero(row)
        ranks = [n_zeros + int(constants.DETECTION_QUANTILE * (n_genes - n_zeros))]
        lows[:, sample] = np.sort(row)[[*ranks, int(constants.DETECTION_QUANTILE * n_genes)]]
    return lows
