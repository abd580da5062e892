"""A regression's t with a sandwich error, for many rows and many phenotypes at once."""

import numpy as np

from cpm._types import Floats

# Keeps the variance of a perfect fit above its rounding, and a leverage below 1.
_FLOOR = 1e-3
_TINY = 1e-30


class Studentiser:
    """Tests rows against each of phenotypes x units. Both are residuals on the `covariates`, of length 1.

    For a row e and a phenotype x with the correlation r, and with each unit's leverage h,

        t^2 = r^2 / sum(w (e - r x)^2),    w = x^2 / (1 - h)    (HC2).

    When the units of most weight are also the most variable, t has fewer degrees of freedom than its permutations.
    So it is turned into a normal score at Satterthwaite's degrees of freedom, for a variance that rises linearly
    with w. For two groups of which the smaller is the more variable, all this is Welch's test.
    """

    def __init__(self, phenotypes: Floats, covariates: Floats) -> None:
        n_units, n_covariates = covariates.shape
        squares = phenotypes**2
        spare = np.maximum((1 - 1 / n_units - np.vecdot(covariates, covariates)).astype(np.float32) - squares, _FLOOR)
        weights = squares / spare
        totals = np.maximum(weights.sum(axis=1), _TINY)
        # The variance expands into three terms, so that all phenotypes take three matrix products.
        self._phenotypes, self._quadratic = phenotypes, np.vecdot(weights, squares)
        self._constant, self._linear = (1 + _FLOOR) * weights, 2 * weights * phenotypes
        self._pooled = totals / (n_units - n_covariates - 2)

        weights /= totals[:, None]
        centre = np.vecdot(weights, weights)[:, None]
        offsets = (weights - centre) / np.maximum(centre - 1 / n_units, _FLOOR / n_units)
        terms = weights**2 / spare
        self._inverse_freedom = terms.sum(axis=1), 2 * np.vecdot(terms, offsets), np.vecdot(terms * offsets, offsets)

    def squares(self, rows: Floats) -> Floats:
        """Return rows x phenotypes of squared normal scores."""
        r = rows @ self._phenotypes.T
        variances = r * self._quadratic
        variances -= rows @ self._linear.T
        variances *= r
        variances += rows**2 @ self._constant.T
        np.maximum(variances, _TINY, out=variances)
        np.square(r, out=r)

        # The share of the variance that equal spreads would not explain.
        excess = np.clip(1 - (1 - r) * self._pooled / variances, 0, 1)
        constant, linear, quadratic = self._inverse_freedom
        inverse = np.clip((quadratic * excess + linear) * excess + constant, _TINY, 1)
        return (1 / inverse - 0.5) * np.log1p(r / variances * inverse)  # Wallace's approximation
