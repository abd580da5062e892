"""Small pieces of linear algebra that several steps share."""

import numpy as np

from cpm._types import Floats


def row_dots(first: Floats, second: Floats) -> Floats:
    """Return the dot product of each pair of rows."""
    return np.einsum("ij,ij->i", first, second)


def diagonals(matrices: Floats) -> Floats:
    """Return a writable view of the diagonal of each matrix."""
    return np.einsum("...ii->...i", matrices)


def inverse(information: Floats, precision: Floats) -> Floats:
    """Return the inverse of each matrix, once `precision` is added to its diagonal."""
    matrices = information.astype(np.float64)
    # Rounding in single precision must not turn a flat direction negative.
    diagonals(matrices)[:] += precision + 2e-6 * np.abs(diagonals(matrices))
    return np.linalg.inv(matrices)
