"""Comparisons of two arrays, which the scores of studies and of mixtures share."""

import numpy as np


def shares(values: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1. A row of zeros stays."""
    totals = values.sum(axis=1, keepdims=True)
    return values / np.where(totals > 0, totals, 1)


def misplaced(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the total variation distance between rows of shares, averaged over the rows."""
    return float(np.abs(estimate - truth).sum() / (2 * len(truth)))


def mean_r(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's r of matching columns, averaged. A constant column counts as 0."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return float(np.mean(np.einsum("ij,ij->j", first, second) / np.where(norms > 0, norms, np.inf)))
