"""Bring the batches of a reference to one depth and one list of genes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from cpm._density.space import Space
from cpm._types import Floats, Ints

# A batch that has none of a gene lacks it, if its cells were expected to hold this many times the typical value of one.
_LACKING = 5
_ROUNDS = 4
_UNMEASURED_VARIANCE = 100.0


@dataclass(frozen=True)
class Aligned:
    """The anchors' sums and the cells' sizes, as if from one batch. Per type and gene, what that costs in certainty."""

    sums: Floats
    sizes: Floats
    inflation: Floats  # of the sampling variance, where only some cells measured the gene
    variance: Floats  # relative, and large where none did


def align_batches(
    space: Space, sums: Floats, batch_sums: Floats, n_columns: int, anchors: Ints, batches: Ints, sizes: Floats
) -> Aligned:
    """Align sums by anchor and by batch, whose first `n_columns` make up the sizes, given each cell's labels."""
    first, types = space.starts[:-1], np.repeat(np.arange(len(space.radii)), np.diff(space.starts))
    totals = sparse.csr_array((sizes, (anchors, batches)), (len(sums), len(batch_sums))).toarray()
    listed = _listed(np.add.reduceat(sums, first), batch_sums, np.add.reduceat(totals, first))
    # A batch's cells would be larger with the genes that it lacks, by a share that depends on their profile.
    coverage = np.ones_like(totals)
    for _ in range(_ROUNDS):
        exposure = (totals / coverage).astype(np.float32) @ listed
        shares = _shares(sums, exposure, first, types)
        coverage = np.maximum(shares[:, :n_columns] @ listed[:, :n_columns].T, 1e-30)
        coverage /= np.maximum(shares[:, :n_columns].sum(axis=1, keepdims=True), 1e-30)
    complete = sizes / coverage[anchors, batches]
    depths = _depths(np.log(complete), types[anchors], batches, len(batch_sums))
    sizes = complete / depths[batches]
    measured = np.add.reduceat(exposure, first) / np.bincount(types[anchors], complete, len(first))[:, None]
    depth = np.bincount(types[anchors], complete, len(first)) / np.bincount(types[anchors], sizes, len(first))
    return Aligned(
        shares * np.bincount(anchors, sizes, len(sums)).astype(np.float32)[:, None],
        sizes,
        (1 / np.maximum(measured, 0.01) ** 2 / depth[:, None]).astype(np.float32),
        np.where(measured > 0, 0, _UNMEASURED_VARIANCE).astype(np.float32),
    )


def _listed(type_sums: Floats, batch_sums: Floats, totals: Floats) -> Floats:
    """Return batches x genes: 0 where a batch lacks a gene that it should have shown, and otherwise 1."""
    seen = (batch_sums > 0).astype(np.float32)
    expected = totals.T @ _shares(type_sums, totals @ seen, np.array([0]), np.zeros(len(totals), int))
    # The smallest sums are those of genes that one cell showed once.
    unit = np.array([np.quantile(sums[sums > 0], 0.001) if sums.any() else np.inf for sums in batch_sums])
    return np.maximum(seen, expected < _LACKING * unit[:, None]).astype(np.float32)


def _shares(sums: Floats, exposure: Floats, first: Ints, parents: Ints) -> Floats:
    """Divide sums by their exposure. Where there is none, take the share in the parent's rows, or else in all."""
    overall = sums.sum(axis=0) / np.maximum(exposure.sum(axis=0), 1e-30)
    of_parents, exposed = np.add.reduceat(sums, first), np.add.reduceat(exposure, first)
    of_parents = np.where(exposed > 0, of_parents / np.maximum(exposed, 1e-30), overall)
    return np.where(exposure > 0, sums / np.maximum(exposure, 1e-30), of_parents[parents])


def _depths(logs: Floats, types: Ints, batches: Ints, n_batches: int) -> Floats:
    """Fit log size as type plus batch. Batches that share no type are taken to differ in depth, not in their cells."""
    design = sparse.hstack(
        [
            sparse.csr_array((np.ones(len(logs)), (np.arange(len(logs)), codes)), (len(logs), n))
            for codes, n in ((batches, n_batches), (types, types.max() + 1))
        ]
    )
    ridge = np.repeat([1e-6, 1e-2], [n_batches, types.max() + 1])
    effects = np.linalg.solve((design.T @ design).toarray() + np.diag(ridge), design.T @ (logs - logs.mean()))
    return np.exp(effects[:n_batches] - effects[:n_batches][batches].mean())
