"""Keep a cohort from moving its centre to where its samples' differences cost least.

Where unknown cells are abundant or a shape is broad, a slight change moves much expression. The joint mode of samples
and centre gains from that in every sample. It would invent unknown cells, and put a peak at each end of a space. These
terms stand in for the log-determinant of the marginal likelihood, which cancels that gain. Each counts by how far the
genes determine its parameter, which is `known`: samples x abundances and shape coefficients.
"""

import numpy as np

from cpm._density import constants
from cpm._density.mixture import Mixture
from cpm._types import Floats


def occam_loss(mixture: Mixture, weights: Floats, known: Floats) -> Floats:
    """Return each sample's terms."""
    n = mixture.n_types
    unknown = constants.UNKNOWN_COST * known[:, n - 1] * np.log(weights[:, -1])
    return unknown + constants.BREADTH_COST * (known[:, n:] * np.log(_breadths(mixture, weights)[1]) ** 2).sum(axis=1)


def occam_gradient(mixture: Mixture, weights: Floats, known: Floats) -> Floats:
    """Return their derivatives in the abundances and shape coefficients."""
    totals, n = mixture.per_type(weights), mixture.n_types
    means, breadths = _breadths(mixture, weights)
    slopes = 2 * constants.BREADTH_COST * known[:, n:] * np.log(breadths) / (breadths * mixture.spectrum)
    by_share = slopes @ mixture.shapes.T**2 - 2 * (slopes * means) @ mixture.shapes.T
    gradient = mixture.pull(weights, by_share / totals[:, mixture.type_of_anchor])
    gradient[:, :n] = constants.UNKNOWN_COST * known[:, n - 1, None] * ((np.arange(n) == n - 1) - totals)
    return gradient


def _breadths(mixture: Mixture, weights: Floats) -> tuple[Floats, Floats]:
    """Return samples x shape coefficients: each pattern's mean, and its variance as a multiple of the reference's.

    A narrower shape counts as 1: a reward for it would invent a tilt in cohorts that have none.
    """
    shares = weights / mixture.per_type(weights)[:, mixture.type_of_anchor]
    means = shares @ mixture.shapes
    return means, np.maximum((shares @ mixture.shapes**2 - means**2) / mixture.spectrum, 1)
