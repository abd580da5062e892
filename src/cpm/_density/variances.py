"""Empirical Bayes: the variances that make the data likeliest, by MacKay's updates under the Laplace approximation.

A variance is the sum of squares of its parameters, over how many of them the data determine. Each Student t prior is
a normal one with a variance of its own, which is updated in the same way.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

from cpm._density import constants
from cpm._density.genes import Panel
from cpm._density.linalg import cholesky, diagonals, inverse
from cpm._density.newton import CohortStep
from cpm._density.objective import Objective, Point, Variances
from cpm._density.observations import of_batch
from cpm._density.transfer import TRANSFERS
from cpm._types import Floats

_FLAT = 100.0
# About that of a share that could be anything from 0 to 1.
_TRANSFER_VARIANCE = 0.1
# No sample is trusted more than this many times the typical one.
_MAX_TRUST = 4


@dataclass(frozen=True)
class Groups:
    """Parameters that share a variance: each abundance, each type's shape, and the factors."""

    members: Floats  # parameters x groups. The depth and the transfers are in none
    start: Floats  # each parameter's variance before anything is learned
    relative: Floats  # each parameter's multiple of its group's variance
    pools: tuple[slice, ...]  # groups that lean on each other

    @classmethod
    def of_samples(cls, panel: Panel) -> "Groups":
        """Group the differences of samples from their centre."""
        (abundances, shapes, factors), n = panel.blocks, panel.mixture.n_types
        group, start = np.full(panel.n_parameters, -1), np.full(panel.n_parameters, constants.SAMPLE_SD**2, float)
        group[abundances], group[shapes], group[factors] = np.arange(n), n + panel.mixture.type_of_shape, 2 * n
        start[factors], start[TRANSFERS] = constants.FACTOR_SD**2, _TRANSFER_VARIANCE
        group[factors.start], start[factors.start] = -1, _FLAT
        members = (group[:, None] == np.arange(2 * n + 1)).astype(float)
        return cls(members, start, np.ones_like(start), (slice(n), slice(n, 2 * n)))

    @classmethod
    def of_centre(cls, panel: Panel) -> "Groups":
        """Group the differences of the centre from what is expected."""
        groups, shapes, mixture = cls.of_samples(panel), panel.blocks.shapes, panel.mixture
        groups.start[mixture.n_types - 1] = constants.UNKNOWN_SD**2
        # The bias hides fine detail in the centre, so a wide prior there would only admit noise.
        totals = np.bincount(mixture.type_of_shape, mixture.spectrum**2)
        groups.relative[shapes] = mixture.spectrum / totals[mixture.type_of_shape]
        return replace(groups, pools=())

    def _means(self, values: Floats) -> Floats:
        return (values @ self.members + 1e-9) / np.maximum(self.members.sum(axis=0), 1)

    def _expand(self, values: Floats) -> Floats:
        return np.where(self.members.any(axis=1), values @ self.members.T, self.start)

    def local(self, spread: Floats, deviations: Floats, known: Floats) -> Floats:
        """Return the normal variances that act as Student t priors of squared scale `spread` do here."""
        freedom, squares = constants.PRIOR_FREEDOM, deviations**2 / self.relative @ self.members
        variances = (freedom * self._means(spread) + squares) / (freedom + known @ self.members)
        return self._expand(variances) * self.relative

    def spread(self, spread: Floats, deviations: Floats, known: Floats, votes: Floats) -> Floats:
        """Return the priors' squared scales. A type leans on the others where it says little itself."""
        freedom, start, scales = constants.PRIOR_FREEDOM, self._means(self.start), self._means(spread)
        squares, counts = deviations**2 / self.relative @ self.members, known @ self.members
        total = votes @ counts
        for _ in range(3):
            sums, priors = votes @ (squares * scales * (freedom + counts) / (freedom * scales + squares)), start.copy()
            for pool in self.pools:
                priors[pool] = (sums[pool].sum() + freedom * start[pool].max()) / (total[pool].sum() + freedom)
            scales = (sums + freedom * priors) / (total + freedom)
        return self._expand(scales)


def first_variances(panel: Panel, residuals: Floats, bias: Floats, weights: Floats) -> Variances:
    """Start from the constants, and from the errors of a first guess."""
    start, noise = Groups.of_samples(panel).start, np.mean(residuals**2) + constants.REPLICATE_SD**2
    return Variances(
        np.full(residuals.shape[1], noise, np.float32),
        np.ones(len(residuals), np.float32),
        np.mean(bias**2, axis=1) + np.float32(constants.REPLICATE_SD**2),
        start,
        np.tile(start, (len(residuals), 1)),
        start,
        start,
        panel.mixture.per_type(weights).mean(axis=0).astype(np.float32),
    )


def _noise_squares(objective: Objective, fitted_variance: Floats | float = 0.0) -> Floats:
    """Return samples x genes: the expected square of the noise, without the reference's part of the error."""
    variance, reference = objective.noise_variance, objective.reference_variance
    squares = objective.precision * variance * (objective.residuals**2 / objective.panel.weights + fitted_variance)
    own = 1 - reference / variance
    return own * (own * squares + reference)


def update_samples(objective: Objective, point: Point, information: Floats) -> Variances:
    """Update each sample's noise, and its place in the priors' tails, given the genes' `information`."""
    variances = objective.variances
    noise = (_noise_squares(objective) / variances.genes).mean(axis=1)
    deviations, known = point.deviations(objective.batches), variances.determined(information)
    local = Groups.of_samples(objective.panel).local(variances.spread, deviations, known)
    return replace(variances, samples=np.maximum(noise, 1 / _MAX_TRUST), local=local)


def update_cohort(objective: Objective, step: CohortStep, point: Point, copies: Floats) -> Variances:
    """Update every variance. Each sample counts in full here, or by its share of `copies`."""
    variances, panel, total = objective.variances, objective.panel, copies.sum()
    leverage = (objective.votes / copies).astype(np.float32)[:, None] * of_batch(step.bias_variance, objective.batches)
    squares = _noise_squares(objective, objective.visibility**2 * leverage)
    noise = (squares / variances.genes).mean(axis=1)
    order = np.argsort(noise)
    # Interpolated, or rounding would choose between the two middle samples of an even cohort.
    median = float(np.interp(total / 2, np.cumsum(copies[order]) - copies[order] / 2, noise[order]))
    noise = np.maximum(noise / median, 1 / _MAX_TRUST)

    groups, deviations = Groups.of_samples(panel), point.deviations(objective.batches)
    known = variances.determined(step.curvature.of_parameters, copies)
    spread = groups.spread(variances.spread, deviations, known, copies)
    return Variances(
        _moderated(objective, (copies / noise).astype(np.float32) @ squares / total, total),
        noise,
        _platform(objective, step, point),
        spread,
        groups.local(spread, deviations, known),
        *_centre(objective, step, point),
        (copies @ panel.mixture.per_type(objective.prediction.weights) / total).astype(np.float32),
    )


def _platform(objective: Objective, step: CohortStep, point: Point) -> Floats:
    """Return the variance of each batch's bias, without the reference's part of it."""
    variance, weights = objective.bias_variance, objective.panel.weights
    squares = objective.bias_precision / weights * variance * point.bias**2 + step.bias_variance * weights
    own = objective.variances.platform[:, None] / variance
    return np.maximum((own * (own * squares + (1 - own) * variance)).mean(axis=1), constants.REPLICATE_SD**2)


def _centre(objective: Objective, step: CohortStep, point: Point) -> tuple[Floats, Floats]:
    """Return the squared scale of the centre's prior, and the normal variance that acts the same."""
    variances, groups = objective.variances, Groups.of_centre(objective.panel)
    stiffness = objective.votes @ (1 / variances.local)
    given_samples = 1 / (stiffness + 1 / variances.centre)
    posterior = given_samples + (stiffness * given_samples) ** 2 * diagonals(step.shared_covariance)
    known = np.clip(1 - posterior / variances.centre, 0, 1)[None]
    offsets = np.sqrt(((point.centre - objective.expected) ** 2).mean(axis=0, keepdims=True))
    spread = groups.spread(variances.centre_spread, offsets, known, np.ones(1))
    abundances, shapes, _ = objective.panel.blocks
    spread[abundances] = groups.start[abundances]
    if shapes.stop > shapes.start:
        # Half a step, on the log scale, since the estimate lags behind its prior.
        shift = _shift_variance(objective, step, point, groups.relative, 1 / stiffness)
        spread[shapes] = np.sqrt(variances.centre_spread[shapes] * shift)
    return spread, groups.local(spread, offsets, known)[0]


def _shift_variance(objective: Objective, step: CohortStep, point: Point, relative: Floats, sampling: Floats) -> float:
    """Return the squared scale of the centre's shapes. The marginal likelihood says if they are the reference's or not.

    Each shape has its `relative` multiple of it. `sampling` is the variance of the samples' mean about their centre.
    """
    shapes, scales = objective.panel.blocks.shapes, np.square(constants.COHORT_SHAPE_SDS)
    relative, current = relative[shapes], objective.variances.centre[shapes]
    precision = inverse(step.shared_covariance[shapes, shapes], 0)
    pull = precision @ (point.centre[0, shapes] * (1 + sampling[shapes] / current))
    evidence = []
    for scale in scales:
        prior = scale * relative + sampling[shapes]
        root = cholesky(precision, 1 / prior - 1 / (current + sampling[shapes]))
        fit = np.square(lapack.dtrtrs(root, pull, lower=True)[0]).sum()
        evidence.append(fit - np.log(diagonals(root) ** 2 * prior).sum())
    return float(softmax(np.array(evidence) / 2) @ scales)


def _moderated(objective: Objective, observed: Floats, n_samples: float) -> Floats:
    """Shrink each gene's variance towards its trend with the gene's level, and with how much the fit moves it."""
    level, shares = objective.panel.factors[1], (objective.votes / objective.votes.sum()).astype(np.float32)
    logs = np.log(objective.prediction.expression + constants.PSEUDOCOUNT * objective.panel.baseline)
    moved = np.log(shares @ (logs - shares @ logs) ** 2 + 4 * constants.REPLICATE_SD**2)
    design = np.array([np.ones_like(level), level, level**2, shares @ objective.visibility**2, moved], float)
    normal = design @ design.T + np.diag([0, 1, 1, 1, 1])
    trend = np.exp(np.linalg.solve(normal, design @ np.log(observed + 1e-6)) @ design)
    moderated = (n_samples * observed + constants.TREND_SAMPLES * trend) / (n_samples + constants.TREND_SAMPLES)
    return (moderated + constants.REPLICATE_SD**2).astype(np.float32)
