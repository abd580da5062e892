"""Find the header of a table from its first rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from cpm._errors import InputValueError
from cpm._messages import assigned, listing
from cpm.io._numbers import DATE, MISSING, PLACEHOLDER, advice, is_number
from cpm.io._source import Row, uncommented, usual_width
from cpm.io._vocabulary import STRANDS, is_corner, is_gene_label

_NO_VALUES = "it has no rows of numbers. It needs gene names in the first column and a column for each sample."
_ENSEMBL = re.compile(r"ENS[A-Z]*[GT]\d")


@dataclass
class Layout:
    """Where a table starts, and what is known about its columns before they are read."""

    names: list[str]  # Empty where a column has no name.
    after_line: int
    first_rows: list[Row]
    numeric: list[int]
    has_header: bool = True
    skipped: list[Row] = field(default_factory=list)
    annotations: set[int] = field(default_factory=set)
    samples: set[int] = field(default_factory=set)
    doubtful: set[int] = field(default_factory=set)
    obs: pd.DataFrame | None = None  # One row for each column.
    declared_genes: int | None = None
    last_line: str | None = None
    doubt: str | None = None  # The error to raise, unless the last row shows that HTSeq wrote the file.


def find_layout(rows: Sequence[Row], header_row: int | None) -> Layout:
    """Tell titles, the header and data apart."""
    data = [row for row in uncommented(rows) if row.line > (header_row or 0) and any(map(is_number, row.cells))]
    width = usual_width(data)
    if width < 2:
        if dates := [cell for row in uncommented(rows) for cell in row.cells[1:] if re.match(DATE, cell)]:
            raise InputValueError(f"it has {listing(dates, 3)} in place of numbers. {advice(pa.array(dates))}")
        raise InputValueError(
            f"it has no rows of numbers below {assigned('header_row', header_row)}." if header_row else _NO_VALUES
        )
    data = [row for row in data if len(row.cells) == width]
    columns = list(zip(*(row.cells for row in data), strict=True))
    used = [position for position, cells in enumerate(columns) if any(cells)]
    numeric = [position for position in used if _mostly_numbers(columns[position])]
    values = [position for position in numeric if position != used[0]] or numeric
    rows = [Row(row.line, _fit(row.cells, width, ends_empty=used[-1] < width - 1)) for row in rows]
    full = [
        row for row in rows if len(row.cells) == width and 2 * sum(bool(row.cells[i]) for i in values) > len(values)
    ]

    headers = [] if header_row == 0 else _header_rows(full, used[0], values)
    if header_row:
        header = next((row for row in rows if row.line == header_row and len(row.cells) == width), None)
        if header is None:
            raise InputValueError(
                f"row {header_row} does not name the table's {width} columns. Check {assigned('header_row')}."
            )
    else:
        header = _naming_row(headers, values) if headers else None

    doubt = None
    if header:
        names, after_line = header.cells, max(row.line for row in (header, *headers))
    else:
        first = (uncommented(full) or data)[0]
        # A gene whose value is missing is no title.
        above = (
            row for row in uncommented(rows) if len(row.cells) == width and re.fullmatch(r"\S*[^\s:]", row.cells[0])
        )
        first = min([first, *above])
        is_star = width == 4 and any(row.cells[0] == "N_unmapped" for row in data)
        if header_row is None and len(values) > 1 and not is_star:
            doubt = (
                f"row {first.line} ({listing(first.cells, 4)}) could be sample names or the first gene. "
                f"Pass {assigned('header_row', first.line)} for the first, or {assigned('header_row', 0)} if there is "
                "no header."
            )
        names, after_line = ["", *STRANDS] if is_star else [""] * width, first.line - 1
    first_rows = [row for row in data if row.line > after_line]
    if not first_rows:
        raise InputValueError(_NO_VALUES)
    skipped = [row for row in rows if row.line <= after_line and row is not header]
    return Layout(names, after_line, first_rows, numeric, has_header=any(names), skipped=skipped, doubt=doubt)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(map(is_number, present)) >= len(present) > 0


def _fit(cells: list[str], width: int, *, ends_empty: bool) -> list[str]:
    """Line a possible header up with the data, which may differ from it by row names or a trailing separator."""
    if len(cells) == width - 1 and (width > 2 or not re.search(r"\s|^[#!`]|^sep=", cells[0])):
        return [*cells, ""] if ends_empty else ["", *cells]
    return cells if any(cells[width:]) else cells[:width]


def _header_rows(rows: list[Row], first_column: int, values: list[int]) -> list[Row]:
    """Return the rows above the first gene that have something to say about most samples."""
    headers: list[Row] = []
    plain_rows = uncommented(rows)
    for row in plain_rows:
        corner, cells = row.cells[first_column], [row.cells[position] for position in values]
        if corner.endswith(":"):  # "Exported on:" above a table of two columns.
            continue
        n_numbers = sum(map(is_number, cells))
        # Under a header, "<LOD" is a gene's spoiled value.
        words = [cell for cell in cells if not (headers and corner and re.match(f"{PLACEHOLDER}|{DATE}", cell))]
        n_words = sum(cell not in MISSING and not is_number(cell) for cell in words)
        # Samples are often numbered, and then only the corner or a leading zero gives the header away.
        is_named = n_words > 0 or is_corner(corner) or any(re.fullmatch(r"0\d+", cell) for cell in cells)
        # Under the genes' heading, only a row of words can hold units or groups, and not if it starts like CD3E.
        is_headed = bool(headers and corner) and any(map(is_gene_label, headers[-1].cells))
        is_gene = _ENSEMBL.match(corner) or (is_headed and (n_numbers or re.fullmatch(r"[A-Z]\S*\d\S*", corner)))
        if not is_gene_label(corner) and (is_gene or not (n_words > n_numbers or (is_named and not headers))):
            # A header may be marked as a comment, as in "#gene".
            return headers or [above for above in rows if above.line == row.line - 1 and above not in plain_rows]
        headers.append(row)
    return headers


def _naming_row(headers: list[Row], values: list[int]) -> Row:
    """Pick the sample names from among rows of groups and units, which repeat themselves or have gaps."""
    distinct = [row for row in headers if len({row.cells[position] for position in values} - {""}) == len(values)]
    labelled = [row for row in distinct if any(map(is_gene_label, row.cells))]
    candidates = labelled or distinct or headers
    if len(candidates) > 1:
        raise InputValueError(
            f"rows {candidates[0].line} ({listing(candidates[0].cells, 3)}) and {candidates[1].line} "
            f"({listing(candidates[1].cells, 3)}) both look like a header. "
            f"Pass {assigned('header_row')} the one with the samples."
        )
    return candidates[0]
