"""The one pass over the reference's cells."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from cpm._density.batches import align_batches
from cpm._density.donors import donor_pools, donor_variance
from cpm._density.space import Space
from cpm._density.statistics import Statistics
from cpm._errors import InputValueError
from cpm._stats.groups import in_order
from cpm._stats.kernel import kernel
from cpm._stats.prefetch import prefetch
from cpm._types import Floats, Ints

_PREFETCH_PERIOD, _CACHE_LINE_VALUES = 8, 16


class Labels(NamedTuple):
    """Per cell: its anchor (-1: left out), its batch, its donor, and the pool of that type's donors that it joins."""

    anchors: Ints
    batches: Ints
    donors: Ints
    pools: Ints

    @classmethod
    def of(cls, space: Space, types: Ints, positions: Floats, donors: Ints | None, batches: Ints | None) -> "Labels":
        """Label the cells. Batches differ as donors do, so they stand in for them where none are named."""
        donors, batches = (np.where(types >= 0, 0 if codes is None else codes, 0) for codes in (donors, batches))
        donors = donors if donors.any() else batches
        return cls(space.assign(types, positions), batches, donors, donor_pools(types, donors))


class Tally:
    """Running sums over blocks of cells, in which column j is gene `genes[j]` (-1: not needed).

    Sums follow the matrix's own columns, which is twice as fast as reordering them. The copies of a gene must be added
    up before they are squared, so each such gene gets an extra column.
    """

    def __init__(self, space: Space, genes: Ints, n_batches: int, n_pools: int) -> None:
        self.type_of_anchor = np.repeat(np.arange(len(space.radii)), np.diff(space.starts))
        repeated = np.flatnonzero(np.bincount(genes[genes >= 0]) > 1)
        is_copy = np.isin(genes, repeated)
        self.copy_of = np.where(is_copy, np.searchsorted(repeated, genes), -1).astype(np.int32)
        self.genes = np.concatenate([np.where(is_copy, -1, genes), repeated])
        self.sums = np.zeros((len(space.anchors), len(self.genes)), np.float32)
        self.squares = np.zeros((len(space.radii), len(self.genes)))
        # These two follow the matrix's columns alone, and are empty where there is nothing to compare.
        self.batch_sums = np.zeros((n_batches * (n_batches > 1), len(genes)), np.float32)
        self.pool_sums = np.zeros((n_pools, len(genes)), np.float32)

    def add(self, block: sparse.csr_array, labels: Labels) -> Floats:
        """Add cells to their sums, and return the cells' sizes."""
        anchors = labels.anchors
        # One index type means one compilation. A block is far too small to overflow it.
        indices, indptr = (
            array.astype(np.int32, copy=False).view(np.uint32) for array in (block.indices, block.indptr)
        )
        sizes, merged = np.zeros(len(anchors)), np.zeros(len(self.genes) - len(self.copy_of), np.float32)
        # Cells go by anchor, so that the rows being added to stay in the cache.
        order, types = in_order(anchors), self.type_of_anchor[anchors]
        if indptr.max() > min(len(indices), len(block.data)) or not _add(
            block.data, indices, indptr, order, anchors, types, self.copy_of, merged, self.sums, self.squares, sizes
        ):
            raise InputValueError("The reference's sparse matrix is corrupt: it points past its end. Save it again.")
        for sums, groups in ((self.batch_sums, labels.batches), (self.pool_sums, labels.pools)):
            if len(sums):
                _add_rows(block.data, indices, indptr, np.where(anchors < 0, -1, groups), sums)
        return sizes

    def __iadd__(self, other: "Tally") -> "Tally":
        self.sums += other.sums
        self.squares += other.squares
        self.batch_sums += other.batch_sums
        self.pool_sums += other.pool_sums
        return self

    def finish(self, space: Space, labels: Labels, sizes: Floats) -> Statistics:
        """Turn the sums into statistics, one column for each of `self.genes`, given every cell's labels and size."""
        counted, first = (labels.anchors >= 0) & (sizes > 0), space.starts[:-1]
        (anchors, batches, donors, pools), sizes = (codes[counted] for codes in labels), sizes[counted]
        n_cells = np.bincount(anchors, minlength=len(space.anchors)).astype(np.float64)
        freedom = np.maximum(np.add.reduceat(n_cells - 1, first), 1)
        totals: Floats = np.bincount(anchors, sizes, len(n_cells)).astype(float)
        between = [
            1 / np.maximum(totals[part], 1e-300) @ np.square(self.sums[part], dtype=np.float64) for part in space.slices
        ]
        sums, dispersions = self.sums, (np.maximum(self.squares - between, 0) / freedom[:, None]).astype(np.float32)
        variance: Floats = np.zeros_like(dispersions)
        if len(self.pool_sums):
            pool_sums = self._by_gene(self.pool_sums)
            variance = donor_variance(space, sums, dispersions, pool_sums, anchors, donors, pools, sizes)
        if len(self.batch_sums):
            aligned = align_batches(
                space, sums, self._by_gene(self.batch_sums), len(self.copy_of), anchors, batches, sizes
            )
            sums, sizes = aligned.sums, aligned.sizes
            dispersions *= aligned.inflation
            variance = np.maximum(variance, aligned.variance)
        totals, logs, log_squares = (
            np.bincount(anchors, values, len(n_cells)).astype(float)
            for values in (sizes, np.log(sizes), np.log(sizes) ** 2)
        )
        size_variance = np.add.reduceat(log_squares - logs**2 / np.maximum(n_cells, 1), first) / freedom
        return Statistics(space, n_cells, totals, np.maximum(size_variance, 0), sums, dispersions, variance)

    def _by_gene(self, sums: Floats) -> Floats:
        """Append the columns of the genes that have copies."""
        copies = np.flatnonzero(self.copy_of >= 0)
        merged = np.zeros((len(self.genes) - len(self.copy_of), len(sums)), np.float32)
        np.add.at(merged, self.copy_of[copies], sums[:, copies].T)
        return np.hstack([sums, merged.T])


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
) -> bool:
    """Return False at the first column that the matrix does not have."""
    anchor, next_sums = -1, 0
    for turn in range(len(order)):
        row, next_entries = order[turn], np.intp(indptr[order[min(turn + 1, len(order) - 1)]])
        values, columns = data[indptr[row] : indptr[row + 1]], indices[indptr[row] : indptr[row + 1]]
        size, last_column = 0.0, np.uint32(0)
        for entry in range(len(values)):
            size += values[entry]
            last_column = max(last_column, columns[entry])
        if last_column >= len(copy_of):
            return False
        sizes[row] = size
        if anchors[row] < 0 or size == 0:
            continue
        if anchors[row] != anchor:
            anchor, next_sums = anchors[row], (anchors[row] + 1) * sums.shape[1]
        anchor_sums, type_squares, inverse = sums[anchor], squares[types[row]], 1 / size
        for entry in range(len(values)):
            # Waiting for the next cell's entries and the next anchor's sums would take a third of the time.
            if entry % _PREFETCH_PERIOD == 0:
                prefetch(data, next_entries + entry)
                prefetch(indices, next_entries + entry)
                prefetch(sums, next_sums)
                next_sums += _CACHE_LINE_VALUES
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
    return True


@kernel
def _add_rows(data: Floats, indices: Ints, indptr: Ints, groups: Ints, sums: Floats) -> None:
    for row in range(len(groups)):
        if groups[row] >= 0:
            target = sums[groups[row]]
            for entry in range(indptr[row], indptr[row + 1]):
                target[indices[entry]] += data[entry]
