"""Recognise a table with a row for each gene and sample, whatever its columns are called, and pivot it."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._limits import check_size
from cpm._messages import assigned, listing
from cpm._types import Floats, Ints
from cpm.io._columns import Columns, trimmed
from cpm.io._measures import choose_measure
from cpm.io._options import Options
from cpm.io._record import Record
from cpm.io._vocabulary import is_gene_label

_GENE = re.compile(r"(?i)gene|symbol|ens|entrez|probe|feature|transcript")
_SAMPLE = re.compile(r"(?i)sample|patient|donor|subject|library|run|case")
# Rows for each name. Duplicate genes in a wide table stay far below this.
_REPEATED = 1.5
_MAX_NUMBER_COLUMNS = 20


def find_keys(columns: Columns, transpose: bool) -> tuple[int, int] | None:
    """Return the columns of genes and of samples, if the rows are the combinations of two columns."""
    n_rows, names = len(columns.ids), columns.names
    if len(columns.annotations) + len(columns.numbers) < 2 or len(columns.numbers) > _MAX_NUMBER_COLUMNS:
        return None
    if columns.samples or n_rows < _REPEATED * len(columns.ids.unique()):
        return None
    cells = _cells(columns)
    codes = {position: _codes(own) for position, own in cells.items()}
    sizes = {position: own.max() + 1 for position, own in codes.items()}

    def gene_likeness(position: int) -> tuple[bool, bool, int]:
        name = names[position]
        return is_gene_label(name) and bool(_GENE.search(name)), not _SAMPLE.search(name), sizes[position]

    texts = [position for position in codes if position not in columns.numbers]
    repeated = [position for position in codes if n_rows >= _REPEATED * sizes[position]]
    if sizes[columns.id_position] > 1 and any(sizes[i] == n_rows and _GENE.search(names[i]) for i in texts):
        return None  # Each row is a transcript or a probe of its gene.
    gene = max((i for i in texts if i in repeated or sizes[columns.id_position] == 1), key=gene_likeness)
    is_named = pc.not_equal(cells[gene], "").to_numpy()  # Blank rows and totals name no gene.
    codes = {position: own[is_named] for position, own in codes.items()}
    n_rows, sizes = is_named.sum(), {position: len(pd.unique(own)) for position, own in codes.items()}
    pairs = {i: len(pd.unique(codes[gene] * len(is_named) + codes[i])) for i in repeated if i != gene}
    # Samples cross the genes. Zeros may be left out, but numbers must cross most genes to be no measure.
    crossing = [
        position
        for position, n_pairs in pairs.items()
        if n_pairs >= max(_REPEATED, sizes[position] * (0.2 if position in texts else 0.5)) * sizes[gene]
        or (position == columns.id_position and sizes[position] == 1 and n_pairs * _REPEATED > n_rows)
    ]
    if sample := [position for position in crossing if pairs[position] > 0.75 * n_rows][:1]:
        gene, other = sorted([gene, *sample], key=gene_likeness, reverse=True)
        return (other, gene) if transpose and not gene_likeness(gene)[0] else (gene, other)
    if crossing and all(position in repeated for position in texts if names[position]):
        raise InputValueError(
            f"its genes repeat for each {listing(names[position] for position in crossing)}, but no one column tells "
            "the samples apart. Add a column with a name for each sample."
        )
    return None


def pivot(
    columns: Columns, gene: int, sample: int, options: Options, record: Record
) -> tuple[Floats, str | None, list[dict[int, pa.ChunkedArray]]]:
    """Return samples x genes, the measure, and the columns that describe the samples and the genes, key first."""
    cells, names = _cells(columns), columns.names
    is_named = pc.not_equal(cells[gene].cast(pa.string()), "")
    record.add("unnamed_rows", np.flatnonzero(~is_named.fill_null(False).to_numpy()) + 1)
    cells = {position: own.filter(is_named) for position, own in cells.items()}
    columns.ids, columns.numbers = cells[gene], {position: cells[position] for position in columns.numbers}
    if pc.any(pc.equal(cells[sample].cast(pa.string()).fill_null(""), "")).as_py():
        raise InputValueError(f"some rows have a gene, but no {names[sample]!r}. Fill in their sample.")
    rows, genes = _codes(cells[sample]), _codes(cells[gene])
    # A gene that a sample lists twice stays apart, as in a wide table.
    copies = pd.Series(rows).groupby(genes * (rows.max() + 1) + rows).cumcount().to_numpy()
    genes = pd.factorize(genes * (copies.max() + 1) + copies)[0]
    sides = []
    for key, codes in ((sample, rows), (gene, genes)):
        first = np.unique(codes, return_index=True)[1]
        described = [
            i for i in cells if i not in (sample, gene) and ((own := _codes(cells[i]))[first][codes] == own).all()
        ]
        # With one sample or one value, the measure too is the same for each gene.
        described = [i for i in described if i not in columns.numbers or (rows.any() and len(columns.numbers) > 1)]
        sides.append({i: cells[i].take(first).cast(pa.string()).fill_null("") for i in (key, *described)})
    offered = {i: names[i] for i in columns.numbers if not any(i in side for side in sides)}
    named = {position: name for position, name in offered.items() if name == options.measure}
    measure, chosen = (options.measure, named) if named else choose_measure(offered, options.measure, set())
    if len(chosen) != 1:
        raise InputValueError(
            f"it has a row for each {names[gene]!r} and {names[sample]!r}, so one column must hold the values. "
            f"Pass {assigned('measure')} one of {listing(offered.values())}."
        )
    shape = rows.max() + 1, genes.max() + 1
    check_size(8 * shape[0] * shape[1], "Pivoting this table", "Split it by sample.")
    values = np.full(shape, np.nan)
    values[rows, genes] = columns.floats(list(chosen), record)[0].to_numpy()
    record.add("pivoted", (names[position] or position + 1 for position in (gene, sample)))
    return values, measure, sides


def _cells(columns: Columns) -> dict[int, pa.ChunkedArray]:
    """Return all columns, text first."""
    texts = {position: trimmed(cells) for position, cells in columns.annotations.items()}
    return {columns.id_position: columns.ids, **texts, **columns.numbers}


def _codes(cells: pa.ChunkedArray) -> Ints:
    return pc.index_in(cells, cells.unique()).to_numpy().astype(np.int64)
