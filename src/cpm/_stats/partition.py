"""Cut a state space into even regions."""

import heapq
from math import ceil

import numpy as np

from cpm._stats.groups import members
from cpm._stats.kernel import kernel
from cpm._types import Floats, Ints

_MAX_GRID_DIMENSIONS = 3
_POWER_STEPS = 4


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
    positions = np.ascontiguousarray(positions, float)
    centred, along = np.empty_like(positions), np.empty(len(positions))
    total, direction = np.empty((2, positions.shape[1]))

    def describe(rows: Ints) -> tuple[float, int, Ints, Ints]:
        squares = _project(positions, rows, centred, total, direction, along)
        if not squares:
            return 0.0, rows[0], rows, rows[:0]
        beyond = along[: len(rows)] > 0
        return -squares, rows[0], rows[beyond], rows[~beyond]

    heap = [describe(np.arange(len(positions)))]
    while len(heap) < n_regions and heap[0][0] < 0:
        for half in heapq.heappop(heap)[2:]:
            heapq.heappush(heap, describe(half))
    return [np.concatenate(region[2:]) for region in heap]


@kernel
def _project(positions: Floats, rows: Ints, centred: Floats, total: Floats, direction: Floats, along: Floats) -> float:
    """Return the rows' sum of squares, and put their places on a rough principal axis in `along`."""
    n_rows, n_axes = len(rows), positions.shape[1]
    for axis in range(n_axes):
        total[axis] = 0
    for row in range(n_rows):
        for axis in range(n_axes):
            # Exactly zero for cells in one place.
            centred[row, axis] = positions[rows[row], axis] - positions[rows[0], axis]
            total[axis] += centred[row, axis]
    for axis in range(n_axes):
        total[axis] /= n_rows
    squares, largest, farthest = 0.0, 0.0, 0
    for row in range(n_rows):
        square = 0.0
        for axis in range(n_axes):
            centred[row, axis] -= total[axis]
            square += centred[row, axis] * centred[row, axis]
        squares += square
        if square > largest:
            largest, farthest = square, row
    for axis in range(n_axes):
        total[axis] = centred[farthest, axis]
    for _ in range(_POWER_STEPS):
        scale = 0.0
        for axis in range(n_axes):
            scale = max(scale, abs(total[axis]))
        for axis in range(n_axes):
            direction[axis], total[axis] = total[axis] / scale, 0
        for row in range(n_rows):
            place = 0.0
            for axis in range(n_axes):
                place += centred[row, axis] * direction[axis]
            along[row] = place
            for axis in range(n_axes):
                total[axis] += place * centred[row, axis]
    return squares
