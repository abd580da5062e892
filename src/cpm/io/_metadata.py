"""Join a table of metadata to samples or cells, by name."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cpm._errors import InputValueError
from cpm._messages import listing
from cpm.io._frames import categorical, storable_names, typed
from cpm.io._numbers import evident_mark
from cpm.io._options import Decimal, Options
from cpm.io._record import Record
from cpm.io._source import naming_errors, open_source, uncommented, usual_width


def read_text_table(path: Path, options: Options) -> tuple[pd.DataFrame, Decimal | None]:
    """Read a table with a header, all as text so that names stay as written. Also return its decimal mark."""
    with naming_errors(path):
        source = open_source(path, replace(options, sheet=None), Record())
        separator, rows = source.head(numeric=False)
        width = usual_width(uncommented(rows))
        # R leaves out the field above row names. A title leaves most fields empty.
        filled = [sum(map(bool, row.cells)) * (len(row.cells) in (width - 1, width)) for row in rows]
        if width < 2:
            raise InputValueError("it needs a header, a column of names and at least one more column.")
        header = next(
            (
                row
                for row, count in zip(rows, filled, strict=True)
                if count > max(filled) / 2 or (count == 1 and max(filled) == 2 and _lacks_only_corner(row.cells, width))
            ),
            rows[0],
        )
        columns, _ = source.body(separator, header.line, [pa.string()] * width)
    names = [""] * (width - len(header.cells)) + header.cells
    frame = pd.DataFrame({position: column.to_pandas().str.strip() for position, column in enumerate(columns)})
    frame = frame.set_axis(names, axis="columns")
    is_filled = (frame != "").to_numpy()
    mark = source.decimal or evident_mark(
        pa.chunked_array([part for cells in columns for part in cells.chunks], pa.string())
    )
    return frame.loc[is_filled.any(axis=1), is_filled.any(axis=0)], mark


def join_metadata(
    obs: pd.DataFrame, given: Path | pd.DataFrame, options: Options, record: Record, kind: str = "sample"
) -> pd.DataFrame:
    """Add the metadata's columns to obs, matching on whichever column (or the index) names the most rows."""
    is_text = isinstance(given, Path)
    metadata, mark = read_text_table(given, options) if isinstance(given, Path) else (given, None)
    columns = [metadata.iloc[:, position] for position in range(metadata.shape[1])]
    keys = {position: pd.Index(column.astype(str)) for position, column in enumerate(columns)}
    if not is_text and not isinstance(metadata.index, pd.RangeIndex | pd.MultiIndex):
        keys = {-1: metadata.index.astype(str), **keys}
    # GDC's sample sheet knows samples only by the names of their files.
    spellings = [obs.index, *([pd.Index([Path(str(path)).name for path in obs["file"]])] if "file" in obs else [])]
    if kind == "cell":  # Many tools drop the suffix of Cell Ranger's barcodes.
        spellings.append(obs.index.str.removesuffix("-1"))
    pairs = [(names, position) for names in spellings if names.is_unique for position in keys]
    matches = [names.isin(keys[position]).sum() for names, position in pairs]
    if not any(matches):
        raise InputValueError(
            f"No column of the metadata holds the {kind} names ({listing(obs.index, 3)}). It has "
            f"{listing(next(iter(keys.values()), []), 3)}, in columns {listing(metadata.columns)}. "
            f"Give it a row for each {kind}, named exactly so."
        )
    names, key_position = pairs[np.argmax(matches)]
    key = keys[key_position]
    is_used = key.isin(names)
    if (repeated := key[is_used & key.duplicated()]).size:
        raise InputValueError(
            f"The metadata has several rows for {kind}s {listing(repeated.unique())}. Keep one for each."
        )
    record.add("unused_metadata", key[~is_used])
    record.add(f"{kind}s_without_metadata", obs.index[~names.isin(key)])

    del keys[key_position]
    others = [position for position in keys if position >= 0]
    obs = obs.copy()
    for name, position in zip(storable_names(metadata.columns[others], record), others, strict=True):
        column = columns[position][is_used].set_axis(key[is_used])
        if pd.api.types.is_bool_dtype(column) and len(column) < len(names):
            column = column.astype("boolean")
        column = column.reindex(names)
        if is_text:
            column = typed(column, mark)
        elif not (pd.api.types.is_numeric_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype)):
            column = categorical(column)
        obs[name] = column.set_axis(obs.index)
    return obs


def _lacks_only_corner(cells: list[str], width: int) -> bool:
    return not cells[0] or (len(cells) < width and " " not in cells[0] and not cells[0].startswith("sep="))
