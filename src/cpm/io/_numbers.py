"""Numbers as people write them: decimal commas, grouped thousands and words for a missing value."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._messages import assigned
from cpm.io._options import Decimal

MISSING = frozenset(
    spelling
    for word in ("", "NA", "N/A", "#N/A", "NaN", "null", "<NA>")
    for spelling in (word, word.lower(), word.upper())
)
_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '\u2019\u00a0\u202f"
_PATTERNS = {
    mark: rf"^[+-]?(((\d+|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    r"|(?i:inf|infinity))$"
    for mark, other in _OTHER_MARK.items()
}
NUMBER = "|".join(_PATTERNS.values())
_NUMBER = re.compile(NUMBER)
# What stands in for a value, as in "<LOD" or "#DIV/0!".
PLACEHOLDER = r"(?i)^([<>#].*|[-.?]+|n\.?d\.?|none)$"
# How a spreadsheet shows a number in a cell that is formatted as a date.
DATE = (
    r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}( .*)?|\d{1,2}:\d\d(:.*)?"
    r"|\d{1,2}[-. ]+[A-Za-z]{3}(-\d{2,4})?|[A-Z][a-z]{2}-\d\d)$"
)


def is_number(cell: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    return cell.isdecimal() or _NUMBER.match(cell) is not None


def tidy(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trim cells, spell digits and signs in ASCII, and make missing values null."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def share(cells: pa.ChunkedArray, pattern: str) -> float:
    """Return the share that matches, among the tidy cells that are not missing."""
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def advice(cells: pa.ChunkedArray) -> str:
    """Say how to repair cells that should be numbers."""
    if share(cells, DATE):
        return "A spreadsheet shows these numbers as dates. Format the cells as numbers, or use the original file."
    return "Correct the values."


def evident_mark(cells: pa.Array | pa.ChunkedArray) -> Decimal | None:
    """Return the decimal mark that explains more of the cells than the other does, if there is one."""
    points, commas = (pc.sum(pc.match_substring_regex(cells, _PATTERNS[mark])).as_py() for mark in ".,")
    return None if points == commas else "." if points > commas else ","


def decimal_mark(columns: Iterable[pa.ChunkedArray]) -> Decimal:
    """Find the decimal mark of tidy columns, or refuse if 1.234 could as well be a count above a thousand."""
    example, has_whole_numbers = None, False
    for cells in columns:
        if mark := evident_mark(cells):
            return mark
        marked = cells.filter(pc.match_substring_regex(cells, r"^[+-]?\d+[.,]\d{3}$"))
        example = example or (marked[0].as_py() if len(marked) else None)
        has_whole_numbers |= bool(pc.any(pc.match_substring_regex(cells, r"^[+-]?[1-9]\d*$")).as_py())
    if example is None:
        return "."
    mark = "." if "." in example else ","
    if has_whole_numbers:
        raise doubtful_mark(repr(example), mark)
    return mark  # Counts would include some below a thousand, so these are fixed to three decimals.


def doubtful_mark(example: str, mark: Decimal) -> InputValueError:
    """Build the error for a number such as 1,250."""
    return InputValueError(
        f"{example} could be a decimal or a whole number with its thousands marked. "
        f"Pass {assigned('decimal', mark)} for the first, or {assigned('decimal', _OTHER_MARK[mark])} for the second."
    )


def misfits(cells: pa.ChunkedArray, mark: Decimal) -> pa.ChunkedArray:
    """Mark the tidy cells that are neither numbers nor missing."""
    return pc.invert(pc.match_substring_regex(cells, _PATTERNS[mark])).fill_null(False)


def to_floats(cells: pa.ChunkedArray, mark: Decimal) -> pa.ChunkedArray:
    """Convert tidy cells among which there are no misfits."""
    digits = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_SPACERS}]", "")
    return pc.replace_substring(digits, mark, ".").cast(pa.float64())
