"""A text file, a worksheet or an R table as rows of cells."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from python_calamine import CalamineError

from cpm._errors import InputValueError
from cpm._inputs.disk import unpacked
from cpm._messages import assigned, listing
from cpm.io._numbers import MISSING, is_number
from cpm.io._options import Decimal, Options
from cpm.io._r_objects import r_tables
from cpm.io._record import Record

COMMENT_MARKS = ("#", "!", "```")
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_R_FILES = {".rds", ".rda", ".rdata"}
_SEPARATORS = "\t;, "  # By priority: a table with semicolons may also split evenly at its decimal commas.
_HEAD_ROWS = 40
_BLOCK_BYTES = 16 * 2**20  # With a thousand columns, Arrow's default of 1 MB takes three times as long.


class Row(NamedTuple):
    """The trimmed cells of a row, and the line on which it ends, counted from 1."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Source:
    """Delimited text that can be read more than once."""

    stream: Callable[[], pa.NativeFile]
    encoding: str = "utf-8"
    separators: str = _SEPARATORS
    decimal: Decimal | None = None
    header_row: int | None = None

    def head(self, extra_rows: int = 0, *, numeric: bool = True) -> tuple[str, list[Row]]:
        """Return the separator and the first rows that are not empty. Comments are included but not counted."""
        lines, remaining = [], _HEAD_ROWS + extra_rows
        with io.TextIOWrapper(self.stream(), self.encoding, newline="") as text:
            while remaining and (line := text.readline(_BLOCK_BYTES)):
                if len(line) == _BLOCK_BYTES:
                    raise InputValueError(f"a line is longer than {_BLOCK_BYTES >> 20} MB. Save one gene in each line.")
                lines.append(line.removeprefix("\N{BYTE ORDER MARK}"))
                remaining -= bool(line.strip(_SEPARATORS + "\r\n")) and not line.startswith(COMMENT_MARKS)
        splits = {separator: _split(lines, separator) for separator in self.separators}
        if not any(splits.values()):
            raise InputValueError("it is empty, or not a table. Export or download it again.")
        return max(splits.items(), key=lambda split: _evenness(split[1], numeric))

    def body(
        self, separator: str, after_line: int, types: Sequence[pa.DataType], decimal: Decimal = "."
    ) -> tuple[list[pa.ChunkedArray], list[str]]:
        """Parse all rows below a line into columns. Also return the comments and footnotes among them."""
        notes, ragged = [], []

        def sort_out(row: pyarrow.csv.InvalidRow) -> str:
            text = row.text.strip().strip(separator)
            # A gene whose values are set apart by spaces is no footnote.
            is_footnote = row.actual_columns == 1 and " " in text and not all(map(is_number, text.split()[1:]))
            if not text or is_footnote or text.startswith(COMMENT_MARKS):
                notes.append(text)
                return "skip"
            ragged.append(row)
            return "error"

        names = [str(position) for position in range(len(types))]
        try:
            with self.stream() as stream:
                table = pyarrow.csv.read_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        skip_rows=after_line, column_names=names, block_size=_BLOCK_BYTES, encoding=self.encoding
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=separator,
                        invalid_row_handler=sort_out,
                        newlines_in_values=set(types) == {pa.string()},  # Slow, so only when reading all as text.
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict(zip(names, types, strict=True)),
                        null_values=list(MISSING),
                        decimal_point=decimal,
                        check_utf8=False,
                    ),
                )
        except pa.ArrowInvalid:
            if not ragged or set(types) != {pa.string()}:
                raise
            raise InputValueError(
                f"the row {ragged[0].text[:60]!r} has {ragged[0].actual_columns} fields, and the table has "
                f"{len(types)}. Repair the row or, if the file was cut short, get it again."
            ) from None
        for column in table.columns:
            if column.type == pa.string():
                _check_text(column, separator)
        return table.columns, [note for note in notes if note]


def open_source(path: Path, options: Options, record: Record) -> Source:
    """Open a text file, or the sheet or R object that holds the table."""
    stream, suffix = partial(unpacked, path), format_suffix(path)
    if suffix not in _WORKBOOKS | _R_FILES:
        return Source(stream, options.encoding, decimal=options.decimal)
    with stream() as file:
        data = file.read()
    if suffix == ".xls" and not data.startswith(_WORKBOOK_STARTS):  # Sequencing companies name text files so.
        return Source(stream, options.encoding, decimal=options.decimal)
    if suffix in _R_FILES:
        texts = r_tables(data, suffix)
        text = texts[_choose_table(texts, options.sheet, record)]
        return Source(partial(pa.BufferReader, text), separators="\t", decimal=".", header_row=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The default load_merged_cells")  # From calamine to pandas, not to us.
        book = pd.ExcelFile(io.BytesIO(data), engine="calamine")
        names = [options.sheet] if options.sheet in book.sheet_names else book.sheet_names
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
    texts = {
        name: sheet.to_csv(sep="\t", header=False, index=False).replace(" 00:00:00", "").encode()
        for name, sheet in sheets.items()
    }
    name = _choose_table(texts, options.sheet, record)
    # Cells that the workbook holds as numbers leave no doubt about the decimal mark.
    has_floats = any(isinstance(cell, float) and cell == cell for cell in sheets[name].to_numpy().flat)
    return Source(
        partial(pa.BufferReader, texts[name]), separators="\t", decimal="." if has_floats else options.decimal
    )


def format_suffix(path: Path) -> str:
    """Return the extension that tells the format, in lower case."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Check that a file exists, and put its name in front of whatever goes wrong while it is read."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Pass the files in it.")
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        yield
    except UnicodeError as error:
        raise InputValueError(
            f"Cannot read {path}: it is not text in the expected encoding. "
            "Save it as UTF-8, or pass encoding= (Excel on Windows writes 'cp1252' or 'utf-16')."
        ) from error
    except PermissionError:
        raise
    except (OSError, CalamineError) as error:
        raise InputValueError(
            f"Cannot read {path}: it is damaged, or not what its extension says ({error})."
        ) from error
    except ValueError as error:
        raise InputValueError(f"Cannot read {path}: {error}") from error


def usual_width(rows: Sequence[Row]) -> int:
    """Return the most common number of cells, and the larger one in a tie."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def uncommented(rows: Sequence[Row]) -> list[Row]:
    """Leave out comments."""
    return [row for row in rows if not row.cells[0].startswith(COMMENT_MARKS)]


def _check_text(cells: pa.ChunkedArray, separator: str) -> None:
    try:
        cells.validate(full=True)
    except pa.ArrowInvalid:
        raise UnicodeError from None
    if swallowed := cells.filter(pc.match_substring_regex(cells, rf"{separator}[\d.,]+\r?\n.+{separator}")):
        raise InputValueError(
            f"a quotation mark before {swallowed[0].as_py()[:30]!r} is not closed in its row. Remove it."
        )


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=separator)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:  # The wrong separator makes a wide row one field, which is too long for the parser.
        return []
    return [row for row in rows if any(row.cells)]


def _evenness(rows: list[Row], numeric: bool) -> tuple[int, int]:
    rows = uncommented(rows)
    width = usual_width(rows)
    even = [row for row in rows if len(row.cells) == width > 1]
    return sum(numeric and any(map(is_number, row.cells)) for row in even), len(even)


def _choose_table(texts: dict[str, bytes], sheet: str | None, record: Record) -> str:
    """Pick the table that is named, or has far more rows of numbers than the notes or sample lists beside it."""
    if sheet not in (None, *texts):
        raise InputValueError(f"there is no sheet {sheet!r}. Pass {assigned('sheet')} one of {listing(texts)}.")
    tables = [name for name in texts if sheet in (None, name)]
    if len(tables) > 1:
        lengths = {name: len(re.findall(rb"(?m)^.*\t-?\d", texts[name])) for name in tables}
        tables = [name for name in tables if lengths[name] >= max(lengths.values()) / 10 and texts[name].strip()]
    if len(tables) > 1:
        raise InputValueError(f"it holds several tables. Pass {assigned('sheet')} one of {listing(tables)}.")
    record.add("sheet", filter(None, tables))
    return (tables or list(texts))[0]
