"""Averages over the nearest cells in the state space."""

import numpy as np
from scipy.sparse import csr_array

from cpm._stats.groups import members
from cpm._stats.kernel import kernel
from cpm._types import Floats, Ints


def neighbour_average(
    types: Ints, positions: Floats, cell_types: Ints, cell_positions: Floats, n_neighbors: int
) -> csr_array:
    """Build the points x cells matrix that averages over each point's nearest cells of its own type."""
    return _average(types, positions, cell_types, cell_positions, n_neighbors, np.full(len(types), -1))


def neighbourhood_average(types: Ints, positions: Floats, n_neighbors: int) -> csr_array:
    """Build the same matrix among the cells themselves. A cell is its own neighbour, however many share its place."""
    return _average(types, positions, types, positions, n_neighbors, np.arange(len(types)))


def _average(
    types: Ints, positions: Floats, cell_types: Ints, cell_positions: Floats, n_neighbors: int, own_cell: Ints
) -> csr_array:
    sizes = np.minimum(np.bincount(cell_types), n_neighbors)[types]
    starts = np.concatenate([[0], np.cumsum(sizes)])
    columns = np.empty(starts[-1], np.intp)
    for points, cells in zip(members(types), members(cell_types), strict=False):
        if len(points):
            nearest = np.zeros((len(points), sizes[points[0]]), np.intp)
            _find_nearest(
                np.ascontiguousarray(positions[points], float),
                np.ascontiguousarray(cell_positions[cells].T, float),
                np.where(own_cell[points] < 0, -1, np.searchsorted(cells, own_cell[points])),
                np.empty(len(cells)),
                nearest,
            )
            # In one order, equal neighbourhoods give equal sums to the last bit.
            columns[starts[points, None] + np.arange(nearest.shape[1])] = cells[np.sort(nearest)]
    shares = np.repeat(1 / sizes.astype(np.float32), sizes)
    return csr_array((shares, columns, starts), shape=(len(types), len(cell_types)))


@kernel
def _find_nearest(points: Floats, axes: Floats, own_cell: Ints, distance: Floats, nearest: Ints) -> None:
    """Search exhaustively: landmarks are few, trees fail in many dimensions, and ties go to the earlier cell."""
    n_axes, n_cells = axes.shape
    last = nearest.shape[1] - 1
    for point in range(len(points)):
        for cell in range(n_cells):
            distance[cell] = 0.0
        for axis in range(n_axes):
            coordinate = points[point, axis]
            for cell in range(n_cells):
                gap = axes[axis, cell] - coordinate
                distance[cell] += gap * gap
        if own_cell[point] >= 0:
            distance[own_cell[point]] = -1.0
        farthest = np.inf
        for cell in range(n_cells):
            if cell <= last or distance[cell] < farthest:
                slot = cell if cell < last else last
                while slot > 0 and distance[nearest[point, slot - 1]] > distance[cell]:
                    nearest[point, slot] = nearest[point, slot - 1]
                    slot -= 1
                nearest[point, slot] = cell
                farthest = distance[nearest[point, last]]
