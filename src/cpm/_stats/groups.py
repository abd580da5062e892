"""Rows by their integer label."""

import numpy as np
from scipy import sparse

from cpm._types import Ints


def in_order(labels: Ints) -> Ints:
    """Return the rows by label, from -1 up, and those of one label in ascending order."""
    # NumPy sorts short integers in linear time.
    return np.argsort(labels.astype(np.min_scalar_type(-1 - labels.max(initial=0))), kind="stable")


def members(labels: Ints, n_labels: int = 0) -> list[Ints]:
    """List the rows, in ascending order, of each label 0, 1, ...: at least `n_labels` lists. Label -1 is in none."""
    counts = np.bincount(labels + 1, minlength=n_labels + 1)
    return [*np.split(in_order(labels), np.cumsum(counts)[:-1])[1:]]


def membership(labels: Ints) -> tuple[Ints, sparse.csr_array]:
    """Return the labels that occur, and the matrix of those labels x rows that sums the rows of each."""
    present, local = np.unique(labels, return_inverse=True)
    return present, sparse.csr_array((np.ones(len(labels)), (local, np.arange(len(labels)))))


def equal_shares(total: int, sizes: Ints) -> Ints:
    """Share at most `total` among groups as equally as their sizes allow. The remainder goes to the largest."""
    shares = np.zeros_like(sizes)
    for done, group in enumerate(np.argsort(sizes, kind="stable")):
        shares[group] = min(sizes[group], total // (len(sizes) - done))
        total -= shares[group]
    return shares
