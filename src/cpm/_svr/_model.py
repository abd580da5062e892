"""The fitted map, and its value anywhere in the state space."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from cpm._model import CellGroups, normal_quantiles
from cpm._svr._space import neighbour_average
from cpm._types import Floats, Ints

_CELLS_PER_BLOCK = 100_000


@dataclass(frozen=True, eq=False)
class Model:
    """Regression weights of the landmark cells that were drawn at least once.

    Attributes
    ----------
    types, positions
        Each landmark's type code and coordinates.
    weights
        Landmarks x samples: the mean weight over the subsets that held the landmark.
    variances
        Landmarks x samples: the squared standard error of that mean.
    n_neighbors
        The map at a point is the mean weight of this many nearest landmarks of its type.
    type_scores
        Types x samples, or shape (0, 0) if they were not asked for.
    fit_r
        Per sample, the correlation of the fitted and the observed response, averaged over subsets.
    n_genes, n_subsets
        How many genes passed the filter, and how many subsets were fitted.
    """

    types: Ints
    positions: Floats
    weights: Floats
    variances: Floats
    n_neighbors: int
    type_scores: Floats
    fit_r: Floats
    n_genes: int
    n_subsets: int

    def evaluate(self, types: Ints, positions: Floats, samples: Ints) -> Floats:
        """Give the map at any points, as points x samples."""
        return self._smoother(types, positions) @ np.take(self.weights, samples, axis=1)

    def score_bounds(self, cells: CellGroups, samples: Ints, level: float) -> Floats:
        """Bound each group's mean score by its spread over the subsets."""
        total, sd = self.sum_groups(*cells, samples)
        return (total + normal_quantiles(level) * sd) / cells.sizes[:, None]

    def scores_of_types(self) -> Floats | None:
        """Give samples x types, if they were asked for."""
        return self.type_scores.T if self.type_scores.size else None

    def sum_groups(
        self, types: Ints, positions: Floats, groups: Ints, n_groups: int, samples: Ints
    ) -> tuple[Floats, Floats]:
        """Give the map's sum over each group of points and its standard error, both as groups x samples.

        Points that share a landmark share its error. Errors of different landmarks are taken as independent.
        """
        loadings = csr_array((n_groups, len(self.types)))
        for start in range(0, len(types), _CELLS_PER_BLOCK):
            block = slice(start, start + _CELLS_PER_BLOCK)
            size = len(groups[block])
            membership = csr_array((np.ones(size), (groups[block], np.arange(size))), shape=(n_groups, size))
            loadings += membership @ self._smoother(types[block], positions[block])
        variance = loadings.power(2) @ np.take(self.variances, samples, axis=1)
        return loadings @ np.take(self.weights, samples, axis=1), np.sqrt(variance)

    def _smoother(self, types: Ints, positions: Floats) -> csr_array:
        return neighbour_average(types, positions, self.types, self.positions, int(self.n_neighbors))
