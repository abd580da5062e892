"""Each type's RNA per cell, which turns shares of RNA into shares of cells, and which the bulk cannot show."""

import numpy as np
from scipy.special import softmax

from cpm._density import constants
from cpm._density.fit import Cohort
from cpm._types import Floats


def _pull_of_reference(rna: Floats, counted: Floats, n_cells: Floats, variance: float, spread: Floats) -> Floats:
    """Return 2 x types: the change in the log sizes `counted`, and the share of their `variance` that it removes.

    An unsorted reference also counts the tissue's cells, so a cohort whose RNA is a little off that count may have
    other sizes. A reference that is far off was sorted or is of other donors, and says nothing. `rna` is the cohort's
    mean log share of each type, and `spread` the variance of that mean.
    """
    gaps, narrow = rna - np.log(counted * n_cells), variance + constants.COMPOSITION_SD**2 + 1 / n_cells + spread
    precisions = 1 / np.array([narrow, narrow + constants.ENRICHMENT_SD**2])
    # Only differences between types count.
    gaps = gaps - (precisions @ gaps / precisions.sum(axis=1))[:, None]
    evidence = (np.log(precisions) - precisions * gaps**2).sum(axis=1) - np.log(precisions.sum(axis=1))
    removed = softmax(evidence / 2)[0] * variance * precisions[0]
    return np.array([removed * gaps[0], removed])


def expected_sizes(
    counted: Floats, unlike: float, cohort: Cohort, n_cells: Floats, n_samples: int
) -> tuple[Floats, Floats]:
    """Return the sizes, given those `counted` on a platform this `unlike`; and the covariance of their logs."""
    known, variance = slice(len(counted)), constants.CELL_SIZE_SD**2
    if cohort.independent:
        return counted, variance * np.eye(len(counted))
    rna, spread = cohort.point.centre[0, known], cohort.variances.spread[known] / n_samples
    change, removed = _pull_of_reference(rna, counted, n_cells, unlike**2 * variance, spread)
    cells = rna - np.log(counted) - change
    # This correction is no surer than its own size.
    evening = unlike * constants.EVENING * (cells - cells.mean())
    return counted * np.exp(change - evening), np.diag(variance * (1 - removed)) + np.outer(evening, evening)
