"""Split the profiles into what markers show, and weak contrasts that may not carry over to another experiment.

A slight difference between two states is often the reference's own batch or donors. Taken at face value, thousands of
them, flat in the bulk, would outvote the markers and hold the map near the reference.
"""

from dataclasses import dataclass

import numpy as np

from cpm._density import constants
from cpm._types import Floats

# One for the weak contrasts within types, and one for those between them. They follow each sample's own parameters.
N_TRANSFERS = 2
OWN, TRANSFERS = slice(-N_TRANSFERS), slice(-N_TRANSFERS, None)


@dataclass(frozen=True)
class Contrasts:
    """Anchors x genes: log expression without the weak contrasts, and those within types, and between them."""

    strong: Floats
    weak: Floats  # transfers x anchors x genes

    @classmethod
    def split(cls, profiles: Floats, sizes: Floats, shares: Floats, slices: list[slice]) -> "Contrasts":
        """Split anchors x genes `profiles`, given each anchor's relative size and its share of its type's cells."""
        weak, limit = np.zeros((N_TRANSFERS, *profiles.shape), np.float32), constants.WEAK_CONTRAST
        means = np.array([shares[part].astype(np.float32) @ profiles[part] for part in slices])
        logs = np.log(means)
        for part, mean, log in zip(slices, means, logs, strict=True):
            change = profiles[part] / (sizes[part, None].astype(np.float32) * mean) - 1
            strength = _strength(shares[part].astype(np.float32) @ change**2, limit)
            weak[0, part] = np.log((1 + change) / (1 + change * strength))
            # Types that have about as much of a gene are given their common mean.
            alike = np.exp(-0.5 * np.square((logs - log) / limit))
            weak[1, part] = log - np.einsum("tg,tg->g", alike, logs) / alike.sum(axis=0)
        return cls(np.log(profiles) - weak.sum(axis=0), weak)

    def with_unknown(self, sizes: Floats, shares: Floats) -> "Contrasts":
        """Add a last anchor for unknown cells. They have what all states have in common, and nobody's markers."""
        logs = self.strong - np.log(sizes, dtype=np.float32)[:, None]
        low, mean = logs.min(axis=0), np.log(shares.astype(np.float32) @ np.exp(logs) / np.float32(shares.sum()))
        # Only a gene that is well beyond a weak contrast is somebody's marker.
        common = mean + (low - mean) * _strength((logs.max(axis=0) - low) ** 2, 2 * constants.WEAK_CONTRAST)
        return Contrasts(np.vstack([self.strong, common]), np.pad(self.weak, ((0, 0), (0, 1), (0, 0))))

    def profiles(self, transfer: Floats) -> Floats:
        """Return anchors x genes, given the share of each kind of weak contrast that carries over."""
        logs = np.tensordot(transfer.astype(np.float32), self.weak, 1)
        logs += self.strong
        return np.exp(logs, out=logs)


def _strength(squares: Floats, limit: float) -> Floats:
    """Return 0 for a contrast well below the limit, and 1 well above it."""
    return squares**2 / (squares**2 + limit**4)
