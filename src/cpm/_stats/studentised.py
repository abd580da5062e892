"""A regression's t with a sandwich error, for many rows and many phenotypes at once."""

import numpy as np

from cpm._stats.kernel import kernel
from cpm._types import Floats

# Keeps the variance of a perfect fit above its rounding, and a leverage below 1.
_FLOOR = 1e-3
_TINY = 1e-30
_ABOVE_ONE = np.nextafter(np.float32(1), np.float32(2))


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
        self._inverse_freedom = np.array(
            [terms.sum(axis=1), 2 * np.vecdot(terms, offsets), np.vecdot(terms * offsets, offsets)]
        )

    def squares(self, rows: Floats) -> Floats:
        """Return rows x phenotypes of squared normal scores."""
        r, linear, constant = rows @ self._phenotypes.T, rows @ self._linear.T, rows**2 @ self._constant.T
        _wallace(r, linear, constant, self._quadratic, self._pooled, self._inverse_freedom)
        return np.multiply(np.log(r, out=r), linear, out=r)


@kernel
def _wallace(r: Floats, linear: Floats, constant: Floats, quadratic: Floats, pooled: Floats, terms: Floats) -> None:
    """Overwrite `r` and `linear`, so that linear * log(r) is Wallace's (freedom - 1/2) * log(1 + t^2 / freedom)."""
    zero, half, one, tiny = np.float32(0), np.float32(0.5), np.float32(1), np.float32(_TINY)
    level, slope, bend = terms[0], terms[1], terms[2]
    for row in range(len(r)):
        links, factors, constants = r[row], linear[row], constant[row]
        for column in range(len(links)):
            link = links[column]
            variance = max((link * quadratic[column] - factors[column]) * link + constants[column], tiny)
            # The share of the variance that equal spreads would not explain.
            excess = min(max(one - (one - link * link) * pooled[column] / variance, zero), one)
            inverse_freedom = min(max((bend[column] * excess + slope[column]) * excess + level[column], tiny), one)
            ratio = link * link / variance * inverse_freedom
            # NumPy's log1p is slow. The log is as exact, once it is corrected for the rounding of the sum.
            rounded = max(one + ratio, _ABOVE_ONE)
            links[column], factors[column] = rounded, (one / inverse_freedom - half) * (ratio / (rounded - one))
