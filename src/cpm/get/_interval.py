from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.lookup import select
from cpm._results.grouping import by_bins, by_column
from cpm._results.intervals import bounds
from cpm._results.result import FRACTION
from cpm._results.storage import read_result
from cpm._types import Selection


class Interval(NamedTuple):
    """Two tables of the same shape."""

    lower: pd.DataFrame
    upper: pd.DataFrame


@shared_parameters
def interval(
    adata: AnnData,
    of: Literal["types", "bins", "cells"] | None = None,
    *,
    level: float = 0.9,
    groupby: str | None = None,
    along: str | None = None,
    group: Any = None,
    n_bins: int = 9,
    spacing: Literal["width", "count"] = "width",
    cells: Selection | None = None,
    samples: Selection | None = None,
    key: str = "cpm",
) -> Interval:
    """Return lower and upper bounds for types, the groups of any `obs` column, bins or cells.

    The density model's intervals include the error that the whole cohort shares, so they overlap more than the
    samples' differences are in doubt. The SVR's show only the spread over its random subsets.

    Parameters
    ----------
    adata
        $fitted
    of
        `"types"` bounds :func:`fractions`, `"bins"` bounds :func:`bins`, and `"cells"` bounds :func:`abundance`.
        None follows the other arguments, and means types without any.
    level
        The probability that an interval holds the true value.
    groupby
        As in :func:`fractions`.
    along, group, n_bins, spacing
        As in :func:`bins`.
    cells
        As in :func:`abundance`.
    samples
        $samples
    key
        $key

    Returns
    -------
    `lower, upper`, with the shape and the unit of the table that they bound. Where a result has no fractions, types
    are bounded in the map's own unit.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> lower, upper = cpm.get.interval(adata)
    >>> bool((lower < cpm.get.fractions(adata)).all(axis=None))
    True
    """
    result = read_result(adata, key)
    implied = {"types": [groupby], "bins": [along, group], "cells": [cells]}
    asked = {of} - {None} | {kind for kind, values in implied.items() if any(value is not None for value in values)}
    if len(asked) > 1 or not asked <= implied.keys():
        raise InputValueError(
            "Ask for one of of='types' (with groupby), of='bins' (with along and group) or of='cells' (with cells). "
            "For the groups of an obs column, pass groupby=."
        )
    columns = result.select_samples(samples)
    names = result.samples.index[columns]
    if asked == {"cells"}:
        rows = select(adata.obs_names, cells, "cells", adata.obs)
        codes = np.full(adata.n_obs, -1)
        codes[rows] = np.arange(len(rows))
        tables = bounds(result, codes, len(rows), columns, level, result.unit)[:, codes[rows]]
        return Interval(*(pd.DataFrame(table, adata.obs_names[rows], names) for table in tables))
    if asked == {"bins"}:
        groups, unit = by_bins(adata, result, along, group, n_bins, spacing), result.unit
    else:
        groups, unit = by_column(adata, result, groupby), FRACTION if result.has_fractions else result.unit
    tables = bounds(result, groups.codes, len(groups.labels), columns, level, unit)
    return Interval(*(pd.DataFrame(table.T, names, groups.labels) for table in tables))
