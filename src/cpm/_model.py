"""What a fitted model offers. Code outside an estimator knows a model only through these protocols.

A model is a dataclass of arrays, which storage saves field by field. Cells are given by their type codes and
positions, samples by their places in the fitted cohort, and `level` is the probability that bounds hold the truth.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from scipy.special import ndtri

from cpm._types import Floats, Ints, Mask

# Below this, most of a shape is the prior's.
_MIN_RESOLUTION = 0.5

# Given a group per cell (-1: none) and the number of groups, returns groups x samples sums of the map.
GroupSums: TypeAlias = Callable[[Ints, int], Floats]


class CellGroups(NamedTuple):
    """Per cell, a type, a position and a group below `n_groups`."""

    types: Ints
    positions: Floats
    groups: Ints
    n_groups: int

    @property
    def sizes(self) -> Floats:
        """The number of cells in each group."""
        return np.bincount(self.groups[self.groups >= 0], minlength=self.n_groups).astype(float)


class GroupExpression(NamedTuple):
    """What groups of cells are expected to add to each sample. Any cells in no group make one more, last group."""

    fractions: Floats  # samples x groups
    parts: Floats  # samples x groups x the chosen genes
    totals: Floats  # samples x all shared genes: the parts of all groups, summed


class Resolution(NamedTuple):
    """What the bulk can tell of the types."""

    shapes: Floats  # per type: the share of its shape that comes from the bulk, and not from the prior
    overlap: Floats  # types x types, from 0 to 1: how far a change in one can pass for a change in the other

    @property
    def flat(self) -> Mask:
        """Which types have states, but a map that is mostly the prior's. A type without states has a NaN."""
        return self.shapes < _MIN_RESOLUTION


class Model(Protocol):
    """What every model offers. Each is also a `ScoreModel` or a `FractionModel`."""

    def evaluate(self, types: Ints, positions: Floats, samples: Ints) -> Floats:
        """Return cells x samples of the map, at any positions."""


@runtime_checkable
class ScoreModel(Model, Protocol):
    """A map of signed scores, which average over a group of cells."""

    def score_bounds(self, cells: CellGroups, samples: Ints, level: float) -> Floats:
        """Return 2 x groups x samples: bounds on each group's mean. Every cell has a group, and none is empty."""

    def scores_of_types(self) -> Floats | None:
        """Return samples x types, if whole types were scored."""


@runtime_checkable
class FractionModel(Model, Protocol):
    """A map of positive shares, which add up over a group of cells, and to 1 over the reference."""

    def cells_per_type(self) -> Floats:
        """Return the number of reference cells of each type that the model was fitted with."""

    def type_fractions(self, samples: Ints) -> Floats:
        """Return samples x types: the map, summed over all those cells."""

    def fraction_bounds(self, cells: CellGroups, samples: Ints, level: float) -> Floats:
        """Return 2 x groups x samples: bounds on each group's sum. Every cell has a group, and none is empty."""

    def fold_change_bounds(self, cells: CellGroups, samples: Ints, controls: Ints, level: float) -> Floats:
        """Return the same for `log2_fold_change`. There may be no controls."""

    def type_resolution(self) -> Resolution | None:
        """Return what the bulk can tell of each type, if that was estimated."""

    def unknown_markers(self) -> Floats | None:
        """Return each shared gene's log2 excess over the known cells in samples with unknown content, if estimated."""

    def expected_expression(self, samples: Ints) -> Floats:
        """Return samples x shared genes, on the linear scale and up to a factor per sample."""

    def group_expression(self, cells: CellGroups, sums: GroupSums, samples: Ints, genes: Ints) -> GroupExpression:
        """Split the expected expression among groups. Cells may have group -1, and `sums` serves these cells."""


def log2_fold_change(totals: Floats, n_controls: int, reference_shares: Floats) -> Floats:
    """Compare groups x samples fractions with the controls in their last columns, or else with the reference."""
    n_samples = totals.shape[1] - n_controls
    # Ratios are fitted against the reference's own composition, in which every cell has an equal share.
    baseline = totals[:, n_samples:].mean(axis=1, keepdims=True) if n_controls else reference_shares[:, None]
    return np.log2(totals[:, :n_samples] / baseline)


def normal_quantiles(level: float) -> Floats:
    """Return 2 x 1 x 1: the lower and the upper bound of a standard normal."""
    return ndtri((1 + level) / 2) * np.array([-1, 1])[:, None, None]
