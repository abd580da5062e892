"""The derivatives of the samples' fitted logs in their parameters."""

import numpy as np

from cpm._density.objective import Objective
from cpm._types import Floats

_CACHED_VALUES = 2**21


class Jacobian:
    """The derivatives at one point. Products with them never form the matrices."""

    def __init__(self, objective: Objective, *, with_transfers: bool = True) -> None:
        self.objective, self.panel, self.at = objective, objective.panel, objective.prediction
        _, _, self.factors, self.transfer = self.panel.blocks
        self.by_transfer: Floats = np.zeros((2, *objective.residuals.shape), np.float32)
        if with_transfers:
            self.by_transfer = self.at.weights.astype(np.float32) @ (self.panel.contrasts.weak * self.at.profiles)

    def times(self, step: Floats) -> Floats:
        """Return samples x genes changes."""
        change = self.panel.mixture.push(self.at.weights, step).astype(np.float32) @ self.at.profiles
        change += np.tensordot(step[0, self.transfer].astype(np.float32), self.by_transfer, 1)
        change *= self.objective.sensitivity
        return change + step[:, self.factors].astype(np.float32) @ self.panel.factors * self.objective.visibility

    def transposed_times(self, errors: Floats) -> Floats:
        """Return samples x parameters gradients."""
        scaled = errors * self.objective.sensitivity
        return np.hstack(
            [
                self.panel.mixture.pull(self.at.weights, scaled @ self.at.profiles.T),
                errors * self.objective.visibility @ self.panel.factors.T,
                np.einsum("ksg,sg->sk", self.by_transfer, scaled),
            ]
        )

    def information(self, coupling: Floats | None = None) -> Floats:
        """Return each sample's information. Add to batches x parameters x genes `coupling` that with the bias."""
        objective, n = self.objective, self.panel.n_parameters
        (n_samples, n_genes), root = objective.residuals.shape, np.sqrt(objective.precision)
        information, size = np.empty((n_samples, n, n), np.float32), max(1, _CACHED_VALUES // (n * n_genes))
        with_bias = root * objective.visibility * objective.votes.astype(np.float32)[:, None]
        root *= objective.sensitivity
        for start in range(0, n_samples, size):
            rows = slice(start, min(start + size, n_samples))
            slopes = np.empty((n, rows.stop - start, n_genes), np.float32)
            self.panel.mixture.jacobian(self.at.weights[rows], self.at.profiles, slopes)
            np.multiply(self.panel.factors[:, None], self.at.expression[rows], out=slopes[self.factors])
            slopes[self.transfer] = self.by_transfer[:, rows]
            slopes *= root[rows]
            for sample, own in enumerate(slopes.swapaxes(0, 1), start):
                np.matmul(own, own.T, out=information[sample])
            if coupling is not None:
                for batch in np.unique(objective.batches[rows]):
                    members = with_bias[rows] * (objective.batches[rows] == batch)[:, None]
                    coupling[batch] += np.einsum("psg,sg->pg", slopes, members)
        return information
