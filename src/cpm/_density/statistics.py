"""What the model needs from the reference's cells, gathered in one pass."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cpm._density.space import Space
from cpm._errors import InputValueError
from cpm._stats.kernel import kernel
from cpm._types import Floats, Ints


@dataclass(frozen=True)
class Statistics:
    """Sums over the cells of each anchor. A cell's size is its total over all genes, shared or not."""

    space: Space
    n_cells: Floats
    totals: Floats
    size_variance: Floats  # per type, of log size within anchors
    sums: Floats  # anchors x genes
    dispersions: Floats  # types x genes: a profile from a total of T has variance dispersion / T

    def merge_genes(self, merge: sparse.csr_array) -> "Statistics":
        """Apply a columns x genes matrix of ones, which drops, orders and sums columns."""
        return replace(self, sums=np.ascontiguousarray(self.sums @ merge), dispersions=self.dispersions @ merge)


class Tally:
    """Running sums over blocks of cells, in which column j is gene `genes[j]` (-1: not needed).

    Sums follow the matrix's own columns, which is twice as fast as reordering them. The copies of a gene must be added
    up before they are squared, so each such gene gets an extra column.
    """

    def __init__(self, space: Space, genes: Ints) -> None:
        self.type_of_anchor = np.repeat(np.arange(len(space.radii)), np.diff(space.starts))
        repeated = np.flatnonzero(np.bincount(genes[genes >= 0]) > 1)
        is_copy = np.isin(genes, repeated)
        self.copy_of = np.where(is_copy, np.searchsorted(repeated, genes), -1).astype(np.int32)
        self.genes = np.concatenate([np.where(is_copy, -1, genes), repeated])
        self.sums = np.zeros((len(space.anchors), len(self.genes)), np.float32)
        self.squares = np.zeros((len(space.radii), len(self.genes)))

    def add(self, block: sparse.csr_array, anchors: Ints) -> Floats:
        """Add cells to their anchors (-1: none), and return the cells' sizes."""
        # One index type means one compilation. A block is far too small to overflow it.
        indices, indptr = (
            array.astype(np.int32, copy=False).view(np.uint32) for array in (block.indices, block.indptr)
        )
        if indices.max(initial=0) >= len(self.copy_of) or indptr.max() > min(len(indices), len(block.data)):
            raise InputValueError("The reference's sparse matrix is corrupt: it points past its end. Save it again.")
        sizes, merged = np.zeros(len(anchors)), np.zeros(len(self.genes) - len(self.copy_of), np.float32)
        # Cells go by anchor, so that the rows being added to stay in the cache.
        order, types = np.argsort(anchors, kind="stable"), self.type_of_anchor[anchors]
        _add(block.data, indices, indptr, order, anchors, types, self.copy_of, merged, self.sums, self.squares, sizes)
        return sizes

    def __iadd__(self, other: "Tally") -> "Tally":
        self.sums += other.sums
        self.squares += other.squares
        return self

    def finish(self, space: Space, anchors: Ints, sizes: Floats) -> Statistics:
        """Turn the sums into statistics, one column for each of `self.genes`, given every cell's anchor and size."""
        counted = (anchors >= 0) & (sizes > 0)
        anchors, sizes, first = anchors[counted], sizes[counted], space.starts[:-1]
        n_cells, totals, logs, log_squares = (
            np.bincount(anchors, values, len(space.anchors)).astype(np.float64)
            for values in (None, sizes, np.log(sizes), np.log(sizes) ** 2)
        )
        freedom = np.maximum(np.add.reduceat(n_cells - 1, first), 1)
        between = [
            1 / np.maximum(totals[part], 1e-300) @ np.square(self.sums[part], dtype=np.float64) for part in space.slices
        ]
        dispersions = (np.maximum(self.squares - between, 0) / freedom[:, None]).astype(np.float32)
        size_variance = np.add.reduceat(log_squares - logs**2 / np.maximum(n_cells, 1), first) / freedom
        return Statistics(space, n_cells, totals, np.maximum(size_variance, 0), self.sums, dispersions)


@kernel
def _add(
    data: Floats,
    indices: Ints,
    indptr: Ints,
    order: Ints,
    anchors: Ints,
    types: Ints,
    copy_of: Ints,
    merged: Floats,
    sums: Floats,
    squares: Floats,
    sizes: Floats,
) -> None:
    for row in order:
        values, columns = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        size = 0.0
        for entry in range(len(values)):
            size += values[entry]
        sizes[row] = size
        if anchors[row] < 0 or size == 0:
            continue
        anchor_sums, type_squares, inverse = sums[anchors[row]], squares[types[row]], 1 / size
        for entry in range(len(values)):
            column, value = columns[entry], values[entry]
            anchor_sums[column] += value
            type_squares[column] += inverse * value * value
        if len(merged):
            for entry in range(len(values)):
                if copy_of[columns[entry]] >= 0:
                    merged[copy_of[columns[entry]]] += values[entry]
            for gene in range(len(merged)):
                anchor_sums[len(copy_of) + gene] += merged[gene]
                type_squares[len(copy_of) + gene] += inverse * merged[gene] * merged[gene]
                merged[gene] = 0
