"""Small pieces of linear algebra that several steps share."""

import numpy as np
from scipy.linalg import lapack

from cpm._types import Floats

# Rounding in single precision must not turn a flat direction negative, so the diagonal is raised by the first of these
# shares that works. The large ones are for matrices that were derived from others, and only shorten a step.
_LOADINGS = (2e-6, 2e-5, 2e-4, 2e-2, 2)


def row_dots(first: Floats, second: Floats) -> Floats:
    """Return the dot product of each pair of rows."""
    return np.einsum("ij,ij->i", first, second)


def products(matrices: Floats, vectors: Floats) -> Floats:
    """Return each matrix times its vector, without widening the matrices to the vectors' dtype."""
    return (matrices @ vectors.astype(matrices.dtype)[..., None])[..., 0]


def diagonals(matrices: Floats) -> Floats:
    """Return a writable view of the diagonal of each matrix."""
    return np.einsum("...ii->...i", matrices)


def cholesky(information: Floats, precision: Floats | float) -> Floats:
    """Return the lower root of a symmetric matrix, once `precision` is added to its diagonal."""
    for loading in _LOADINGS:
        matrix = information.astype(np.float64, order="C")
        diagonal = matrix.ravel()[:: len(matrix) + 1]
        diagonal += precision + loading * np.abs(diagonal)
        root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not failed:
            return root
    raise np.linalg.LinAlgError("The posterior's curvature is not positive.")


def inverse(information: Floats, precision: Floats | float) -> Floats:
    """Return the inverse of each symmetric matrix, once `precision` is added to its diagonal, in its own dtype."""
    inverses, invert = np.empty_like(information, order="C"), lapack.get_lapack_funcs("trtri", dtype=information.dtype)
    for index in np.ndindex(information.shape[:-2]):
        root = cholesky(information[index], np.asarray(precision)[index])
        root = invert(root, lower=True, overwrite_c=True)[0]
        np.matmul(root.T, root, out=inverses[index])
    return inverses
