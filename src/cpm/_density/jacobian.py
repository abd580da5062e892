"""The derivatives of the samples' fitted expression in their parameters."""

import numpy as np

from cpm._density.linalg import row_dots
from cpm._density.objective import Objective
from cpm._types import Floats, Ints

_CACHED_VALUES = 2**21


class Jacobian:
    """The derivatives at one point, in units of expression: `Objective.sensitivity` turns them into those of logs.

    Products with them never form the matrices.
    """

    def __init__(self, objective: Objective, *, with_transfers: bool = True) -> None:
        self.objective, self.panel, self.at = objective, objective.panel, objective.prediction
        self.factors, moving = self.panel.blocks.factors, self.panel.contrasts.weak if with_transfers else ()
        weights = self.at.weights.astype(np.float32)
        self.by_transfer = {
            column: weights @ (weak * self.at.profiles) for column, weak in enumerate(moving, self.factors.stop)
        }

    def times(self, step: Floats) -> Floats:
        """Return samples x genes changes."""
        change = step[:, self.factors].astype(np.float32) @ self.panel.factors
        change *= self.at.expression
        change += self.panel.mixture.push(self.at.weights, step).astype(np.float32) @ self.at.profiles
        for column, slopes in self.by_transfer.items():
            change += np.float32(step[0, column]) * slopes
        return change

    def transposed_times(self, errors: Floats) -> Floats:
        """Return samples x parameters gradients."""
        gradient, mixture = np.zeros((len(errors), self.panel.n_parameters)), self.panel.mixture
        gradient[:, : mixture.n_parameters] = mixture.pull(self.at.weights, (self.at.profiles @ errors.T).T)
        gradient[:, self.factors] = errors * self.at.expression @ self.panel.factors.T
        for column, slopes in self.by_transfer.items():
            gradient[:, column] = row_dots(slopes, errors)
        return gradient

    def information(self, samples: Ints, coupling: Floats | None = None) -> Floats:
        """Return some samples' information. Add to batches x parameters x genes `coupling` that with the bias."""
        objective, n = self.objective, self.factors.stop + len(self.by_transfer)
        n_genes = objective.residuals.shape[1]
        information, size = np.empty((len(samples), n, n), np.float32), max(1, _CACHED_VALUES // (n * n_genes))
        for start in range(0, len(samples), size):
            rows = samples[start : start + size]
            slopes, root = np.empty((n, len(rows), n_genes), np.float32), np.sqrt(objective.precision[rows])
            self.panel.mixture.jacobian(self.at.weights[rows], self.at.profiles, slopes)
            np.multiply(self.panel.factors[:, None], self.at.expression[rows], out=slopes[self.factors])
            for column, by_transfer in self.by_transfer.items():
                slopes[column] = by_transfer[rows]
            slopes *= root * objective.sensitivity[rows]
            for sample, own in enumerate(slopes.swapaxes(0, 1), start):
                np.matmul(own, own.T, out=information[sample])
            if coupling is not None:
                with_bias = root * objective.visibility[rows] * objective.votes.astype(np.float32)[rows, None]
                for batch in np.unique(objective.batches[rows]):
                    members = with_bias * (objective.batches[rows] == batch)[:, None]
                    coupling[batch] += np.einsum("psg,sg->pg", slopes, members)
        return information
