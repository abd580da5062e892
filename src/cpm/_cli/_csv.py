"""Write tables that a spreadsheet can open safely."""

import csv
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEED_QUOTES = frozenset(',"\n\r')
_DIGITS, _LARGEST_EXACT_POWER = 8, 1e22


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV in which a name such as `=1+1` stays text when a spreadsheet opens it."""
    table = table.reset_index(allow_duplicates=True)
    columns = [_numbers(values) if values.dtype.kind == "f" else _labels(values) for _, values in table.items()]
    labels = (label for column in columns if isinstance(column, pa.DictionaryArray) for label in column.dictionary)
    # Arrow quotes all text or none, and always a header.
    quoting = "needed" if any(_NEED_QUOTES.intersection(label.as_py()) for label in labels) else "none"
    with path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text, lineterminator="\n").writerow(map(_as_text, table.columns))
    with path.open("ab") as stream:
        rows = pa.table(columns, names=[""] * len(columns))
        write_csv(rows, stream, WriteOptions(include_header=False, batch_size=2**16, quoting_style=quoting))


def _numbers(values: pd.Series | pd.Index) -> pa.Array:
    """Round to eight digits, but keep a larger number whole, since it may be an ID."""
    numbers = values.to_numpy(float, na_value=np.nan)
    with np.errstate(all="ignore"):
        scale = 10 ** (_DIGITS - 1 - np.floor(np.log10(np.abs(numbers))))
        rounded = np.where((scale >= 1) & (scale <= _LARGEST_EXACT_POWER), np.rint(numbers * scale) / scale, numbers)
    return pa.array(rounded, from_pandas=True)


def _labels(values: pd.Series) -> pa.DictionaryArray:
    is_coded = isinstance(values.dtype, pd.CategoricalDtype)
    codes, distinct = (values.cat.codes.to_numpy(), values.cat.categories) if is_coded else pd.factorize(values)
    if distinct.dtype.kind == "f":
        labels = _numbers(distinct).cast(pa.string())
    else:
        labels = pa.array(map(_as_text, distinct.tolist()), pa.string())
    return pa.DictionaryArray.from_arrays(codes, labels, mask=codes < 0)


def _as_text(cell: Any) -> str:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else str(cell)
