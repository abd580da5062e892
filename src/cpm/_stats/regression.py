"""Least squares for many rows at once, with errors that assume neither equal spread nor independent samples."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from cpm._stats.correlation import Design, orthonormal
from cpm._stats.subjects import Subjects
from cpm._types import Floats, Ints


@dataclass(frozen=True)
class Estimates:
    """Rows x contrasts of coefficients, their covariance in each row, and each contrast's degrees of freedom."""

    coefficients: Floats
    covariance: Floats
    degrees_of_freedom: Floats

    @property
    def errors(self) -> Floats:
        """Rows x contrasts of standard errors."""
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))

    @property
    def strongest(self) -> Ints:
        """Per row, the contrast that is the most standard errors from zero."""
        return np.nan_to_num(np.abs(self.coefficients) / np.maximum(self.errors, 1e-300)).argmax(axis=1)

    def p_values(self) -> Floats:
        """Test that all of a row's coefficients are zero: a t test for one, and Hotelling's for several."""
        n_contrasts, free = len(self.degrees_of_freedom), self.degrees_of_freedom.mean()
        tested = (self.errors > 0).all(axis=1)
        coefficients, pvals = self.coefficients[tested], np.full(len(self.coefficients), np.nan)
        squares = np.einsum("ri,rij,rj->r", coefficients, np.linalg.pinv(self.covariance[tested]), coefficients)
        left = max(free - n_contrasts + 1, 1)
        pvals[tested] = special.fdtrc(n_contrasts, left, squares * left / (free * n_contrasts))
        return pvals


def least_squares(rows: Floats, contrasts: Floats, others: Floats, clusters: Subjects | None) -> Estimates:
    """Regress rows x units on units x `contrasts`, given the columns `others`.

    The covariance is a sandwich over the clusters, with each one's score widened for its leverage (HC2), and the
    degrees of freedom are Bell and McCaffrey's. For two groups the error is Welch's, and for pairs the paired one.
    A contrast that rests on a single unit has no error, and gets NaN.
    """
    others = orthonormal(others)
    contrasts = contrasts - others @ (others.T @ contrasts)
    influences, basis = np.linalg.pinv(contrasts), np.hstack([others, orthonormal(contrasts)])
    residuals, summed = rows - (rows @ basis) @ basis.T, clusters.sums if clusters else np.asarray
    scores, free = [], []
    for influence in influences:
        sizes, overlaps = summed(influence**2), summed(influence * basis.T)
        leverage = (overlaps**2).sum(axis=0) / np.maximum(sizes, 1e-12 * sizes.sum())
        widening = 1 / np.where(leverage < 1 - 1e-8, 1 - leverage, np.nan)
        scores.append(summed(residuals * influence) * np.sqrt(widening))
        squares = ((sizes * widening) ** 2 * (1 - 2 * leverage)).sum() + (
            ((overlaps * widening) @ overlaps.T) ** 2
        ).sum()
        free.append(sizes.sum() ** 2 / squares)
    return Estimates(rows @ influences.T, np.einsum("irs,jrs->rij", scores, scores), np.array(free))


def linear_model(rows: Floats, design: Design) -> Estimates:
    """Regress rows x units on a design's phenotype."""
    strata, others = design.strata, np.column_stack([np.ones(len(design.basis)), design.basis])
    return least_squares(strata.centred(rows), strata.centred(design.contrasts).T, others, design.clusters)
