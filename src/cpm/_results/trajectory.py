"""One coordinate along which the cells of each of several types are ordered."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputValueError
from cpm._inputs.lookup import coordinates
from cpm._messages import listing
from cpm._results.result import Result
from cpm._stats.bins import Bins, make_bins
from cpm._types import Floats, Ints


@dataclass(frozen=True)
class Trajectory:
    """Every cell's position, and for each of `types` the rows of its mapped cells that have one."""

    name: str
    positions: Floats
    types: pd.Index
    members: list[Ints]

    def bins(self, rows: Ints, n_bins: int, spacing: Literal["width", "count"]) -> Bins:
        """Bin one type's cells. All other cells are in no bin."""
        own = make_bins(self.positions[rows, None], n_bins, spacing)
        codes = np.full(len(self.positions), -1, np.int16)
        codes[rows] = own.codes
        return Bins(codes, own.edges)


def read_trajectory(adata: AnnData, result: Result, along: str | None, groups: Any) -> Trajectory:
    """Read an `obs` column or `obsm` key (None: the state space) for some types (None: all that it covers)."""
    name = along or result.params["use_rep"]
    positions = result.cells.positions if along is None else coordinates(adata, along)
    if positions.shape[1] != 1:
        raise InputValueError(
            f"{name!r} has {positions.shape[1]} dimensions, and a trajectory has one. "
            "Set along to a numeric obs column, such as a pseudotime."
        )
    types = result.select_types(groups)
    placed = np.where(np.isfinite(positions[:, 0]), result.cells.types, -1)
    present = np.bincount(placed[placed >= 0], minlength=len(result.cells.groups))[types] > 0
    if not present.any() or (groups is not None and not present.all()):
        raise InputValueError(
            f"No mapped cell of {listing(result.cells.groups[types[~present]])} has a finite {name!r}. "
            "Choose other groups, or another trajectory."
        )
    types = types[present]
    labels = result.cells.groups[types].rename(result.params.get("groupby"))
    return Trajectory(name, positions[:, 0], labels, [np.flatnonzero(placed == code) for code in types])
