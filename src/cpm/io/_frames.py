"""Make `obs` and `var` tables that AnnData can save."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cpm._inputs.names import repaired_name
from cpm.io import _numbers
from cpm.io._options import Decimal
from cpm.io._record import Record


def storable_names(names: Iterable[object], record: Record) -> list[str]:
    """Change the column names that could not be saved, and no others."""
    stored: list[str] = []
    for position, original in enumerate(map(str, names), 1):
        name = repaired_name(original, f"column_{position}")
        while name in stored:
            name += "_"
        if original and name != original:
            record.add("renamed_columns", [f"{original} -> {name}"])
        stored.append(name)
    return stored


def typed(column: pd.Series, mark: Decimal | None) -> pd.Series:
    """Turn text into numbers where all of it is numbers, and otherwise into categories. `mark` settles doubt."""
    cells = _numbers.tidy(pa.chunked_array([pa.array(column, pa.string(), from_pandas=True)]))
    is_code = pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py()  # 007 is a label.
    mark = _numbers.evident_mark(cells) or mark
    if is_code or pc.any(_numbers.misfits(cells, mark or ".")).as_py():
        return categorical(column.where(cells.is_valid().to_numpy()))
    if mark is None and len(doubtful := cells.filter(pc.match_substring(cells, ","))):
        raise _numbers.doubtful_mark(f"{doubtful[0].as_py()!r} in the column {column.name!r}", ",")
    numbers = pd.Series(_numbers.to_floats(cells, mark or ".").to_numpy(), index=column.index)
    return numbers.astype("int64") if ((numbers.abs() < 2**53) & (numbers.round() == numbers)).all() else numbers


def categorical(column: pd.Series) -> pd.Series:
    """Store labels as categories, the one form in which missing text is saved by every version of anndata."""
    return column.astype(object).map(str, na_action="ignore").astype("category")
