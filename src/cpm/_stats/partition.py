"""Cut a state space into even regions."""

import heapq
from math import ceil

import numpy as np

from cpm._stats.groups import members
from cpm._types import Floats, Ints

_MAX_GRID_DIMENSIONS = 3


def partition(positions: Floats, n_regions: float) -> list[Ints]:
    """Cut the space into about `n_regions` of similar extent, and list the rows in each occupied one."""
    positions = np.asarray(positions, float)
    positions = positions[:, np.ptp(positions, axis=0) > 0]
    if positions.shape[1] == 0:
        return [np.arange(len(positions))]
    if positions.shape[1] <= _MAX_GRID_DIMENSIONS:
        return _grid(positions, n_regions)
    return bisect(positions, ceil(n_regions))


def _grid(positions: Floats, n_regions: float) -> list[Ints]:
    n_axes = positions.shape[1]
    per_axis = ceil(round(n_regions ** (1 / n_axes), 9))
    scaled = (positions - positions.min(axis=0)) / np.ptp(positions, axis=0)
    steps = np.minimum((scaled * per_axis).astype(np.intp), per_axis - 1)
    return [rows for rows in members(steps @ per_axis ** np.arange(n_axes)) if len(rows)]


def bisect(positions: Floats, n_regions: int) -> list[Ints]:
    """Keep halving the region with the largest sum of squares, across its direction of greatest spread."""

    def describe(rows: Ints) -> tuple[float, int, Ints, Ints]:
        centred = positions[rows] - positions[rows[0]]  # Exactly zero for cells in one place.
        centred -= centred.mean(axis=0)
        squares = np.einsum("ij,ij->i", centred, centred)
        if not squares.any():
            return 0.0, rows[0], rows, rows[:0]
        direction = centred[squares.argmax()]
        for _ in range(3):  # Power iteration: a rough principal axis is enough.
            direction = (centred @ (direction / np.abs(direction).max())) @ centred
        beyond = centred @ (direction / np.abs(direction).max()) > 0
        return -squares.sum(), rows[0], rows[beyond], rows[~beyond]

    heap = [describe(np.arange(len(positions)))]
    while len(heap) < n_regions and heap[0][0] < 0:
        for half in heapq.heappop(heap)[2:]:
            heapq.heappush(heap, describe(half))
    return [np.concatenate(region[2:]) for region in heap]
