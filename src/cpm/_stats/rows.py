"""Move the rows of a block into a larger table, where NumPy's indexing is several times slower."""

from cpm._stats.kernel import kernel
from cpm._types import Floats, Ints

_STRIP = 128


@kernel
def add_rows(table: Floats, rows: Ints, block: Floats) -> None:
    """Add each row of `block` to a row of `table`. Rows may repeat."""
    for index in range(len(rows)):
        source, target = block[index], table[rows[index]]
        for column in range(len(source)):
            target[column] += source[column]


@kernel
def set_columns(table: Floats, columns: Ints, block: Floats) -> None:
    """Write each row of `block` as a column of `table`, in strips that fit the cache. The columns should be close."""
    for start in range(0, len(columns), _STRIP):
        places, strip = columns[start : start + _STRIP], block[start : start + _STRIP]
        for row in range(len(table)):
            target = table[row]
            for index in range(len(places)):
                target[places[index]] = strip[index, row]
