"""Cut a trajectory, or a space of two markers, into bins."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cpm._checks import check_count
from cpm._errors import InputValueError
from cpm._types import Floats, Ints


@dataclass(frozen=True)
class Bins:
    """Each point's bin (-1 without a finite position) and the edges along each axis. The last axis runs fastest."""

    codes: Ints
    edges: list[Floats]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins along each axis."""
        return tuple(len(edges) - 1 for edges in self.edges)

    @property
    def size(self) -> int:
        """The number of bins."""
        return int(np.prod(self.shape))

    @property
    def centres(self) -> list[Floats]:
        """The bins' midpoints along each axis."""
        return [(edges[:-1] + edges[1:]) / 2 for edges in self.edges]


def make_bins(positions: Floats, n_bins: int, spacing: Literal["width", "count"] = "width") -> Bins:
    """Bin points x axes into `n_bins` per axis, of equal width or holding equal numbers of points."""
    check_count("n_bins", n_bins, 1, 1000)
    if spacing not in ("width", "count"):
        raise InputValueError(f"spacing must be 'width' or 'count', not {spacing!r}.")
    if positions.shape[1] > 2:
        raise InputValueError(f"Bins need one or two coordinates, not {positions.shape[1]}. Name a numeric obs column.")
    finite = np.isfinite(positions).all(axis=1)
    if not finite.any():
        raise InputValueError("There are no cells with a finite position to bin.")
    codes, edges, steps = np.where(finite, 0, -1), [], np.linspace(0, 1, n_bins + 1)
    for axis in positions[finite].astype(np.float64).T:
        low, high = axis.min(), axis.max()
        # Where every point has one position, the bins still need a width, and a distinct name each.
        cuts = np.quantile(axis, steps) if spacing == "count" else low + steps * (high - low or 1)
        cuts = np.unique(cuts) if high > low or spacing == "width" else np.array([low, low + 1])
        codes[finite] = codes[finite] * (len(cuts) - 1) + np.searchsorted(cuts[1:-1], axis, side="right")
        edges.append(cuts)
    return Bins(codes, edges)
