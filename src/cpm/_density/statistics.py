"""What the model needs from the reference's cells, gathered in one pass."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cpm._density.space import Space
from cpm._types import Floats


@dataclass(frozen=True)
class Statistics:
    """Sums over the cells of each anchor. A cell's size is its total over all genes, shared or not."""

    space: Space
    n_cells: Floats
    totals: Floats
    size_variance: Floats  # per type, of log size within anchors
    sums: Floats  # anchors x genes
    dispersions: Floats  # types x genes: a profile from a total of T has variance dispersion / T
    donor_variance: Floats  # types x genes, relative to the mean: between donors, and where a batch lacks the gene

    def merge_genes(self, merge: sparse.csr_array) -> "Statistics":
        """Apply a columns x genes matrix of ones, which drops, orders and sums columns."""
        copies = np.maximum(merge.sum(axis=0), 1).astype(np.float32)
        sums, dispersions = np.ascontiguousarray(self.sums @ merge), self.dispersions @ merge
        return replace(self, sums=sums, dispersions=dispersions, donor_variance=self.donor_variance @ merge / copies)
