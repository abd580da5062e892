"""Alternate Newton steps with updates of the variances, until neither moves the estimates."""

from dataclasses import dataclass, replace

import numpy as np

from cpm._density import constants
from cpm._density.curvature import Curvature
from cpm._density.foreign import Covariation
from cpm._density.genes import Panel
from cpm._density.newton import cohort_step, descend, sample_step
from cpm._density.objective import Objective, Point, Prediction, Variances
from cpm._density.observations import Observations, of_batch
from cpm._density.transfer import N_TRANSFERS, TRANSFERS
from cpm._density.variances import first_variances, update_cohort, update_samples
from cpm._types import Floats, Ints, Mask

# What a cohort shares has converged when a step moves its maps by this share of how far they lie apart.
COHORT_TOLERANCE = 0.012
# Maps that are all alike count as this far apart, in total variation.
_LEAST_DISTANCE = 0.2
# A sample has converged when its next step, in posterior sds, has a squared length below this.
TOLERANCE = 0.1
# Its map must be at rest too. A sharp peak creeps along a curved valley, in long and short steps by turns, so earlier
# moves count as well, by half at each step.
_MAX_MOVE = 0.003
# A step of a smaller squared length is no such move: the objective is too flat there to tell its ends apart.
_FLAT_STEP = 0.02
MAX_STEPS = 100
# The first steps still show the guess.
_SETTLING_STEPS = 4
_FULL_STEPS = 12
# When the curvature of a cohort is measured, and how often that of a sample is at least.
_MEASURED_STEPS = {n * (n + 1) // 2 for n in range(1, 15)}
_MEASURING_PERIOD = 3


@dataclass(frozen=True)
class Cohort:
    """What samples share, with the fits of those that it was learned from. Independent samples share only priors."""

    panel: Panel
    point: Point
    variances: Variances
    expected: Floats
    shared_covariance: Floats
    batch_covariance: Floats
    curvature: Curvature | None
    converged: bool

    @property
    def independent(self) -> bool:
        """Whether nothing was learned from the samples together."""
        return self.curvature is None


@dataclass(frozen=True)
class SampleFits:
    """One row per sample. The covariance is given what the cohort shares."""

    parameters: Floats
    noise: Floats
    covariance: Floats
    converged: Mask


def learn_cohort(panel: Panel, observations: Observations, expected: Floats) -> Cohort:
    """Fit the samples together with what they share."""
    point, variances = _first_guess(panel, observations, expected)
    prediction = Prediction.at(point, panel, observations.batches)
    copies, covariation, curvature = observations.copies, Covariation.of(observations), None
    for n_steps in range(1, MAX_STEPS + 1):
        # Ratios have no level to be far above.
        if n_steps % _SETTLING_STEPS == 0 and panel.control is None:
            bias = point.bias / np.maximum(np.sqrt(variances.platform), constants.LEAST_BIAS_SD)[:, None]
            panel = panel.with_foreign(covariation.foreign(copies @ bias[observations.batches] / copies.sum()))
        # A sample that is far noisier than the rest may not share their platform at all.
        votes = copies * np.minimum(1, 2 / variances.samples)
        votes *= np.minimum(1, constants.MAX_VOTES / np.bincount(observations.batches, votes))[observations.batches]
        information = 0.0 if curvature is None else curvature.of_parameters
        objective = Objective(panel, observations, expected, votes, variances, point, prediction, information)
        # The curvature is most of the work, and changes ever less.
        step = cohort_step(objective, None if n_steps in _MEASURED_STEPS else curvature)
        curvature = step.curvature
        point, prediction = descend(objective, step)
        # The first step's residuals are those of the guess, and would pass for noise.
        if n_steps > 1:
            variances = variances.towards(update_cohort(objective, step, point, copies), _pace(n_steps))
        converged = n_steps >= _SETTLING_STEPS and _moved(objective.prediction, prediction, votes) < COHORT_TOLERANCE
        if converged:
            break
    covariances = step.shared_covariance, step.batch_covariance
    return Cohort(panel, point, variances, expected, *covariances, curvature, converged)


def _moved(before: Prediction, after: Prediction, votes: Floats) -> float:
    """Return how far a step moved the maps, as a share of how far they lie from their mean."""
    shares = votes / votes.sum()
    step, apart = (shares @ np.abs(after.weights - other) for other in (before.weights, shares @ after.weights))
    return float(step.sum() / (apart.sum() + 2 * _LEAST_DISTANCE))


def _first_guess(panel: Panel, observations: Observations, expected: Floats) -> tuple[Point, Variances]:
    """Give each sample the expected composition, and call the mean of what that leaves the bias."""
    batches, n = observations.batches, observations.batches.max() + 1
    start = expected.copy()
    # Markers lead at first, so that weak contrasts cannot make outliers of them.
    start[TRANSFERS] /= 2
    point = Point(
        np.tile(start, (len(batches), 1)), np.tile(start, (n, 1)), np.zeros((n, len(panel.genes)), np.float32)
    )
    prediction = Prediction.at(point, panel, batches)
    pseudocounts = observations.pseudocounts()
    residuals = np.log((observations.values + pseudocounts) / (prediction.expression + pseudocounts))
    bias = observations.batch_means(residuals)
    residuals -= of_batch(bias, batches)
    return replace(point, bias=bias), first_variances(panel, residuals, bias, prediction.weights)


def no_cohort(panel: Panel, expected: Floats) -> Cohort:
    """Return what a sample on its own can assume. Its noise then holds the platform's bias."""
    nothing = np.zeros((1, len(panel.genes)), np.float32)
    variances = first_variances(panel, nothing, nothing, np.zeros((1, len(panel.mixture.shares))))
    # A first guess that is too noisy does no harm, while one that is too exact would throw the first step.
    variances, n = replace(variances, samples=1 / variances.genes[:1]), len(expected)
    # The sample differs from its unseen cohort, and that from the reference: in its shapes, perhaps by much.
    spread = 2 * variances.spread
    spread[panel.blocks.shapes] *= 2
    variances = replace(variances, spread=spread, local=spread[None])
    point = Point(expected[None], expected[None], nothing)
    covariances = np.zeros((n, n)), np.zeros((1, n - N_TRANSFERS, n - N_TRANSFERS))
    return Cohort(panel, point, variances, expected, *covariances, None, True)


def fit_samples(observations: Observations, cohort: Cohort, starts: Ints) -> SampleFits:
    """Fit each sample given what the cohort shares, from the fit of the cohort's sample `starts`."""
    panel, n_samples, n = cohort.panel, len(observations), cohort.panel.n_parameters
    point, variances, rows = cohort.point.of(starts), cohort.variances.of(starts), np.arange(n_samples)
    fits = SampleFits(
        np.empty((n_samples, n)),
        np.empty(n_samples, np.float32),
        np.empty((n_samples, n - N_TRANSFERS, n - N_TRANSFERS), np.float32),
        np.zeros(n_samples, bool),
    )
    prediction = Prediction.at(point, panel, observations.batches)
    known: Floats = np.zeros((n_samples, n))
    limit, measured, moves = np.full(n_samples, np.inf), np.zeros(n_samples, bool), np.zeros(n_samples)
    # The first steps borrow the curvature at their start.
    if borrowed := cohort.curvature:
        fits.covariance[:], known = borrowed.of_samples[starts], borrowed.of_parameters[starts]
    for n_steps in range(1, MAX_STEPS + 1):
        objective = Objective(panel, observations, cohort.expected, np.ones(len(rows)), variances, point, prediction)
        may_reuse = n_steps % _MEASURING_PERIOD and (borrowed or n_steps > 1)
        step = sample_step(objective, fits.covariance[rows], limit) if may_reuse else sample_step(objective)
        fits.covariance[rows[step.measured]], known[step.measured] = step.covariance, step.information
        measured[rows[step.measured]] = True
        point, prediction = descend(objective, step)
        before = variances.samples
        variances = variances.towards(update_samples(objective, point, known), _pace(n_steps))
        converged = (step.decrement < TOLERANCE) & (np.abs(np.log(variances.samples / before)) < 0.1)
        move = np.abs(prediction.weights - objective.prediction.weights).sum(axis=1) / 2
        moves[rows] = np.maximum(moves[rows] / 2, move * (step.decrement > _FLAT_STEP))
        converged &= measured[rows] & (moves[rows] < _MAX_MOVE)
        fits.parameters[rows], fits.noise[rows], fits.converged[rows] = point.parameters, variances.samples, converged
        if converged.all():
            break
        going = ~converged
        rows, observations, known = rows[going], observations[going], known[going]
        # A curvature serves only while the steps shrink fast. With an outdated one, a sample swings to and fro.
        limit = step.decrement[going] / 2
        point, prediction, variances = point.of(going), prediction.of(going), variances.of(going)
    return fits


def _pace(n_steps: int) -> float:
    """Return how far the variances follow their update. It falls in late steps, since a few would swing to and fro."""
    return (_FULL_STEPS / n_steps) ** 1.5
