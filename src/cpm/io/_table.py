"""Read one file into samples x genes."""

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
from cpm._messages import listing
from cpm._types import Floats
from cpm.io import _vocabulary
from cpm.io._columns import Columns, read_columns
from cpm.io._declared import read_layout
from cpm.io._frames import storable_names, typed
from cpm.io._layout import Layout
from cpm.io._measures import choose_measure, library_strand
from cpm.io._numbers import share_of_numbers
from cpm.io._options import Options
from cpm.io._record import Record
from cpm.io._source import open_source
from cpm.io._vocabulary import plain

_ROW_SUMMARIES = {"total": "sum", "sum": "sum", "mean": "mean", "average": "mean", "median": "median"}


@dataclass
class Table:
    """The samples of one file. A sample that the file does not name has the name ''."""

    path: Path
    values: Floats
    obs: pd.DataFrame
    var: pd.DataFrame
    measure: str | None = None


def read_table(path: Path, options: Options, record: Record) -> Table:
    """Read a text file or a workbook."""
    source = open_source(path, options, record)
    separator, layout = read_layout(source, options.header_row)
    record.add("skipped_lines", (" ".join(filter(None, row.cells))[:80] for row in layout.skipped))
    columns = read_columns(source, separator, layout, options, record)
    _keep_genes(columns, record)
    _set_aside_summaries(columns, layout.names)

    names = {position: layout.names[position] for position in columns.values}
    measure, samples = choose_measure(names, options.measure)
    record.add("measure", filter(None, [measure]))
    if options.measure is None and (strand := library_strand({names[i]: columns.values[i] for i in names})):
        record.add(strand, [path])
    _check_genes(columns, layout, record)
    if len(samples) > 1 and not layout.has_header:
        samples = {position: f"column_{position + 1}" for position in samples}
    if len(samples) > 1 and (unnamed := [position + 1 for position, name in samples.items() if not name]):
        raise InputValueError(f"columns {listing(unnamed)} have values but no name. Name them in the header.")

    obs = pd.DataFrame(index=list(samples)) if layout.obs is None else layout.obs.loc[list(samples)].apply(typed)
    obs = obs.set_axis(list(samples.values())).set_axis(storable_names(obs.columns, record), axis="columns")
    values = _stack([columns.values[position] for position in samples])
    var = _var(columns, layout.names, record)
    return Table(path, values.T, var, obs) if options.transpose else Table(path, values, obs, var, measure)


def _keep_genes(columns: Columns, record: Record) -> None:
    """Drop the rows that are not genes."""
    genes, values = columns.genes, columns.values.values()
    is_summary = pc.match_substring_regex(genes, _vocabulary.SUMMARY_ROW).to_numpy()
    is_unnamed = pc.equal(genes, "").to_numpy()
    is_empty = np.zeros(len(genes), dtype=bool)
    if all(column.null_count for column in values):
        is_empty = reduce(pc.and_, (column.is_null() for column in values)).to_numpy()
    record.add("summary_rows", genes.filter(is_summary).to_pylist())
    record.add("empty_rows", genes.filter(is_empty & ~is_unnamed & ~is_summary).to_pylist())
    record.add("unnamed_rows", np.flatnonzero(is_unnamed & ~is_empty) + 1)
    keep = ~(is_summary | is_unnamed | is_empty)
    if not keep.any():
        raise InputValueError("it has only summary rows and no genes. Export or download it again.")
    if not keep.all():
        mask = pa.array(keep)
        columns.genes = genes.filter(mask)
        for group in (columns.annotations, columns.values):
            group.update({position: column.filter(mask) for position, column in group.items()})


def _set_aside_summaries(columns: Columns, names: list[str]) -> None:
    """Move a column such as Total to the annotations if it is the total of the others, and not, say, total blood."""
    suspects = [position for position in columns.values if plain(names[position]) in _ROW_SUMMARIES]
    if not suspects or len(columns.values) < len(suspects) + 2:
        return
    samples = _stack([column for position, column in columns.values.items() if position not in suspects])
    for position in suspects:
        expected = pd.DataFrame(samples).agg(_ROW_SUMMARIES[plain(names[position])])
        if np.allclose(columns.values[position].to_numpy(), expected, rtol=0.01, atol=0.5, equal_nan=True):
            columns.annotations[position] = columns.values.pop(position).cast(pa.string()).fill_null("")


def _check_genes(columns: Columns, layout: Layout, record: Record) -> None:
    genes = columns.genes
    is_transcript = pc.match_substring_regex(genes[:1000], _vocabulary.TRANSCRIPT)
    if pc.mean(is_transcript).as_py() > 0.5 or plain(layout.names[columns.gene_position]) == "transcriptid":
        raise InputValueError(
            f"its rows are transcripts (such as {genes[0].as_py()[:30]!r}), not genes. Sum them to genes with "
            "pytximport, or read the gene-level file (quant.genes.sf, *.genes.results)."
        )
    has_sample_column = any(plain(name) in ("sample", "sampleid", "samplename") for name in layout.names)
    if has_sample_column and columns.annotations and 2 * len(genes.unique()) <= len(genes):
        raise InputValueError(
            "it has a row for each gene and sample. Pivot it to genes in rows and samples in columns."
        )
    record.add("date_genes", genes.filter(pc.match_substring_regex(genes, DATE)).to_pylist())
    # Saved as values, the dates become five-digit day numbers, which stand out unless the genes are Entrez IDs.
    numbers = genes.filter(pc.utf8_is_digit(genes))
    if 100 * len(numbers) < len(genes):
        record.add("date_genes", numbers.filter(pc.match_substring_regex(numbers, r"^[34]\d{4}$")).to_pylist())


def _var(columns: Columns, names: list[str], record: Record) -> pd.DataFrame:
    stored = storable_names([names[position] for position in columns.annotations], record)
    record.add("annotation_columns", stored)
    var = {}
    for name, cells in zip(stored, columns.annotations.values(), strict=True):
        cells = pc.utf8_trim_whitespace(pc.replace_substring(cells, "\0", ""))
        # Identifiers stay text, so that they match the reference's.
        is_quantity = not _vocabulary.is_gene_label(name) and share_of_numbers(cells) == 1
        var[name] = typed(cells.to_pandas()) if is_quantity else cells.to_pandas()
    for pattern in _vocabulary.DOUBLE_IDS:
        if pc.all(pc.match_substring_regex(columns.genes[:100], pattern)).as_py():
            parts = pc.extract_regex(columns.genes, pattern)
            var |= {part.name: pc.struct_field(parts, part.name).fill_null("").to_pandas() for part in parts.type}
    return pd.DataFrame(var, index=range(len(columns.genes))).set_axis(pd.Index(columns.genes.to_pandas()))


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
