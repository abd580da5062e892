"""How much each gene varies between donors, in cells of the same type and state."""

import numpy as np
from scipy import sparse

from cpm._density.space import Space
from cpm._types import Floats, Ints

# Donors are summed in at most this many pools a type, so that memory does not grow with their number.
_MAX_POOLS = 12
_MAX_VARIANCE = 2.0


def donor_pools(types: Ints, donors: Ints) -> Ints:
    """Return each cell's pool, numbered through all types; or -1 for all, if there is one donor."""
    if not donors.any():
        return np.full(len(types), -1)
    return np.where(types >= 0, types * min(donors.max() + 1, _MAX_POOLS) + donors % _MAX_POOLS, -1)


def donor_variance(
    space: Space,
    sums: Floats,
    dispersions: Floats,
    pool_sums: Floats,
    anchors: Ints,
    donors: Ints,
    pools: Ints,
    sizes: Floats,
) -> Floats:
    """Return types x genes relative variances, given the sums by anchor and by pool, and each cell's labels and size.

    A donor is compared with what its own cells' states predict, so a state that only some donors have is no variation.
    """
    exposure = sparse.csr_array((sizes, (pools, anchors)), (len(pool_sums), len(sums))).toarray()
    totals, of_anchors = exposure.sum(axis=1), np.maximum(exposure.sum(axis=0), 1e-300)
    # A pool of n like donors has 1 / n of their variance.
    mixing = sparse.csr_array((sizes, (pools, donors)), (len(totals), donors.max() + 1)).power(2).sum(axis=1)
    variance = np.zeros_like(dispersions)
    for type_, part in enumerate(space.slices):
        rows = np.flatnonzero(exposure[:, part].any(axis=1))
        shares = exposure[rows, part] / of_anchors[part]
        expected = shares.astype(np.float32) @ sums[part] + np.float32(1e-9)
        # A pool's own cells are part of what it is compared with.
        free = (1 - (shares * exposure[rows, part]).sum(axis=1) / totals[rows])[:, None]
        noise = dispersions[type_] * totals[rows, None] / expected**2 + 1e-3
        scale = (mixing[rows] / totals[rows] ** 2)[:, None]
        weights = scale / (noise + 0.1 * scale) ** 2
        excess = (pool_sums[rows] / expected - 1) ** 2 - free * noise
        # The 10 shrinks genes with little evidence towards no variation.
        variance[type_] = (weights * excess).sum(axis=0) / ((weights * scale * free).sum(axis=0) + 10)
    return np.clip(variance, 0, _MAX_VARIANCE)
