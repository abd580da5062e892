"""The fitted model, and its value at any state."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cpm._density import uncertainty
from cpm._density.mixture import SHAPE_KERNEL
from cpm._density.space import Space, by_type, matern
from cpm._limits import check_size
from cpm._model import CellGroups, GroupExpression, GroupSums, Resolution
from cpm._parallel import Workers
from cpm._stats.exponential import exp
from cpm._stats.kernel import kernel
from cpm._types import Floats, Ints

_BLOCK_ROWS = 2048
_CACHED_VALUES = 2**16
_TASK_VALUES = 2**23
_MAX_LOG = np.float32(60)  # Keeps ratios of fractions finite.


@dataclass(frozen=True)
class Model:
    """The log fraction of a cell of type t at x, in sample s, is offsets[s, t] + patterns(t, x) @ shapes[s]."""

    space: Space
    from_kernel: Floats  # anchors x the most shapes of any type
    shape_starts: Ints
    shapes: Floats  # samples x shape coefficients
    offsets: Floats  # samples x types
    mean_patterns: Floats  # like `shapes`: each pattern's mean over the cells of its type in the sample
    fractions: Floats  # samples x types
    anchor_cells: Floats
    anchor_weights: Floats  # samples x anchors, summing to 1
    profiles: Floats  # anchors x all shared genes, in expression per cell
    errors: uncertainty.Errors
    # These are empty in a model from before they were estimated.
    resolution: Floats  # per type
    overlap: Floats  # types x types
    unknown_excess: Floats  # per shared gene

    @cached_property
    def type_cells(self) -> Floats:
        """The number of reference cells of each type that the model was fitted with."""
        return np.add.reduceat(self.anchor_cells, self.space.starts[:-1])

    def cells_per_type(self) -> Floats:
        """Return `type_cells`."""
        return self.type_cells

    def type_fractions(self, samples: Ints) -> Floats:
        """Return samples x types."""
        return self.fractions[samples]

    def fraction_bounds(self, cells: CellGroups, samples: Ints, level: float) -> Floats:
        """Bound each group's fraction."""
        return uncertainty.fraction_bounds(self, cells, samples, level)

    def fold_change_bounds(self, cells: CellGroups, samples: Ints, controls: Ints, level: float) -> Floats:
        """Bound each group's log2 fold change."""
        return uncertainty.fold_change_bounds(self, cells, samples, controls, level)

    def expected_expression(self, samples: Ints) -> Floats:
        """Return samples x shared genes."""
        return self.anchor_weights[samples] @ self.profiles

    def group_expression(self, cells: CellGroups, sums: GroupSums, samples: Ints, genes: Ints) -> GroupExpression:
        """Give each cell the profile of its nearest anchor."""
        n_anchors, grouped = len(self.anchor_cells), cells.groups >= 0
        check_size(
            8 * len(samples) * (cells.n_groups + 1) * n_anchors,
            f"The expression of {cells.n_groups:,} states in {len(samples):,} samples",
            "Ask for part of it with samples=.",
        )
        pairs = np.where(grouped, cells.groups * n_anchors + self.space.assign(cells.types, cells.positions), -1)
        weights = sums(pairs, cells.n_groups * n_anchors).T.reshape(len(samples), cells.n_groups, n_anchors)
        # Cells in no group, and cells that a subset has dropped, still contribute to the bulk.
        counted = np.bincount(pairs[grouped] % n_anchors, minlength=n_anchors)
        if (missing := np.maximum(1 - counted / self.anchor_cells, 0)).any():
            rest = self.anchor_weights[samples] * missing
            rest *= (np.maximum(1 - weights.sum(axis=(1, 2)), 1e-12) / rest.sum(axis=1))[:, None]
            weights = np.concatenate([weights, rest[:, None]], axis=1)
        weights = weights.astype(np.float32)
        parts = (weights.reshape(-1, n_anchors) @ self.profiles[:, genes]).reshape(len(samples), -1, len(genes))
        return GroupExpression(weights.sum(axis=2), parts, weights.sum(axis=1) @ self.profiles)

    def type_resolution(self) -> Resolution | None:
        """Return `resolution` and `overlap`."""
        return Resolution(self.resolution, self.overlap) if len(self.resolution) else None

    def unknown_markers(self) -> Floats | None:
        """Return `unknown_excess`."""
        return self.unknown_excess if len(self.unknown_excess) else None

    def shape_columns(self, type_: int) -> slice:
        """Return one type's columns of `shapes`."""
        return slice(self.shape_starts[type_], self.shape_starts[type_ + 1])

    def patterns(self, type_: int, positions: Floats) -> Floats:
        """Return points x one type's shape patterns."""
        columns = self.shape_columns(type_)
        weights = self.from_kernel[self.space.slices[type_], : columns.stop - columns.start]
        squares = self.space.squared_distances(type_, positions).astype(np.float32)
        return matern(squares, SHAPE_KERNEL) @ weights.astype(np.float32)

    def from_patterns(self, type_: int, patterns: Floats, samples: Ints | slice) -> Floats:
        """Return points x samples of the map, given the points' patterns."""
        values = np.empty((len(patterns), len(self.offsets[samples, type_])), np.float32)
        self._fill(values, np.arange(len(patterns)), type_, patterns, samples)
        return values

    def _fill(self, values: Floats, rows: Ints, type_: int, patterns: Floats, samples: Ints | slice) -> None:
        shapes = np.ascontiguousarray(self.shapes[samples, self.shape_columns(type_)].T)
        offsets = np.ascontiguousarray(self.offsets[samples, type_])
        step = max(16, _CACHED_VALUES // max(len(offsets), 1))
        for start in range(0, len(rows), step):
            _exponentiate(patterns[start : start + step] @ shapes, offsets, rows[start : start + step], values)

    def evaluate(self, types: Ints, positions: Floats, samples: Ints) -> Floats:
        """Return cells x samples: the share of a sample that one reference cell at each position stands for."""
        values = np.empty((len(types), len(samples)), np.float32)
        for type_, rows in by_type(types, _BLOCK_ROWS):
            self._fill(values, rows, type_, self.patterns(type_, positions.take(rows, axis=0)), samples)
        return values

    def normalised(self, types: Ints, positions: Floats, workers: Workers) -> "Model":
        """Set the offsets so that each type's cells add up to its fraction exactly."""
        blocks = list(by_type(types, _BLOCK_ROWS))
        step = max(1, _TASK_VALUES // (_BLOCK_ROWS * max(len(self.shapes), 256)))
        tasks = [blocks[start : start + step] for start in range(0, len(blocks), step)]
        totals, moments = np.zeros(self.offsets.shape), np.zeros(self.shapes.shape)
        # This needs only the model, so it stays on this machine.
        for part in Workers(workers.n_threads).map(self._moments, tasks, positions, description="Normalising the map"):
            for type_, sums in part:
                totals[:, type_] += sums[0]
                moments[:, self.shape_columns(type_)] += sums[1:].T
        return replace(
            self,
            offsets=(self.offsets + np.log(self.fractions / totals)).astype(np.float32),
            mean_patterns=(moments / np.repeat(totals, np.diff(self.shape_starts), axis=1)).astype(np.float32),
        )

    def _moments(self, blocks: list[tuple[int, Ints]], positions: Floats) -> list[tuple[int, Floats]]:
        sums = []
        for type_, rows in blocks:
            patterns = self.patterns(type_, positions.take(rows, axis=0))
            design = np.column_stack([np.ones(len(rows), np.float32), patterns])
            sums.append((type_, design.T @ self.from_patterns(type_, patterns, slice(None))))
        return sums


@kernel
def _exponentiate(logs: Floats, offsets: Floats, rows: Ints, values: Floats) -> None:
    for index in range(len(rows)):
        source, target = logs[index], values[rows[index]]
        for sample in range(len(offsets)):
            target[sample] = exp(min(max(source[sample] + offsets[sample], -_MAX_LOG), _MAX_LOG))
