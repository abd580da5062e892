"""Choose the genes to fit, their weights, and the factors along which their errors are correlated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpm._density import constants
from cpm._density.mixture import Mixture
from cpm._density.profiles import Profiles
from cpm._density.transfer import N_TRANSFERS, Contrasts
from cpm._types import Floats, Ints, Mask

# The shares of these classes follow the library's preparation. They also differ a little between states.
_CLASSES = (re.compile(r"RP(?<!\wRP)[LS](\d+[ALXY]?\d?|P\d|A)(\s|$)"), re.compile(r"MT(?<!\wMT)-"))
# They move by about this many times as much as the patterns of unit variance.
_CLASS_SCALE = 3
# Foreign genes keep this share of their weight, so that their bias and noise stay defined.
_FOREIGN_WEIGHT = 0.01


class Blocks(NamedTuple):
    """Where a sample's own parameters lie."""

    abundances: slice
    shapes: slice
    factors: slice


@dataclass(frozen=True)
class Panel:
    """The model on the chosen genes. Expression is in units of the RNA of each type's mean cell."""

    mixture: Mixture
    genes: Ints
    contrasts: Contrasts
    baseline: Floats  # each gene's mean over the types, which does not depend on how many cells each has
    low: float  # its low quantile over all shared genes
    weights: Floats
    foreign: Mask  # which genes the cohort has shown to come from other cells
    factors: Floats  # factors x genes: a constant for the depth, a trend and a bend with the level, and classes
    # Types x genes: the variance of a type's expression from the reference's noise, and from one donor to the next.
    noise_variance: Floats
    donor_variance: Floats
    control: Floats | None  # the expression of all shared genes that ratios refer to

    @classmethod
    def choose(cls, mixture: Mixture, profiles: Profiles, names: Sequence[str], control: Floats | None) -> "Panel":
        """Keep the genes that carry the largest share of what can be known of any type's abundance or shape."""
        types = mixture.type_profiles(profiles.values)
        baseline, donor_variance = types.mean(axis=0), profiles.donor_variance * types**2
        relevance = _relevance(mixture, profiles, baseline, profiles.noise_variance + donor_variance)
        genes = np.sort(np.argsort(-relevance, kind="stable")[: constants.N_GENES])
        contrasts = Contrasts.split(
            profiles.values.take(genes, axis=1), profiles.sizes, mixture.shares, mixture.slices[:-1]
        ).with_unknown(profiles.sizes, mixture.shares[:-1])
        if control is not None:
            # A ratio cancels whatever a gene has in the control, so the control must not move with the transfers.
            contrasts = Contrasts(contrasts.strong + contrasts.weak.sum(axis=0), np.zeros_like(contrasts.weak))
        weights = 1 / (1 + constants.HALF_WEIGHT_RELEVANCE / (len(genes) * relevance[genes] + 1e-3))
        unknown_variance = np.square(np.float32(constants.UNKNOWN_GENE_SD) * np.exp(contrasts.strong[-1]))
        return cls(
            mixture,
            genes,
            contrasts,
            baseline[genes],
            float(np.quantile(baseline, constants.DETECTION_QUANTILE)),
            (weights / weights.max()).astype(np.float32),
            np.zeros(len(genes), bool),
            _factors(baseline[genes], [names[gene] for gene in genes]),
            np.pad(profiles.noise_variance[:, genes], ((0, 1), (0, 0))),
            np.vstack([donor_variance[:, genes], unknown_variance]),
            control,
        )

    def with_foreign(self, genes: Ints) -> "Panel":
        """Take the say from more of the chosen genes."""
        new = np.isin(np.arange(len(self.genes)), genes) & ~self.foreign
        weights = np.where(new, np.float32(_FOREIGN_WEIGHT) * self.weights, self.weights)
        return replace(self, weights=weights, foreign=self.foreign | new)

    @cached_property
    def blocks(self) -> Blocks:
        """The parts of a sample's own parameters."""
        types, states = self.mixture.n_types, self.mixture.n_parameters
        return Blocks(slice(0, types), slice(types, states), slice(states, states + len(self.factors)))

    @property
    def n_parameters(self) -> int:
        """The length of a sample's parameters."""
        return self.blocks.factors.stop + N_TRANSFERS


def _relevance(mixture: Mixture, profiles: Profiles, baseline: Floats, variance: Floats) -> Floats:
    """Return each gene's share of the information in an even mixture of the types."""
    n_types, values = mixture.n_types - 1, profiles.values / (np.float32(mixture.n_types - 1) * baseline)
    noise = variance.sum(axis=0) / (n_types * baseline) ** 2
    for_abundance, for_shape = (
        1 / (noise + sd**2) for sd in (constants.ABUNDANCE_RANKING_SD, constants.SHAPE_RANKING_SD)
    )
    score = np.full(len(baseline), 1e-12)
    for part, basis in zip(mixture.slices[:-1], mixture.bases, strict=False):
        design = np.column_stack([np.ones(len(basis)), basis]) * mixture.shares[part, None]
        slopes = design.T.astype(np.float32) @ values[part]
        abundance, shape = (slopes[0] - 1 / n_types) ** 2 * for_abundance, (slopes[1:] ** 2).sum(axis=0) * for_shape
        # Every type has an equal say, two thirds of it for its abundance, unless there is nothing to know.
        score += 2 * abundance / (abundance.sum() + 0.1) + shape / (shape.sum() + 0.1)
    return score / score.sum()


def _factors(baseline: Floats, names: Sequence[str]) -> Floats:
    level = np.log(baseline)
    level = (level - level.mean()) / max(level.std(), 1e-6)
    # One search of all names is far faster than one of each.
    text, ends = " ".join(names).upper(), np.cumsum([len(name.upper()) + 1 for name in names])
    found = ([match.start() for match in pattern.finditer(text)] for pattern in _CLASSES)
    classes = [_CLASS_SCALE * np.isin(np.arange(len(ends)), ends.searchsorted(at, "right")) for at in found if at]
    return np.array([np.ones_like(level), level, np.abs(level) - np.abs(level).mean(), *classes], np.float32)
