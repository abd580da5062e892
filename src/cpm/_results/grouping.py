"""Groups of a result's cells: types, bins, or the values of an `obs` column."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputValueError
from cpm._inputs.lookup import column, coordinates, encode
from cpm._messages import listing
from cpm._results.result import Result
from cpm._results.within import Within
from cpm._stats.bins import Bins, make_bins
from cpm._types import Ints


@dataclass(frozen=True)
class Grouping:
    """Per cell, an index into `labels`, or -1 for a cell in no group."""

    codes: Ints
    labels: pd.Index
    bins: Bins | None = None

    def filled(self) -> "Grouping":
        """Leave out the groups without cells."""
        filled = np.unique(self.codes[self.codes >= 0])
        codes = np.where(self.codes >= 0, np.searchsorted(filled, self.codes), -1)
        return Grouping(codes, self.labels[filled])


def by_column(adata: AnnData, result: Result, groupby: str | None) -> Grouping:
    """Group by an `obs` column, or by the types that the map was fitted with."""
    types = Grouping(result.cells.types, result.cells.groups.rename(result.params.get("groupby")))
    groups = types
    if groupby is not None:
        codes, labels = encode(column(adata.obs, groupby, "adata.obs (groupby)"))
        groups = Grouping(np.where(result.cells.used, codes, -1), labels.rename(groupby))
    if not isinstance(result, Within):
        return groups
    groups = groups.filled()
    if not result.is_per_type:
        return groups
    # Shares of different types do not add up, so a group that spans types is split.
    pairs = np.where(groups.codes >= 0, types.codes.astype(np.intp) * len(groups.labels) + groups.codes, -1)
    split = Grouping(pairs, pd.MultiIndex.from_product([types.labels, groups.labels])).filled()
    return split if len(split.labels) > len(groups.labels) else groups


def by_bins(
    adata: AnnData, result: Result, along: str | None, group: Any, n_bins: int, spacing: Literal["width", "count"]
) -> Grouping:
    """Bin one type's cells along an `obs` column or `obsm` key (None: the state space). Labels are the midpoints."""
    positions = result.cells.positions if along is None else coordinates(adata, along)
    chosen = result.select_type(group)
    if isinstance(result, Within) and result.compartments[chosen] < 0:
        inside = result.cells.groups[result.compartments >= 0]
        raise InputValueError(f"group={group!r} is outside the compartment (within). Choose from {listing(inside)}.")
    members, codes = np.flatnonzero(result.cells.types == chosen), np.full(len(positions), -1)
    bins = make_bins(positions[members], n_bins, spacing)
    codes[members] = bins.codes
    return Grouping(codes, bin_labels(bins, along or result.params["use_rep"]), replace(bins, codes=codes))


def bin_labels(bins: Bins, name: str) -> pd.Index:
    """Label bins by their midpoints, with one level per axis."""
    if len(bins.shape) == 1:
        return pd.Index(bins.centres[0], name=name)
    return pd.MultiIndex.from_product(bins.centres, names=[f"{name} 1", f"{name} 2"])
