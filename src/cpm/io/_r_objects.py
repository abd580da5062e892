"""The matrices and data frames in R's .rds and .RData files."""

import io
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from scipy import sparse

from cpm._errors import InputValueError


def r_tables(data: bytes, suffix: str) -> dict[str, bytes]:
    """Return each table as tab-separated text with a header, by its name in R."""
    import rdata  # Loads xarray, which no other format needs.

    def data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
        if len(columns) < len(attributes["names"]):
            raise InputValueError("a data frame has several columns of one name. Rename them.")
        return rdata.conversion.dataframe_constructor(columns, attributes)

    with warnings.catch_warnings(action="ignore"):  # Of R classes that have no Python type, such as tibbles.
        try:
            parsed = rdata.parser.parse_data(data, extension=".rds" if suffix == ".rds" else ".rda")
            content = rdata.conversion.convert(parsed, {**rdata.conversion.DEFAULT_CLASS_MAP, "data.frame": data_frame})
        except (NotImplementedError, AssertionError, IndexError, EOFError) as error:
            raise OSError(str(error)) from error
    if tables := {name: _as_text(frame) for name, frame in _frames("", content)}:
        return tables
    raise InputValueError(
        "it holds no matrix or data frame with row and column names. In R, save one, as in "
        "saveRDS(assay(x), 'bulk.rds') or saveRDS(exprs(x), 'bulk.rds')."
    )


def _frames(name: str, value: Any) -> Iterator[tuple[str, pd.DataFrame]]:
    if isinstance(value, Mapping):
        # The lists of tximport and edgeR keep other tables beside their counts.
        is_counted = "counts" in value and bool({"abundance", "samples"} & value.keys()) and len(value) > 1
        for key in ["counts"] if is_counted else value:
            yield from _frames(f"{name}${key}".removeprefix("$"), value[key])
    elif isinstance(value, pd.DataFrame):
        yield name, value
    elif len(getattr(value, "coords", ())) == 2 and value.ndim == 2:
        yield name, value.to_pandas()
    elif "dgCMatrix" in getattr(value, "class", ()) and all(names is not None for names in value.Dimnames):
        yield name, pd.DataFrame(sparse.csc_array((value.x, value.i, value.p), value.Dim).toarray(), *value.Dimnames)


def _as_text(frame: pd.DataFrame) -> bytes:
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.rename_axis("").reset_index(allow_duplicates=True)
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    text = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns, [*map(str, frame.columns)]), text, pyarrow.csv.WriteOptions(delimiter="\t"))
    return text.getvalue()
