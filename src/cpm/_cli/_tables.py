"""A result as tables for spreadsheets and pipelines."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm import get
from cpm._inputs.lookup import coordinates
from cpm._results.result import Result

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tables(adata: AnnData, result: Result, key: str, binning: dict[str, Any] | None) -> dict[str, pd.DataFrame]:
    """Return the tables that this result supports, by file name. Each is indexed by sample."""
    found = {}
    if result.has_fractions:
        found["fractions.csv"] = get.fractions(adata, key=key)
    if result.type_scores is not None:
        found["type_scores.csv"] = get.type_scores(adata, key=key)
    if binning is not None:
        types = result.cells.types
        if "along" in binning:  # A trajectory may cover only some of the types.
            types = types[np.isfinite(coordinates(adata, binning["along"])).all(axis=1)]
        names = result.cells.groups[np.unique(types[types >= 0])]
        by_type = [_long(get.bins(adata, group=name, key=key, **binning), name) for name in names]
        found["bins.csv"] = pd.concat(by_type).rename(columns={"value": result.unit.replace(" ", "_")})
    metadata = result.annotations.rename(columns={name: f"{name}_metadata" for name in ("sample", *result.samples)})
    found["samples.csv"] = result.samples.join(metadata)
    return found


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV in which a name such as `=1+1` stays text when a spreadsheet opens it."""
    table = table.rename_axis("sample").reset_index(allow_duplicates=True)
    for position in range(table.shape[1]):
        # Long tables repeat their labels, so each is formatted once. Code -1, a missing value, takes the last entry.
        codes, distinct = pd.factorize(table.iloc[:, position])
        table.isetitem(position, np.array([*map(_as_text, distinct.tolist()), ""], object)[codes])
    table.rename(columns=_as_text).to_csv(path, index=False)


def _as_text(cell: Any) -> Any:
    if isinstance(cell, float):
        return f"{cell:.8g}"
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def _long(bins: pd.DataFrame, cell_type: Any) -> pd.DataFrame:
    """Give each sample and bin a row, because every type has its own bins."""
    names = ["midpoint"] if bins.columns.nlevels == 1 else ["midpoint_1", "midpoint_2"]
    midpoints = bins.columns.set_names(names).to_frame(index=False)
    rows = midpoints.loc[list(midpoints.index) * len(bins)]
    rows.insert(0, "bin", rows.index + 1)
    rows.insert(0, "cell_type", cell_type)
    return rows.assign(value=bins.to_numpy().ravel()).set_axis(bins.index.repeat(len(midpoints)))
