"""How much the bulk can say of each type's shape, and which types look alike to it."""

from dataclasses import replace

import numpy as np

from cpm._density.fit import Cohort
from cpm._density.linalg import diagonals
from cpm._density.newton import sample_step
from cpm._density.objective import Objective, Prediction
from cpm._density.observations import Observations
from cpm._density.transfer import TRANSFERS
from cpm._density.variances import Groups
from cpm._types import Floats


def resolution(cohort: Cohort, parameters: Floats, noise: Floats) -> Floats:
    """Return the share of the prior variance of each type's log density that the genes remove.

    It is judged in samples with these abundances and `noise`, each counting by how much of the type it has. Shapes are
    the reference's and priors no narrower than at the start, so that a sharp map or a uniform cohort does not lower it.
    """
    panel, n = cohort.panel, len(parameters)
    mixture, shapes, flat, batches = panel.mixture, panel.blocks.shapes, parameters.copy(), np.zeros(n, np.intp)
    flat[:, shapes] = 0
    point = replace(cohort.point, parameters=flat, bias=np.zeros_like(cohort.point.bias))
    prediction = Prediction.at(point, panel, batches)
    exact = Observations(prediction.gain * prediction.expression, np.zeros((n, 1), np.float32), batches, panel.baseline)
    prior = np.maximum(Groups.of_samples(panel).start, cohort.variances.spread)
    variances = replace(cohort.variances, samples=noise, local=np.tile(prior, (n, 1)))
    step = sample_step(Objective(panel, exact, cohort.expected, np.ones(n), variances, point, prediction))
    removed = 1 - diagonals(step.covariance)[:, shapes] / prior[shapes]
    abundances = mixture.per_type(prediction.weights)
    removed = np.average(removed, axis=0, weights=abundances[:, mixture.type_of_shape]) if removed.size else np.empty(0)
    totals = np.bincount(mixture.type_of_shape, mixture.spectrum * np.clip(removed, 0, 1), mixture.n_types)
    return np.where(np.bincount(mixture.type_of_shape, minlength=mixture.n_types) > 0, totals, np.nan)[:-1]


def overlap(cohort: Cohort) -> Floats:
    """Return types x types: the largest cosine between what marks two types, or their main gradients, in the genes."""
    panel = cohort.panel
    mixture, profiles = panel.mixture, panel.contrasts.profiles(cohort.point.parameters[0, TRANSFERS])
    types = mixture.type_profiles(profiles)
    gradients = mixture.type_profiles(profiles * mixture.leading_shape[:, None].astype(np.float32))
    patterns = np.array([types - types[-1], gradients])[:, :-1] * np.sqrt(panel.weights) / panel.baseline
    patterns -= patterns.mean(axis=2, keepdims=True)
    patterns /= np.linalg.norm(patterns, axis=2, keepdims=True) + 1e-9
    markers, gradients = patterns
    # A gradient has no sign of its own.
    crossed = np.abs(gradients @ markers.T)
    cosines = np.max([markers @ markers.T, np.abs(gradients @ gradients.T), crossed, crossed.T], axis=0)
    return np.clip(cosines, 0, 1) * (1 - np.eye(len(cosines)))
