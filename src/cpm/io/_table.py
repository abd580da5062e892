"""Read one file into samples x genes."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._inputs.genes import DATE
from cpm._messages import assigned, listing
from cpm._types import Floats
from cpm.io import _long, _numbers
from cpm.io._columns import Columns, read_columns, trimmed
from cpm.io._declared import read_layout
from cpm.io._frames import storable_names, typed
from cpm.io._layout import Layout
from cpm.io._measures import choose_measure, library_strand
from cpm.io._options import Options
from cpm.io._record import Record
from cpm.io._source import open_source
from cpm.io._vocabulary import DOUBLE_IDS, SAMPLE_SUMMARIES, STRANDS, SUMMARY_ROW, is_gene_label, plain


@dataclass
class Table:
    """The samples of one file. A sample that the file does not name has the name ''."""

    path: Path
    values: Floats
    obs: pd.DataFrame
    var: pd.DataFrame
    measure: str | None = None


def read_table(path: Path, options: Options, record: Record) -> Table:
    """Read a text file, a workbook or an R object."""
    source = open_source(path, options, record)
    separator, layout = read_layout(source, source.header_row or options.header_row)
    record.add("skipped_lines", (" ".join(filter(None, row.cells))[:80] for row in layout.skipped))
    columns = read_columns(source, separator, layout, options, record)
    if keys := _long.find_keys(columns, options.transpose):
        values, measure, (of_samples, of_genes) = _long.pivot(columns, *keys, options, record)
        table = Table(path, values, _obs(of_samples, columns, record), _var(of_genes, columns, record), measure)
        _drop_summary_genes(table, record)
    elif options.transpose:
        _drop_rows(columns, record, are_genes=False, may_be_empty=False)
        if not layout.has_header or options.measure:
            raise InputValueError(f"with samples in rows, it needs a header of genes, and no {assigned('measure')}.")
        values = _stack(columns.floats(list(columns.numbers), record)).T
        obs = _obs({columns.id_position: columns.ids, **columns.annotations}, columns, record)
        record.add("date_genes", (name for name in columns.names if re.match(DATE, name)))
        table = Table(path, values, obs, _described(layout, _column_names(columns, list(columns.numbers)), record))
        _drop_summary_genes(table, record)
    else:
        table = _genes_in_rows(path, columns, layout, options, record)
    record.add("measure", filter(None, [table.measure]))
    if not columns.samples:
        _set_aside_summaries(table, record)
    return table


def _genes_in_rows(path: Path, columns: Columns, layout: Layout, options: Options, record: Record) -> Table:
    names = {position: columns.names[position] for position in columns.numbers}
    measure, samples = choose_measure(names, options.measure, columns.samples)
    _drop_rows(columns, record, are_genes=True, may_be_empty=layout.has_header and len(samples) > 1)
    values = _stack(columns.floats(list(samples), record))
    columns.check_samples(list(samples))
    strands = {name: position for position, name in names.items() if name in STRANDS[1:] and options.measure is None}
    if strand := library_strand(dict(zip(strands, columns.floats([*strands.values()], record), strict=True))):
        record.add(strand, [path])
    if len(samples) > 1 and not layout.has_header:
        samples = {position: f"column_{position + 1}" for position in samples}
    elif len(samples) > 1:
        _column_names(columns, list(samples))
    var = _var({columns.id_position: columns.ids, **columns.annotations}, columns, record)
    return Table(path, values, _described(layout, samples, record), var, measure)


def _column_names(columns: Columns, positions: list[int]) -> dict[int, str]:
    if unnamed := [position + 1 for position in positions if not columns.names[position]]:
        raise InputValueError(f"columns {listing(unnamed)} have values but no name. Name them in the header.")
    return {position: columns.names[position] for position in positions}


def _drop_rows(columns: Columns, record: Record, *, are_genes: bool, may_be_empty: bool) -> None:
    """Drop blank rows, and those that are not genes. Where one value is all that a row lacks, it is missing."""
    ids, numbers = columns.ids, columns.numbers.values()
    is_summary = pc.match_substring_regex(ids, SUMMARY_ROW).to_numpy() & are_genes
    is_unnamed = pc.equal(ids, "").to_numpy()
    is_empty = np.zeros(len(ids), dtype=bool)
    if all(column.null_count for column in numbers):
        is_empty = reduce(pc.and_, (column.is_null() for column in numbers)).to_numpy() & (is_unnamed | may_be_empty)
    if len(unnamed := np.flatnonzero(is_unnamed & ~is_empty) + 1) and not are_genes:
        raise InputValueError(f"rows {listing(unnamed)} of the table have values but no sample name. Name them.")
    record.add("summary_rows", ids.filter(is_summary).to_pylist())
    record.add("empty_rows", ids.filter(is_empty & ~is_unnamed & ~is_summary).to_pylist())
    record.add("unnamed_rows", unnamed)
    keep = ~(is_summary | is_unnamed | is_empty)
    if not keep.any():
        raise InputValueError("it has only summary rows and no genes. Export or download it again.")
    if not keep.all():
        mask = pa.array(keep)
        columns.ids = ids.filter(mask)
        for group in (columns.annotations, columns.numbers):
            group.update({position: column.filter(mask) for position, column in group.items()})


def _drop_summary_genes(table: Table, record: Record) -> None:
    is_summary = pc.match_substring_regex(pa.array(table.var.index), SUMMARY_ROW).to_pandas().to_numpy()
    if is_summary.any():
        record.add("summary_rows", table.var.index[is_summary])
        table.values, table.var = table.values[:, ~is_summary], table.var[~is_summary].copy()


def _set_aside_summaries(table: Table, record: Record) -> None:
    """Move a sample such as Total to the annotations if it is the total of the others, and not, say, total blood."""
    suspects = {row: name for row, name in enumerate(table.obs.index) if plain(name) in SAMPLE_SUMMARIES}
    if not suspects or len(table.obs) < len(suspects) + 2:
        return
    others, keep = pd.DataFrame(np.delete(table.values, list(suspects), axis=0)), np.ones(len(table.obs), bool)
    for row, name in suspects.items():
        own, expected = table.values[row], others.agg(SAMPLE_SUMMARIES[plain(name)])
        if np.allclose(own, expected, rtol=0.01, atol=0.05 if (own % 1).any() else 0.5, equal_nan=True):
            record.add("annotation_columns", [stored := storable_names([name], record)[0]])
            table.var[stored], keep[row] = own.copy(), False
    table.values, table.obs = table.values[keep], table.obs[keep].copy()


def _described(layout: Layout, names: dict[int, str], record: Record) -> pd.DataFrame:
    """Return what a declared format says of some columns."""
    frame = (
        pd.DataFrame(index=list(names)) if layout.obs is None else layout.obs.loc[list(names)].apply(typed, mark=".")
    )
    return frame.set_axis(list(names.values())).set_axis(storable_names(frame.columns, record), axis="columns")


def _obs(cells: dict[int, pa.ChunkedArray], columns: Columns, record: Record) -> pd.DataFrame:
    """Make a table of samples, whose names are in the first of `cells`."""
    (_, samples), *others = cells.items()
    stored = storable_names([columns.names[position] for position, _ in others], record)
    traits = {
        name: typed(own.to_pandas().rename(name), columns.mark) for name, (_, own) in zip(stored, others, strict=True)
    }
    return pd.DataFrame(traits, index=range(len(samples))).set_axis(samples.to_pylist())


def _var(cells: dict[int, pa.ChunkedArray], columns: Columns, record: Record) -> pd.DataFrame:
    """Make a table of genes, whose names are in the first of `cells`."""
    (key, genes), *others = cells.items()
    stored = storable_names([columns.names[position] for position, _ in others], record)
    record.add("annotation_columns", stored)
    var = {}
    for name, (_, own) in zip(stored, others, strict=True):
        own = trimmed(own)
        # Identifiers stay text, so that they match the reference's.
        is_quantity = not is_gene_label(name) and _numbers.share(own, _numbers.NUMBER) == 1
        var[name] = typed(own.to_pandas(), columns.mark or ".") if is_quantity else own.to_pandas()
    for pattern in DOUBLE_IDS:
        if pc.all(pc.match_substring_regex(genes[:100], pattern)).as_py():
            parts = pc.extract_regex(genes, pattern)
            var |= {part.name: pc.struct_field(parts, part.name).fill_null("").to_pandas() for part in parts.type}
    record.add("date_genes", genes.filter(pc.match_substring_regex(genes, DATE)).to_pylist())
    # Saved as values, the dates become five-digit day numbers, which stand out unless the genes are Entrez IDs.
    numbers = genes.filter(pc.utf8_is_digit(genes))
    if 100 * len(numbers) < len(genes):
        record.add("date_genes", numbers.filter(pc.match_substring_regex(numbers, r"^[34]\d{4}$")).to_pylist())
    # Only their heading tells whether numbers are genes or probes.
    heading = columns.names[key] if 2 * len(numbers) > len(genes) else ""
    label = storable_names([*var, heading], Record())[-1] if heading else None
    return pd.DataFrame(var, index=range(len(genes))).set_axis(pd.Index(genes.to_pandas()).rename(label))


def _stack(columns: list[pa.ChunkedArray]) -> Floats:
    """Copy each column into a row, on as many threads as Arrow parsed with."""
    # Arrow's pool still holds the pages that parsing used, and fresh ones would cost as much as the copy.
    values = np.frombuffer(pa.allocate_buffer(8 * len(columns) * len(columns[0]))).reshape(len(columns), -1)

    def copy(rows: range) -> None:
        for row in rows:
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in columns[row].chunks], out=values[row])

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(copy, (range(len(columns))[start : start + 64] for start in range(0, len(columns), 64))))
    return values
