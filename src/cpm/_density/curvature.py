"""The posterior's curvature in a cohort: it gives the covariances, and preconditions the Newton steps."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cpm._density.jacobian import Jacobian
from cpm._density.linalg import diagonals, inverse, products
from cpm._density.objective import Objective
from cpm._density.observations import of_batch
from cpm._density.transfer import N_TRANSFERS, OWN
from cpm._types import Floats


@dataclass(frozen=True)
class Curvature:
    """The costly part, which changes slowly. A sample's own parameters leave out the transfers."""

    of_samples: Floats  # the damped covariance of each sample's own, given what the cohort shares
    of_parameters: Floats  # samples x parameters: the genes' information on each, with the others free
    of_batches: Floats  # the genes' information on a shift of all of a batch's samples, with its bias free

    @classmethod
    def at(cls, jacobian: Jacobian, bias_variance: Floats, damping: Floats) -> "Curvature":
        """Measure it, given the variance of the bias when the samples are fixed."""
        objective, local = jacobian.objective, jacobian.objective.variances.local
        coupling = np.zeros((len(bias_variance), local.shape[1], bias_variance.shape[1]), np.float32)
        information = jacobian.information(np.arange(len(local)), coupling)
        coupling = coupling * np.sqrt(bias_variance, dtype=np.float64)[:, None]
        summed = (objective.by_batch @ information.reshape(len(local), -1)).reshape(-1, *information.shape[1:])
        of_batches = summed - coupling @ coupling.swapaxes(1, 2)
        # What is left of a large sum carries its rounding.
        diagonals(of_batches)[:] += 4e-6 * diagonals(summed)
        precision = (1 / local + damping)[:, OWN]
        covariances = inverse(information[:, OWN, OWN], precision)
        return cls(covariances, free_information(covariances, precision), of_batches)

    def shifts(self, objective: Objective, centre_variance: Floats, damping: Floats) -> tuple[Floats, Floats]:
        """Return the covariance of a shift of all samples, and of each batch's own (zero for a lone batch)."""
        stiffness = 1 / objective.variances.local
        held, damped = objective.by_batch @ stiffness, objective.by_batch @ damping
        together = (held * (1 - objective.pooled(stiffness) * centre_variance) + damped).sum(axis=0)
        of_all = inverse(self.of_batches.sum(axis=0), together)
        if len(held) == 1:
            return of_all, np.zeros_like(self.of_samples[:1])
        return of_all, inverse(self.of_batches[:, OWN, OWN], (held * (1 - held * centre_variance) + damped)[:, OWN])

    def preconditioner(self, objective: Objective, centre_variance: Floats, damping: Floats) -> Callable[..., Floats]:
        """Return what turns a gradient into a rough step: each sample's own, plus shifts of each batch and of all."""
        of_all, of_batches = self.shifts(objective, centre_variance, damping)

        def solve(gradient: Floats) -> Floats:
            step = (of_all @ gradient.sum(axis=0))[None].repeat(len(gradient), axis=0)
            scaled = gradient[:, OWN] / objective.votes[:, None]
            shifts = products(of_batches, objective.by_batch @ scaled)
            step[:, OWN] += products(self.of_samples, scaled) + of_batch(shifts, objective.batches)
            return step

        return solve


def free_information(covariances: Floats, precision: Floats) -> Floats:
    """Return what the genes add to the `precision` of each parameter. It holds while the parameter's prior changes."""
    return np.hstack([np.maximum(1 / diagonals(covariances) - precision, 0), np.zeros((len(precision), N_TRANSFERS))])
