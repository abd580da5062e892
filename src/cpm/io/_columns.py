"""Read the columns of a table and sort them into gene names, annotations and values."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._messages import assigned, listing
from cpm.io import _numbers
from cpm.io._declared import check_complete
from cpm.io._layout import NO_VALUES, Layout
from cpm.io._options import Decimal, Options
from cpm.io._record import Record
from cpm.io._source import Source
from cpm.io._vocabulary import annotation_columns, is_corner, is_gene_label

# A column with more numbers than this is a sample, perhaps spoiled by words such as "<LOD", not an annotation.
_DOUBTFUL_SHARE = 0.1


@dataclass
class Columns:
    """The columns of a table, by position."""

    gene_position: int
    genes: pa.ChunkedArray
    annotations: dict[int, pa.ChunkedArray]
    values: dict[int, pa.ChunkedArray]


def read_columns(source: Source, separator: str, layout: Layout, options: Options, record: Record) -> Columns:
    """Parse the table. Annotations stay text, and values become numbers."""
    names = layout.names
    if unknown := [name for name in options.annotations if name not in names]:
        raise InputValueError(
            f"{assigned('annotations')} names {listing(unknown)}, but the columns are {listing(names, 12)}."
        )
    descriptive = layout.annotations | annotation_columns(names)
    descriptive |= {position for position, name in enumerate(names) if name in options.annotations}
    gene_position = _gene_column(layout, descriptive)
    descriptive |= {position for position, name in enumerate(names) if is_gene_label(name)}
    if layout.has_header and is_corner(names[0]) and _counts_rows(layout, 0):
        descriptive.add(0)
    numeric = set(layout.numeric) - descriptive - {gene_position}

    first_cells = pa.array([row.cells[position] for row in layout.first_rows for position in numeric], pa.string())
    mark = source.decimal or _numbers.evident_mark(first_cells)
    # Until a decimal mark is evident, only whole numbers are safe to parse without a look at their text.
    # Whatever does not fit these types is read again, as text.
    number = pa.float64() if mark else pa.int32()
    types = [number if position in numeric else pa.string() for position in range(len(names))]
    try:
        cells, notes = source.body(separator, layout.after_line, types, mark or ".")
    except pa.ArrowInvalid:
        cells, notes = source.body(separator, layout.after_line, [pa.string()] * len(names))

    genes = pc.utf8_trim_whitespace(pc.replace_substring(cells[gene_position], "\0", ""))
    record.add("trimmed_names", genes.filter(pc.not_equal(genes, cells[gene_position])).to_pylist())
    record.add("skipped_lines", notes)
    n_rows = pc.sum(pc.not_equal(genes, "")).as_py()
    check_complete(layout, n_rows, [*notes, genes[-1].as_py()])

    columns, texts = Columns(gene_position, genes, {}, {}), {}
    for position, column in enumerate(cells):
        if position == gene_position:
            continue
        if position in descriptive:
            columns.annotations[position] = column
        elif column.type != pa.string():
            columns.values[position] = column
        elif (tidy := _numbers.tidy(column)).null_count == len(tidy):
            record.add("empty_columns", filter(None, [names[position]]))
        elif position in numeric or _numbers.share_of_numbers(tidy) > _DOUBTFUL_SHARE:
            texts[position] = tidy
        else:
            columns.annotations[position] = column
    if texts:
        mark = mark or _numbers.decimal_mark(texts.values())
        for position, column in texts.items():
            columns.values[position] = _to_floats(column, mark, names[position] or str(position + 1), genes, record)
    if mark == ",":
        record.add("number_format", ["a decimal comma"])
    if not columns.values:
        raise InputValueError(f"none of its columns ({listing(names)}) is a sample: {NO_VALUES}")
    columns.values = dict(sorted(columns.values.items()))
    return columns


def _gene_column(layout: Layout, descriptive: set[int]) -> int:
    """Take the first column that holds text or, like Entrez IDs, stands where gene names do."""
    used = [i for i in range(len(layout.names)) if any(row.cells[i] for row in layout.first_rows)]
    for position, name in enumerate(layout.names):
        if position in descriptive or position not in used:
            continue
        if position not in layout.numeric or is_gene_label(name):
            return position
        is_whole = all(row.cells[position].isdecimal() for row in layout.first_rows)
        has_text = len(layout.numeric) < len(used)
        if position == used[0] and is_corner(name) and is_whole and not (has_text and _counts_rows(layout, position)):
            return position
    raise InputValueError(
        f"none of its columns ({listing(layout.names)}) holds gene names. Put them first; "
        "if they are numbers, name their column 'gene_id'."
    )


def _counts_rows(layout: Layout, position: int) -> bool:
    """Tell whether a column looks like the row numbers that R and pandas write, which filtering leaves rising."""
    cells = [row.cells[position] for row in layout.first_rows]
    return all(map(str.isdecimal, cells)) and (
        not layout.names[position] or bool(np.all(np.diff([*map(int, cells)]) > 0))
    )


def _to_floats(
    cells: pa.ChunkedArray, mark: Decimal, name: str, genes: pa.ChunkedArray, record: Record
) -> pa.ChunkedArray:
    misfits = _numbers.misfits(cells, mark)
    if pc.any(misfits).as_py():
        raise InputValueError(
            f"column {name!r} has {listing(cells.filter(misfits).to_pylist(), 3)} for "
            f"{listing(genes.filter(misfits).to_pylist(), 3)}, where numbers with the decimal mark {mark!r} belong. "
            f"Correct the values or, if the column is not a sample, name it in {assigned('annotations')}."
        )
    if pc.any(pc.match_substring_regex(cells, rf"\d[^\d{mark}eE]\d")).as_py():
        record.add("number_format", ["grouped thousands"])
    return _numbers.to_floats(cells, mark)
