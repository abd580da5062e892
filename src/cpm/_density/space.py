"""Each type's state space: standard coordinates, the anchors that stand for its cells, and the kernels over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cpm._stats.exponential import exp
from cpm._stats.groups import members
from cpm._stats.kernel import kernel
from cpm._stats.partition import bisect
from cpm._types import Floats, Ints

Kernel = tuple[tuple[float, float], ...]

CELLS_PER_ANCHOR = 8
MAX_ANCHORS_ON_A_LINE = 24
MAX_ANCHORS = 40
# Outer cells are drawn in to this many RMS radii, or they would get the map's most extreme values.
MAX_RADIUS = 2.0
# A trajectory is measured mostly in cells passed, since pseudotime has no natural unit. Stored models rely on this.
RANK_WEIGHT = 0.7
_FAR, _MAX_STRAYS = 5, 4
_LEVELS = np.linspace(0, 1, 33)
_PLACING_CELLS = 4096
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Space:
    """Per type, the map to standard coordinates; and all types' anchors, those of type t from `starts[t]` on."""

    centres: Floats
    radii: Floats
    quantiles: Floats  # of a one-dimensional space, and empty otherwise
    spreads: Floats
    anchors: Floats
    starts: Ints
    max_radius: float
    reaches: Floats  # per type, in radii: a cell beyond this is a stray, whose position says nothing

    @classmethod
    def place(cls, types: Ints, positions: Floats) -> "Space":
        """Standardise each type's cells, and spread anchors over them."""
        frames, anchors = [], []
        for _, rows in by_type(types):
            points = _by_axis(positions[rows[:: -(-len(rows) // _PLACING_CELLS)]])
            core, reach = _core(points)
            centre, radius = core.mean(axis=0), _radius(core) if np.ptp(core, axis=0).any() else 1.0
            quantiles = np.quantile(points[:, 0], _LEVELS) if points.shape[1] == 1 else np.empty(0)
            warped = _warp((points - centre) / radius, points, quantiles, MAX_RADIUS, reach / radius)
            spread = _radius(warped) if np.ptp(warped, axis=0).any() else 1.0
            limit = MAX_ANCHORS_ON_A_LINE if points.shape[1] == 1 else MAX_ANCHORS
            frames.append((centre, radius, quantiles, spread, reach / radius))
            anchors.append(_spread_anchors(warped / spread, min(limit, _anchors_for(len(rows)))))
        centres, radii, quantiles, spreads, reaches = (np.array(part) for part in zip(*frames, strict=True))
        starts = np.cumsum([0, *map(len, anchors)])
        return cls(centres, radii, quantiles, spreads, np.vstack(anchors), starts, MAX_RADIUS, reaches)

    @property
    def slices(self) -> list[slice]:
        """Each type's anchors."""
        return [slice(start, stop) for start, stop in pairwise(self.starts.tolist())]

    def squared_distances(self, type_: int, positions: Floats) -> Floats:
        """Return points x this type's anchors, in standard units."""
        standard = (_by_axis(positions) - self.centres[type_]) / self.radii[type_]
        points = _warp(standard, positions, self.quantiles[type_], self.max_radius, self.reaches[type_])
        return squared_distances(
            points / self.spreads[type_], self.anchors[self.starts[type_] : self.starts[type_ + 1]]
        )

    def assign(self, types: Ints, positions: Floats) -> Ints:
        """Return each cell's nearest anchor, and -1 for a cell of type -1."""
        nearest = np.full(len(types), -1)
        for type_, rows in by_type(types, _BLOCK_ROWS):
            squares = self.squared_distances(type_, positions.take(rows, axis=0))
            nearest[rows] = self.starts[type_] + squares.argmin(axis=1)
        return nearest


def by_type(types: Ints, limit: int | None = None) -> Iterator[tuple[int, Ints]]:
    """Yield each type that occurs with its rows, at most `limit` at a time. Type -1 is skipped."""
    step = limit or len(types)
    for type_, rows in enumerate(members(types)):
        for first in range(0, len(rows), step):
            yield type_, rows[first : first + step]


def squared_distances(points: Floats, others: Floats) -> Floats:
    """Return points x others, which rounding may leave just below zero."""
    ours, theirs = (np.einsum("ij,ij->i", rows, rows) for rows in (points, others))
    # Two more columns let the product add the squared lengths too.
    left = np.column_stack([points, ours, np.ones_like(ours)])
    return left @ np.column_stack([-2 * others, np.ones_like(theirs), theirs]).T


def matern(squares: Floats, terms: Kernel) -> Floats:
    """Evaluate a sum of Matern 5/2 kernels, given as (weight, length) pairs, at squared distances."""
    distances, total = np.sqrt(np.abs(squares)).ravel(), np.zeros(squares.shape, squares.dtype)
    for weight, length in terms:
        rate, level, bend = np.array([5**0.5 / length, weight, weight / 3], squares.dtype)
        _add_matern(distances, rate, level, bend, total.ravel())
    return total


@kernel
def _add_matern(distances: Floats, rate: float, level: float, bend: float, total: Floats) -> None:
    for index in range(len(distances)):
        scaled = distances[index] * rate
        total[index] += (level + scaled * (level + scaled * bend)) * exp(-scaled)


def modes(anchors: Floats, masses: Floats, terms: Kernel) -> tuple[Floats, Floats]:
    """Return the kernel's variances (largest first) and patterns about the mean.

    The patterns have mean 0 and mean square 1 when each anchor counts by its mass.
    """
    root = np.sqrt(masses / masses.sum())
    covariance = matern(squared_distances(anchors, anchors), terms)
    centring = np.diag(root) - np.outer(root, root**2)
    variances, vectors = np.linalg.eigh(centring @ covariance @ centring.T)
    kept = np.flatnonzero(variances > max(1e-8 * variances[-1], 1e-12))[::-1]
    return variances[kept], vectors[:, kept] / root[:, None]


def _by_axis(positions: Floats) -> Floats:
    """Keep each axis together in memory, since NumPy is slow along rows of two or three values."""
    return np.asfortranarray(positions, np.float64)


def _anchors_for(n_cells: int) -> int:
    """Give even a small type a few anchors, since one alone can show no shape."""
    return max(n_cells // CELLS_PER_ANCHOR, min(n_cells // 3, 4), 1)


def _radius(points: Floats) -> float:
    return float(np.sqrt(points.var(axis=0).sum()))


def _core(points: Floats) -> tuple[Floats, float]:
    """Return the cells that set the scale, and the distance beyond which a cell is a stray.

    A small, distant cluster is a state, but would shrink the others to a point. A lone distant cell is not even that.
    """
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    ordered = np.sort(distances)
    most, all_but_strays = ordered[[int(0.9 * (len(ordered) - 1)), -1 - min(len(ordered) // 8, _MAX_STRAYS)]]
    return points[distances <= (_FAR * most or np.inf)], _FAR * all_but_strays or np.inf


def _warp(standard: Floats, points: Floats, quantiles: Floats, max_radius: float, reach: float) -> Floats:
    distance = np.linalg.norm(standard, axis=1, keepdims=True)
    drawn = np.maximum(distance / max_radius, 1e-12)
    warped = standard * np.tanh(drawn) / drawn
    if len(quantiles):
        knots, tied = np.unique(quantiles, return_inverse=True)
        rank = np.interp(points, knots, np.bincount(tied, _LEVELS) / np.bincount(tied))
        warped = (1 - RANK_WEIGHT) * warped + RANK_WEIGHT * 12**0.5 * (rank - 0.5)
    return warped * (distance <= reach)


def _spread_anchors(points: Floats, n_anchors: int) -> Floats:
    """Run k-means from repeated halving, which needs no random start."""
    anchors = np.array([points[rows].mean(axis=0) for rows in bisect(points, n_anchors)])
    for _ in range(3):
        nearest = squared_distances(points, anchors).argmin(axis=1)
        nearby = nearest == np.unique(nearest)[:, None]
        anchors = nearby @ points / nearby.sum(axis=1, keepdims=True)
    return anchors[np.unique(squared_distances(points, anchors).argmin(axis=1))]
