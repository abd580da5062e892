"""Bring the reference cells and the bulk samples to the scales of the regression."""

import numpy as np
from scipy.sparse import csr_array

from cpm._errors import InputValueError
from cpm._messages import assigned
from cpm._types import Floats, Ints, Mask

_MIN_DETECTED = 0.1
_MIN_GENES = 5
_DEPTH = 1e6


def detected_genes(cells: csr_array) -> Ints:
    """Find the genes that are non-zero in more than a tenth of the cells."""
    n_cells, n_genes = cells.shape
    genes = np.flatnonzero(np.bincount(cells.indices[cells.data != 0], minlength=n_genes) > _MIN_DETECTED * n_cells)
    if len(genes) < _MIN_GENES:
        raise InputValueError(
            f"Only {len(genes)} of the {n_genes:,} shared genes are detected in more than {_MIN_DETECTED:.0%} of the "
            f"reference cells, and {assigned('method', 'svr')} needs at least {_MIN_GENES}. "
            "Use a reference with more genes, "
            f"or {assigned('method', 'density')}."
        )
    return genes


def cell_profiles(cells: csr_array, genes: Ints) -> Floats:
    """Give the cells x genes to regress on, all at one depth."""
    return _to_depth(np.ascontiguousarray(cells[:, genes].toarray(), np.float32))


def responses(bulk: Floats, genes: Ints, controls: Mask | None, log_ratio: bool) -> Floats:
    """Give the samples x genes to regress: linear without controls, else log2 ratios to the controls' mean."""
    values = np.asarray(np.take(bulk, genes, axis=1), np.float32, order="C")
    if not log_ratio:
        # A fixed depth, so that the added 1 means the same for counts, CPM and shares, whatever the other samples.
        _to_depth(values)
        if controls is not None:
            values += 1
            np.log2(values, out=values)
    if controls is not None:
        values -= values.mean(axis=0, where=controls[:, None], dtype=float).astype(np.float32)
    return values


def _to_depth(values: Floats) -> Floats:
    """Scale rows to counts per million, in place. An empty row stays empty."""
    totals = values.sum(axis=1, keepdims=True, dtype=float)
    values *= _DEPTH / np.where(totals > 0, totals, 1)
    return values
