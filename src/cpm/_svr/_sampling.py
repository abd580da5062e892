"""Draw cells uniformly over the state space, and not in proportion to their density."""

from math import ceil

import numpy as np

from cpm._stats.groups import equal_shares, members
from cpm._stats.partition import partition
from cpm._svr._settings import Settings
from cpm._types import Floats, Ints

# Landmarks are chosen among a random pool this many times their number, which bounds the work for any reference.
_POOL_FACTOR = 25
_LANDMARKS_PER_REGION = 2


def choose_landmarks(types: Ints, positions: Floats, settings: Settings, rng: np.random.Generator) -> Ints:
    """Choose the cells that stand for a reference.

    Returns
    -------
    Sorted row numbers: all rows if there are at most `settings.n_landmarks`. Otherwise the types get equal shares
    (small types keep all their cells, and each type at least one), spread evenly over each type's space.
    """
    if len(types) <= settings.n_landmarks:
        return np.arange(len(types))
    by_type = [rows for rows in members(types) if len(rows)]
    quotas = _share_equally(max(settings.n_landmarks, len(by_type)), by_type, rng)
    chosen = []
    for rows, quota in zip(by_type, quotas, strict=True):
        pool = rng.choice(rows, min(len(rows), _POOL_FACTOR * quota), replace=False)
        regions = partition(positions[pool], max(1, quota / _LANDMARKS_PER_REGION))
        for region, count in zip(regions, _share_equally(quota, regions, rng), strict=True):
            chosen.append(pool[np.sort(region)[:count]])  # The pool's order is random.
    return np.sort(np.concatenate(chosen))


def _share_equally(total: int, groups: list[Ints], rng: np.random.Generator) -> Ints:
    """Share `total` among groups as equally as their sizes allow."""
    sizes = np.array([len(group) for group in groups])
    shares = equal_shares(total, sizes)
    # The remainder has gone to the largest groups: hand it round at random among those with cells to spare.
    spare = np.flatnonzero(sizes >= shares.max())
    shares[spare] = rng.permutation(shares[spare])
    return shares


def draw_subsets(types: Ints, positions: Floats, per_type: int, settings: Settings, rng: np.random.Generator) -> Ints:
    """Draw the cells of every regression.

    Returns
    -------
    Subsets x cells, as row numbers. A column always holds cells of one type, and the types are in order.
    """
    regions_by_type = [
        [rows[region] for region in partition(positions[rows], max(per_type, len(rows) / settings.n_neighbors))]
        for rows in members(types)
    ]
    # A type with fewer regions than `per_type` still needs one subset for each cell of its fullest region.
    rounds = max(max(len(regions) / per_type, 1) * max(map(len, regions)) for regions in regions_by_type)
    n_subsets = ceil(round(settings.n_repeats * rounds, 9))
    return np.hstack([_draw_from(regions, n_subsets, per_type, rng) for regions in regions_by_type])


def _draw_from(regions: list[Ints], n_subsets: int, per_type: int, rng: np.random.Generator) -> Ints:
    """For each subset pick distinct regions, and in each region one of its least-used cells."""
    picked = np.empty((n_subsets, min(per_type, len(regions))), np.intp)
    # Floyd's sampling without replacement, for all subsets at once.
    for column, last in enumerate(range(len(regions) - picked.shape[1], len(regions))):
        drawn = rng.integers(last + 1, size=n_subsets)
        picked[:, column] = np.where((picked[:, :column] == drawn[:, None]).any(axis=1), last, drawn)
    cells = np.empty(picked.size, np.intp)
    for region, slots in zip(regions, members(picked.ravel()), strict=False):
        turns = np.tile(region, (ceil(len(slots) / len(region)), 1))
        cells[slots] = rng.permuted(turns, axis=1).ravel()[: len(slots)]
    return cells.reshape(picked.shape)
