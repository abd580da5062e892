"""Damped Gauss-Newton steps: for each sample on its own, or for all samples and what they share at once."""

from dataclasses import dataclass

import numpy as np

from cpm._density.curvature import Curvature, free_information
from cpm._density.jacobian import Jacobian
from cpm._density.linalg import inverse, products, row_dots
from cpm._density.objective import Objective, Point, Prediction
from cpm._density.observations import of_batch
from cpm._density.occam import occam_gradient
from cpm._density.transfer import OWN, TRANSFERS
from cpm._types import Floats, Ints

# Damping in proportion to the gradient limits a step to about the inverse of this, and vanishes at the optimum.
_DAMPING = 0.15
_RIGID = 1e9
_MAX_HALVINGS = 6
# A step must gain this share of what its slope promises. One that only just gains has leapt across the optimum.
_LEAST_GAIN = 0.25
# Single precision blurs the objective by about this much.
_ROUNDING = 1e-3
# In single precision, more conjugate gradients magnify rounding until it shows in the map.
_MAX_GRADIENT_STEPS, _GRADIENT_TOLERANCE = 4, 0.05


@dataclass(frozen=True)
class SampleStep:
    """A step of each sample, and its squared length in posterior sds."""

    change: Point
    gradient: Floats
    decrement: Floats
    measured: Ints  # the samples whose curvature was measured anew, which the rest describes
    covariance: Floats  # of all parameters but the transfers
    information: Floats  # on each parameter


@dataclass(frozen=True)
class CohortStep:
    """A step of everything, and what it found on its way."""

    change: Point
    gradient: Floats
    curvature: Curvature
    shared_covariance: Floats  # of a shift of all samples
    batch_covariance: Floats  # of each batch's own shift
    bias_variance: Floats


def sample_step(objective: Objective, covariance: Floats | None = None, limit: Floats | float = -1) -> SampleStep:
    """Step each sample, with what the cohort shares held fixed.

    A nearby point's `covariance` saves measuring it, wherever it gives a squared length within `limit`.
    """
    jacobian, point, local = Jacobian(objective, with_transfers=False), objective.point, objective.variances.local
    gradient = jacobian.transposed_times(objective.precision * objective.sensitivity * objective.residuals)
    gradient -= point.deviations(objective.batches) / local
    change = np.zeros_like(gradient)
    if covariance is not None:
        change[:, OWN] = products(covariance, gradient[:, OWN])
    measured = np.flatnonzero(row_dots(change, gradient) > limit)
    precision = (1 / local + _damping(objective, gradient))[measured, OWN]
    covariance = inverse(jacobian.information(measured), precision)
    change[measured, OWN] = products(covariance, gradient[measured, OWN])
    decrement = row_dots(change, gradient)
    # Another point's damping may be too weak for this one.
    change /= np.maximum(_DAMPING * np.abs(change).max(axis=1, keepdims=True), 1)
    step = Point(change, np.zeros_like(point.centre), np.zeros_like(point.bias))
    return SampleStep(step, gradient, decrement, measured, covariance, free_information(covariance, precision))


def cohort_step(objective: Objective, curvature: Curvature | None) -> CohortStep:
    """Step the samples, their centre and the bias together. The `curvature` of a nearby point saves measuring it.

    The centre and the bias follow from the samples in closed form, which leaves a system in the samples' parameters.
    Preconditioned conjugate gradients solve it. The transfers move only when the curvature is measured, since new
    profiles cost as much as the rest of a step.
    """
    point, variances, batches = objective.point, objective.variances, objective.batches
    jacobian, expression = Jacobian(objective, with_transfers=curvature is None), objective.prediction.expression
    votes, by_batch, stiffness = objective.votes[:, None], objective.by_batch, 1 / variances.local
    scaling = objective.precision * objective.sensitivity
    resistance, with_bias = -scaling * objective.sensitivity, scaling * objective.visibility
    bias_variance = 1 / (by_batch @ (with_bias * expression) + objective.bias_precision)
    centre_variance = 1 / (objective.pooled(stiffness) + 1 / variances.centre)

    def follow(pull: Floats, deviations: Floats, *priors: Floats | float) -> tuple[Floats, Floats, Floats]:
        """Given the pull on the expression, return the bias's and centre's best steps, and the samples' gradient."""
        bias = (by_batch @ (pull * expression) + priors[0]) * bias_variance
        centre = (objective.pooled(stiffness * deviations) + priors[1]) * centre_variance
        pull -= with_bias * of_batch(bias, batches)
        prior = stiffness * (deviations - of_batch(centre, batches))
        return bias, centre, votes * (jacobian.transposed_times(pull) - prior)

    bias, centre, gradient = follow(
        scaling * objective.residuals,
        point.deviations(batches),
        -objective.bias_precision * point.bias,
        (objective.expected - point.centre) / variances.centre,
    )
    occam = occam_gradient(objective.panel.mixture, objective.prediction.weights, objective.known)
    gradient[:, : occam.shape[1]] -= votes * occam
    damping, rigid = _damping(objective, gradient / votes), np.zeros_like(gradient)
    # A transfer that is pushed against its bound stays there.
    held = (point.parameters[0, TRANSFERS] == (gradient[:, TRANSFERS].sum(axis=0) > 0)) | (curvature is not None)
    damping[:, TRANSFERS], rigid[:, TRANSFERS] = _RIGID * held, _RIGID
    curvature = curvature or Curvature.at(jacobian, bias_variance, damping)
    solve = curvature.preconditioner(objective, centre_variance, damping)

    change, residual = np.zeros_like(gradient), gradient
    direction = solve(residual)
    size = initial = float(np.vdot(residual, direction))
    for _ in range(_MAX_GRADIENT_STEPS):
        if size <= _GRADIENT_TOLERANCE * initial:
            break
        bias_change, centre_change, bend = follow(resistance * jacobian.times(direction), direction, 0.0, 0.0)
        bend = votes * damping * direction - bend
        length = size / float(np.vdot(direction, bend))
        change, residual = change + length * direction, residual - length * bend
        bias, centre = bias + length * bias_change, centre + length * centre_change
        descent, before = solve(residual), size
        size = float(np.vdot(residual, descent))
        direction = descent + size / before * direction
    change[:, TRANSFERS] *= ~held
    covariances = curvature.shifts(objective, centre_variance, rigid)
    return CohortStep(Point(change, centre, bias), gradient, curvature, *covariances, bias_variance)


def _damping(objective: Objective, gradient: Floats) -> Floats:
    """Damp the abundances and shapes, in which the model is far from linear."""
    (abundances, shapes, _), mixture, point = objective.panel.blocks, objective.panel.mixture, objective.point
    from_genes = gradient + point.deviations(objective.batches) / objective.variances.local
    damping, members = np.zeros_like(gradient), mixture.type_of_shape[:, None] == np.arange(mixture.n_types)
    # The pull of the genes on a type that is all but absent is curvature too, which Gauss-Newton leaves out.
    damping[:, abundances] = np.maximum(_DAMPING * np.abs(gradient), -from_genes)[:, abundances]
    damping[:, shapes] = _DAMPING * np.sqrt(gradient[:, shapes] ** 2 @ members)[:, mixture.type_of_shape]
    return damping


def descend(objective: Objective, step: SampleStep | CohortStep) -> tuple[Point, Prediction]:
    """Take the step, halved until the objective falls enough: the whole one, or that of each sample on its own."""
    lengths = np.ones(len(objective.votes))
    profiles = None if step.change.parameters[0, TRANSFERS].any() else objective.prediction.profiles
    for _ in range(_MAX_HALVINGS):
        point = objective.point.moved(step.change, lengths)
        prediction = Prediction.at(point, objective.panel, objective.batches, profiles)
        wanted = _LEAST_GAIN * row_dots(point.parameters - objective.point.parameters, step.gradient)
        if isinstance(step, CohortStep):
            shortfall = objective.rise_of_cohort(point, prediction) + wanted.sum()
        else:
            shortfall = objective.rise_of_samples(point, prediction) + wanted
        if not np.any(too_long := shortfall > _ROUNDING):
            break
        lengths = np.where(too_long, lengths / 2, lengths)
    return point, prediction
