"""The negative log posterior, given the variances. docs/density.md states it in the same words."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cpm._density import constants
from cpm._density.genes import Panel
from cpm._density.observations import Observations, of_batch
from cpm._density.occam import occam_loss
from cpm._density.transfer import TRANSFERS
from cpm._types import Floats, Ints, Mask


@dataclass(frozen=True)
class Point:
    """Samples x parameters; and per batch, the parameters' centre and each gene's platform bias.

    Only the factors' centres differ between batches, and the transfers are the same in every row.
    """

    parameters: Floats
    centre: Floats
    bias: Floats

    def moved(self, step: "Point", lengths: Floats) -> "Point":
        """Move each sample by its length of the step, and what they share by the shortest."""
        shared = float(lengths.min())
        parameters, centre = self.parameters + lengths[:, None] * step.parameters, self.centre + shared * step.centre
        transfers = np.clip(parameters[0, TRANSFERS], 0, 1)
        centre[:, TRANSFERS] += transfers - parameters[0, TRANSFERS]
        parameters[:, TRANSFERS] = transfers
        return Point(parameters, centre, self.bias + shared * step.bias)

    def deviations(self, batches: Ints) -> Floats:
        """Return each sample's difference from its centre."""
        return self.parameters - of_batch(self.centre, batches)

    def of(self, rows: Ints | Mask) -> "Point":
        """Keep only some samples."""
        return replace(self, parameters=self.parameters[rows])


@dataclass(frozen=True)
class Variances:
    """All that empirical Bayes learns. Those of parameters are squared scales of Student t priors."""

    genes: Floats  # of each gene's noise, in the typical sample
    samples: Floats  # each sample's multiple of that
    platform: Floats  # per batch, of a gene's bias
    spread: Floats  # of each parameter about its centre
    local: Floats  # samples x parameters: the variance of the normal prior that acts the same in that sample
    centre_spread: Floats  # the last two again, for the centre about `Objective.expected`
    centre: Floats
    typical: Floats  # each type's mean weight in the cohort

    def of(self, rows: Ints | Mask) -> "Variances":
        """Keep only some samples."""
        return replace(self, samples=self.samples[rows], local=self.local[rows])

    def determined(self, information: Floats | float, votes: Floats | None = None) -> Floats:
        """Return samples x parameters: the share of each prior variance that the genes' `information` removes.

        Samples with `votes` also move the centre, which takes that part of their difference from it.
        """
        known = 1 - 1 / (1 + information * self.local)
        return known if votes is None else known * (1 - votes / votes.sum())[:, None]

    def towards(self, other: "Variances", share: float) -> "Variances":
        """Go a share of the way to other variances, on the log scale."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return other if share >= 1 else Variances(*(old ** (1 - share) * new**share for old, new in pairs))


@dataclass(frozen=True)
class Prediction:
    """What a point predicts: anchors x genes profiles, samples x anchors weights, and samples x genes otherwise."""

    profiles: Floats
    weights: Floats
    expression: Floats
    gain: Floats  # the platform's bias and the factors, as a multiplier

    @classmethod
    def at(cls, point: Point, panel: Panel, batches: Ints, profiles: Floats | None = None) -> "Prediction":
        """Predict the samples. `profiles` saves work where the transfers have not moved."""
        if profiles is None:
            profiles = panel.contrasts.profiles(point.parameters[0, TRANSFERS])
        weights = panel.mixture.weights(point.parameters)
        gain = point.parameters[:, panel.blocks.factors].astype(np.float32) @ panel.factors
        gain += of_batch(point.bias, batches)
        return cls(profiles, weights, weights.astype(np.float32) @ profiles, np.exp(np.clip(gain, -20, 20, out=gain)))

    def of(self, rows: Ints | Mask) -> "Prediction":
        """Keep only some samples."""
        return Prediction(self.profiles, self.weights[rows], self.expression[rows], self.gain[rows])


class Objective:
    """The objective about one point, which fixes the pseudocounts and the variances that depend on the fit."""

    def __init__(
        self,
        panel: Panel,
        observations: Observations,
        expected: Floats,
        votes: Floats,
        variances: Variances,
        point: Point,
        prediction: Prediction,
        information: Floats | float = 0.0,
    ) -> None:
        self.information = information  # of the genes on each parameter, as last measured
        self.panel, self.batches, self.expected, self.votes = panel, observations.batches, expected, votes
        self.variances, self.point, self.prediction = variances, point, prediction
        self.pseudocounts = observations.pseudocounts(prediction.gain)
        self.observed = observations.values + self.pseudocounts
        fitted = prediction.gain * prediction.expression + self.pseudocounts
        self.residuals = np.log(self.observed / fitted)
        # The derivatives of the fitted log in the expression, and in the log gain.
        self.sensitivity = prediction.gain / fitted
        self.visibility = self.sensitivity * prediction.expression

        types, typical = panel.mixture.per_type(prediction.weights).astype(np.float32), variances.typical
        # The reference's noise is the same in every sample, so the bias absorbs what the typical one has of it.
        self.reference_variance = types**2 @ panel.donor_variance + (types - typical) ** 2 @ panel.noise_variance
        self.reference_variance *= self.sensitivity**2
        self.noise_variance = np.outer(variances.samples, variances.genes) + self.reference_variance
        self.precision = _student_precision(self.residuals, self.noise_variance) * panel.weights

    @cached_property
    def bias_variance(self) -> Floats:
        """Batches x genes: the prior variance of the bias, which holds the reference's errors too."""
        panel, typical = self.panel, self.variances.typical
        level = self.prediction.expression.mean(axis=0) + constants.PSEUDOCOUNT * panel.baseline
        return self.variances.platform[:, None] + typical**2 @ (panel.noise_variance + panel.donor_variance) / level**2

    @cached_property
    def bias_precision(self) -> Floats:
        """Batches x genes: the precision of the normal prior that acts the same here."""
        return _student_precision(self.point.bias, self.bias_variance) * self.panel.weights

    @cached_property
    def known(self) -> Floats:
        """Samples x abundances and shapes: how far the genes determine each sample's difference from the centre."""
        return self.variances.determined(self.information, self.votes)[:, : self.panel.mixture.n_parameters]

    @cached_property
    def by_batch(self) -> Floats:
        """Batches x samples: sums over each batch, in which a sample counts by its vote."""
        return self.votes.astype(np.float32) * (self.batches == np.arange(len(self.point.bias))[:, None])

    def pooled(self, values: Floats) -> Floats:
        """Return batches x parameters: sums over the samples that share each centre, counted by their votes."""
        sums, factors = (self.votes @ values)[None].repeat(len(self.point.centre), axis=0), self.panel.blocks.factors
        sums[:, factors] = self.by_batch @ values[:, factors]
        return sums

    def rise_of_samples(self, point: Point, prediction: Prediction) -> Floats:
        """Return how much each sample's terms are higher at another point: its genes' errors, and its prior."""
        residuals = np.log(self.observed / (prediction.gain * prediction.expression + self.pseudocounts))
        squares = point.deviations(self.batches) ** 2 - self.point.deviations(self.batches) ** 2
        genes = _student_rise(self.residuals, residuals, self.noise_variance) @ self.panel.weights
        return genes + (squares / self.variances.local).sum(axis=1) / 2

    def rise_of_cohort(self, point: Point, prediction: Prediction) -> float:
        """Return the same for the whole objective."""
        squares = (
            (point.centre - self.expected) ** 2 - (self.point.centre - self.expected) ** 2
        ) / self.variances.centre
        centre = (squares[0].sum() + squares[1:, self.panel.blocks.factors].sum()) / 2
        bias = (_student_rise(self.point.bias, point.bias, self.bias_variance) @ self.panel.weights).sum()
        old, new = (occam_loss(self.panel.mixture, at.weights, self.known) for at in (self.prediction, prediction))
        return float(self.votes @ (self.rise_of_samples(point, prediction) + new - old) + bias + centre)


def _student_rise(old: Floats, new: Floats, variance: Floats) -> Floats:
    """Return the change in the negative log density of a Student t between two errors."""
    scale = constants.ERROR_FREEDOM * variance
    return (constants.ERROR_FREEDOM + 1) / 2 * np.log((scale + new * new) / (scale + old * old))


def _student_precision(errors: Floats, variance: Floats) -> Floats:
    """Return the weights that turn least squares into the fit of a Student t."""
    return (constants.ERROR_FREEDOM + 1) / (constants.ERROR_FREEDOM * variance + errors * errors)
