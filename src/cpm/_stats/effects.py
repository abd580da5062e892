"""How much a row changes with a phenotype, with a 95% interval."""

from typing import NamedTuple

import numpy as np
from scipy import special

from cpm._stats.correlation import Design
from cpm._stats.regression import Estimates, least_squares, linear_model
from cpm._stats.survival import log_hazard_ratio
from cpm._types import Floats

_MAX_STEPS = 60
_MAX_LOG_STEP = 2.0


class Effect(NamedTuple):
    """An estimate, its standard error and their degrees of freedom, for one of the design's contrasts."""

    estimate: float = np.nan
    error: float = np.nan
    degrees_of_freedom: float = np.inf
    contrast: int = 0

    def interval(self, n_candidates: int) -> tuple[float, float]:
        """Return bounds that hold even if this effect was picked as the strongest of `n_candidates`."""
        reach = self.error * special.stdtrit(min(self.degrees_of_freedom, 1e9), 1 - 0.025 / n_candidates)
        return self.estimate - reach, self.estimate + reach


def difference(row: Floats, design: Design) -> Effect:
    """Return the change in a row's mean."""
    return _strongest(linear_model(row[None], design))


def log2_fold_change(row: Floats, design: Design) -> Effect:
    """Return the log2 ratio of a row's means, from a log-linear (quasi-Poisson) model.

    A mean of logs would instead be ruled by the samples in which a state is all but absent. A row that is zero
    throughout a group has no finite ratio, and gets NaN.
    """
    strata, n_contrasts, row = design.strata, len(design.contrasts), row / row.mean()
    columns = strata.centred(np.vstack([design.contrasts, design.basis.T]))
    scales = np.linalg.norm(columns, axis=1)
    columns /= scales[:, None]
    coefficients, totals = np.zeros(len(columns)), strata.sums(row)[strata.codes]
    for _ in range(_MAX_STEPS):
        # Each stratum's own level has a closed form, so thousands of pairs need no columns.
        shares = np.exp(np.clip(coefficients @ columns, -300, 300))
        shares /= strata.sums(shares)[strata.codes]
        centred = columns - strata.sums(columns * shares)[:, strata.codes]
        roots = np.sqrt(np.maximum(totals * shares, 1e-200))
        weighted, residuals = (centred * roots).T, (row - totals * shares) / roots
        step = np.linalg.lstsq(weighted, residuals)[0]
        coefficients += step / max(np.abs(step @ centred).max() / _MAX_LOG_STEP, 1)
        # A covariate's group may be all zero, so only the contrasts need to settle.
        if np.abs(step[:n_contrasts] @ centred[:n_contrasts]).max() < 1e-7 and np.abs(weighted @ step).max() < 1e-5:
            contrasts, others = weighted[:, :n_contrasts], np.column_stack([roots, weighted[:, n_contrasts:]])
            working = (residuals + contrasts @ coefficients[:n_contrasts]) / np.log(2)
            return _strongest(least_squares(working[None], contrasts * scales[:n_contrasts], others, design.clusters))
    return Effect()


def hazard(row: Floats, design: Design, times: Floats, events: Floats) -> Effect:
    """Return the log hazard ratio per standard deviation of a row."""
    return Effect(*log_hazard_ratio(row, times, events, design.basis))


def _strongest(estimates: Estimates) -> Effect:
    chosen = int(estimates.strongest[0])
    return Effect(
        estimates.coefficients[0, chosen], estimates.errors[0, chosen], estimates.degrees_of_freedom[chosen], chosen
    )
