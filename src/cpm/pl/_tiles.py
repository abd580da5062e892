"""Set types side by side that lie on top of each other, as they do when each has a state space of its own."""

from math import ceil, sqrt

import numpy as np
from scipy.spatial import KDTree

from cpm._stats.groups import members
from cpm._types import Floats, Ints

_PROBES_OF_TYPE = 200
# Two types that are wholly mixed reach a half.
_MAX_MIXED = 1 / 3
_STRAY_SHARE = 0.005
# Of a tile, from its lower left corner. Its name stands above.
_CORNER, _EXTENT, _NAME_PLACE = np.array([0.08, 0.04]), np.array([0.84, 0.74]), np.array([0.5, 0.82])


def overlap(points: Floats, types: Ints) -> bool:
    """Whether many cells have a nearest neighbour of another type, or many types lie in the middle of another."""
    groups = [rows[:: ceil(len(rows) / _PROBES_OF_TYPE)] for rows in members(types) if len(rows)]
    # A type whose coordinates are far smaller than another's keeps to itself, as a dot in that one's middle.
    low, middle, high = np.stack([np.quantile(points[rows], [0.25, 0.5, 0.75], axis=0) for rows in groups], axis=1)
    inside = ((low <= middle[:, None]) & (middle[:, None] <= high)).all(axis=2).sum(axis=1) > 1
    points, types = (values[np.concatenate(groups)] for values in (points, types))
    mixed = (types[KDTree(points).query(points, 2)[1]] != types[:, None]).any(axis=1)
    return bool(max(mixed.mean(), inside.mean()) > _MAX_MIXED)


def shape(n_tiles: int) -> tuple[int, int]:
    """Return the numbers of columns and rows."""
    n_columns = ceil(sqrt(n_tiles))
    return n_columns, ceil(n_tiles / n_columns)


def _corners(n_tiles: int) -> Floats:
    """Return the lower left corners of squares of side 1, in reading order, with the last row at zero."""
    row, column = np.divmod(np.arange(n_tiles), shape(n_tiles)[0])
    return np.column_stack([column, row.max() - row]).astype(float)


def name_places(n_tiles: int) -> Floats:
    """Return where each tile's name stands."""
    return _corners(n_tiles) + _NAME_PLACE


def tiled(points: Floats, types: Ints) -> Floats:
    """Stretch each type that occurs over a tile of its own. Strays move to its edge."""
    groups, moved = [rows for rows in members(types) if len(rows)], np.empty(points.shape)
    for rows, corner in zip(groups, _corners(len(groups)), strict=True):
        low, high = np.quantile(points[rows], [_STRAY_SHARE, 1 - _STRAY_SHARE], axis=0)
        offsets = (points[rows] - (low + high) / 2) / np.where(high > low, high - low, 1)
        moved[rows] = corner + _CORNER + _EXTENT * np.clip(offsets + 0.5, 0, 1)
    return moved
