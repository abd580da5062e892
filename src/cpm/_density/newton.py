"""Damped Gauss-Newton steps: for each sample on its own, or for all samples and what they share at once."""

from dataclasses import dataclass

import numpy as np

from cpm._density.curvature import Curvature
from cpm._density.jacobian import Jacobian
from cpm._density.linalg import inverse, row_dots
from cpm._density.objective import Objective, Point, Prediction
from cpm._types import Floats

# Damping in proportion to the gradient limits a step to about the inverse of this, and vanishes at the optimum.
_DAMPING = 0.3
_RIGID = 1e9
_MAX_HALVINGS = 6
_MAX_GRADIENT_STEPS = 10


@dataclass(frozen=True)
class SampleStep:
    """A step of each sample, its squared length in posterior sds, and the covariance of all but the transfers."""

    change: Point
    decrement: Floats
    covariance: Floats


@dataclass(frozen=True)
class CohortStep:
    """A step of everything, its squared length per sample, and what it found on its way."""

    change: Point
    decrement: float
    curvature: Curvature
    shared_covariance: Floats  # of a shift of all samples
    batch_covariance: Floats  # of each batch's own shift
    bias_variance: Floats


def sample_step(objective: Objective, covariance: Floats | None = None) -> SampleStep:
    """Step each sample, with what the cohort shares held fixed. A nearby point's `covariance` saves measuring it."""
    jacobian, point, local = Jacobian(objective, with_transfers=False), objective.point, objective.variances.local
    gradient = jacobian.transposed_times(objective.precision * objective.residuals)
    gradient -= (point.parameters - point.centre[objective.batches]) / local
    own, change = slice(jacobian.transfer.start), np.zeros_like(gradient)
    if covariance is None:
        covariance = inverse(jacobian.information()[:, own, own], (1 / local + _damping(objective, gradient))[:, own])
    change[:, own] = (covariance @ gradient[:, own, None])[..., 0]
    decrement = row_dots(change, gradient)
    # Another point's damping may be too weak for this one.
    change /= np.maximum(_DAMPING * np.abs(change).max(axis=1, keepdims=True), 1)
    return SampleStep(Point(change, np.zeros_like(point.centre), np.zeros_like(point.bias)), decrement, covariance)


def cohort_step(objective: Objective, curvature: Curvature | None) -> CohortStep:
    """Step the samples, their centre and the bias together. The `curvature` of a nearby point saves measuring it.

    The centre and the bias follow from the samples in closed form, which leaves a system in the samples' parameters.
    Preconditioned conjugate gradients solve it.
    """
    jacobian, point, variances, batches = Jacobian(objective), objective.point, objective.variances, objective.batches
    votes, by_batch, stiffness = objective.votes[:, None], objective.by_batch, 1 / variances.local
    bias_weights = objective.precision * objective.visibility
    bias_variance = 1 / (by_batch @ (bias_weights * objective.visibility) + objective.bias_precision)
    centre_variance = 1 / (objective.pooled(stiffness) + 1 / variances.centre)

    def follow(errors: Floats, deviations: Floats, *priors: Floats | float) -> tuple[Floats, Floats, Floats]:
        """Return the best steps in the bias and the centre under their priors' pull, and the samples' gradient then."""
        bias = (by_batch @ (bias_weights * errors) + priors[0]) * bias_variance
        centre = (objective.pooled(stiffness * deviations) + priors[1]) * centre_variance
        gradient = jacobian.transposed_times(objective.precision * errors - bias_weights * bias[batches])
        return bias, centre, votes * (gradient - stiffness * (deviations - centre[batches]))

    bias, centre, gradient = follow(
        objective.residuals,
        point.parameters - point.centre[batches],
        -objective.bias_precision * point.bias,
        (objective.expected - point.centre) / variances.centre,
    )
    damping = _damping(objective, gradient / votes)
    # A transfer that is pushed against its bound stays there.
    held = point.parameters[0, jacobian.transfer] == (gradient[:, jacobian.transfer].sum(axis=0) > 0)
    damping[:, jacobian.transfer] = _RIGID * held
    curvature = curvature or Curvature.at(jacobian, bias_variance, damping)
    solve = curvature.preconditioner(objective, centre_variance, damping)

    change, residual = np.zeros_like(gradient), gradient
    direction = solve(residual)
    size = initial = float(np.vdot(residual, direction))
    for _ in range(_MAX_GRADIENT_STEPS):
        if size <= 0.02 * initial:
            break
        bias_change, centre_change, bend = follow(-jacobian.times(direction), direction, 0.0, 0.0)
        bend = votes * damping * direction - bend
        length = size / float(np.vdot(direction, bend))
        change, residual = change + length * direction, residual - length * bend
        bias, centre = bias + length * bias_change, centre + length * centre_change
        descent, before = solve(residual), size
        size = float(np.vdot(residual, descent))
        direction = descent + size / before * direction
    decrement = float(np.vdot(change, gradient) / votes.sum())
    covariances = curvature.shifts(objective, centre_variance, np.where(damping < _RIGID, 0, damping))
    return CohortStep(Point(change, centre, bias), decrement, curvature, *covariances, bias_variance)


def _damping(objective: Objective, gradient: Floats) -> Floats:
    """Damp the abundances and shapes, in which the model is far from linear."""
    (abundances, shapes, _, _), mixture, point = objective.panel.blocks, objective.panel.mixture, objective.point
    from_genes = gradient + (point.parameters - point.centre[objective.batches]) / objective.variances.local
    damping, members = np.zeros_like(gradient), mixture.type_of_shape[:, None] == np.arange(mixture.n_types)
    # The pull of the genes on a type that is all but absent is curvature too, which Gauss-Newton leaves out.
    damping[:, abundances] = np.maximum(_DAMPING * np.abs(gradient), -from_genes)[:, abundances]
    damping[:, shapes] = _DAMPING * np.sqrt(gradient[:, shapes] ** 2 @ members)[:, mixture.type_of_shape]
    return damping


def descend(objective: Objective, step: SampleStep | CohortStep) -> tuple[Point, Prediction]:
    """Take the step, halved until the objective falls: the whole one, or each sample's if they move on their own."""
    together = isinstance(step, CohortStep)
    value = objective.of_cohort if together else objective.of_samples
    # Single precision blurs the objective by about this much.
    before, lengths = value(objective.point, objective.prediction) + 1e-3, np.ones(len(objective.votes))
    for _ in range(_MAX_HALVINGS):
        point = objective.point.moved(step.change, lengths)
        profiles = None if together else objective.prediction.profiles
        prediction = Prediction.at(point, objective.panel, objective.batches, profiles)
        if not np.any(rose := value(point, prediction) > before):
            break
        lengths = np.where(rose, lengths / 2, lengths)
    return point, prediction
