"""A map read within cell types, or within a compartment of several."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.cells import Cells
from cpm._messages import listing
from cpm._model import FractionModel
from cpm._results.result import Result
from cpm._stats.groups import membership
from cpm._types import Floats, Ints

EACH_TYPE = "type"


@dataclass(frozen=True)
class Within(Result):
    """A result whose fractions are shares of their compartment, and whose scores are less its mean.

    Cells outside every compartment are left out.
    """

    compartments: Ints  # per type, or -1
    levels: Floats  # types x all samples: the total or the mean of the type's compartment

    @property
    def is_per_type(self) -> bool:
        """Whether each type is a compartment of its own."""
        return np.array_equal(self.compartments, np.arange(len(self.compartments)))

    def _evaluate(self, rows: Ints, samples: Ints, cells: Cells, *, raw: bool = False) -> Floats:
        columns = samples if raw else self.with_controls(samples)
        values = super()._evaluate(rows, columns, cells, raw=True)
        levels = self.levels[:, columns].astype(values.dtype, order="C").take(cells.types[rows], axis=0)
        (np.divide if isinstance(self.model, FractionModel) else np.subtract)(values, levels, out=values)
        return values if raw else self.in_unit(values, np.ones(len(rows)))

    def _holds_all_cells(self, model: FractionModel) -> bool:
        return False  # The model's own totals are shares of all cells.


def read_within(result: Result, within: Any) -> Result:
    """Apply a `within` argument: None, `"type"`, or the names of the types that make one compartment."""
    if within is None:
        return result
    types = np.arange(len(result.cells.groups))
    if isinstance(within, str) and within == EACH_TYPE:
        return in_compartments(result, types)
    if isinstance(within, bool):
        raise InputTypeError(f"within must be 'type', a list of cell types or None, not {within!r}.")
    chosen = result.select_types(within, "within")
    if not np.isin(result.cells.types, chosen).any():
        raise InputValueError(
            f"adata no longer holds cells of {listing(result.cells.groups[chosen])} (within). Choose other types."
        )
    return in_compartments(result, np.where(np.isin(types, chosen), 0, -1))


def in_compartments(result: Result, compartments: Ints) -> Within:
    """Read a result within these compartments, of which each type has one or -1."""
    cells, model, samples = result.cells, result.model, result.select_samples(None)
    members = membership(compartments)[1]
    together = members.T @ members
    if isinstance(model, FractionModel):
        # The whole type as it was fitted, so that a subset of the cells keeps its values.
        levels = np.maximum(together @ model.type_fractions(samples).T, np.finfo(np.float32).tiny)
        if not result.has_fractions:
            # Ratios are compared with the reference, in which the compartment has this share.
            levels /= (together @ model.cells_per_type() / model.cells_per_type().sum())[:, None]
    else:
        sizes = together @ np.nan_to_num(result.sizes(cells.types, len(compartments)))
        levels = together @ result.sums(cells.types, len(compartments), samples) / np.maximum(sizes, 1)[:, None]
    inside = replace(cells, types=np.where(compartments[cells.types] >= 0, cells.types, -1))
    shared = {field.name: getattr(result, field.name) for field in fields(Result)}
    return Within(**{**shared, "cells": inside}, compartments=compartments, levels=levels)


def describe_whole(result: Result) -> str:
    """Name what the map's values are relative to, for a label; empty where that is all cells."""
    if not isinstance(result, Within):
        return ""
    return "within type" if result.is_per_type else "within compartment"
