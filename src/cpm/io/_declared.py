"""Formats that declare their own layout: GCT, GEO's series matrix, featureCounts and HTSeq."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm.io._layout import Layout, find_layout
from cpm.io._source import Row, Source

_GEO_START, _GEO_END = "!series_matrix_table_begin", "!series_matrix_table_end"
_GCT_MISSING = "-666"
_FEATURECOUNTS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_ATTRIBUTE = re.compile(r"(?i)^(gene|transcript|exon)_|(level|version|number|_id)$")


def read_layout(source: Source, header_row: int | None) -> tuple[str, Layout]:
    """Return the separator and the layout: the declared one, or else the one that the first rows show."""
    separator, rows = source.head()
    if rows and rows[0].cells[0] in ("#1.2", "#1.3"):
        return _gct(source, rows)
    if any(row.cells[0].startswith(_GEO_START) for row in rows):
        return separator, _series_matrix(rows)
    layout = find_layout(rows, header_row)
    return separator, _featurecounts(layout) if layout.names[:6] == _FEATURECOUNTS else layout


def check_complete(layout: Layout, ids: pa.ChunkedArray, notes: Sequence[str]) -> None:
    """Refuse a table that does not end as its format must."""
    # HTSeq writes no header, sorts its genes, and ends with summary rows.
    if layout.doubt and not (ids[-1].as_py().startswith("__") and ids[:2].to_pylist() == sorted(ids[:2].to_pylist())):
        raise InputValueError(layout.doubt)
    n_rows = pc.sum(pc.not_equal(ids, "")).as_py()
    if layout.declared_genes not in (None, n_rows):
        cause = "is truncated" if n_rows < (layout.declared_genes or 0) else "was edited"
        raise InputValueError(
            f"it declares {layout.declared_genes:,} genes and has {n_rows:,}, so it {cause}. "
            "Get it again, or correct the size in its second line."
        )
    if layout.last_line and layout.last_line not in (*notes, ids[-1].as_py()):
        raise InputValueError(f"it does not end with {layout.last_line}, so it is truncated. Download it again.")


def _gct(source: Source, rows: list[Row]) -> tuple[str, Layout]:
    sizes = " ".join(rows[1].cells).split() if len(rows) > 2 else []
    if len(sizes) not in (2, 4) or not all(map(str.isdecimal, sizes)):
        raise InputValueError(
            "a GCT file needs its numbers of genes and samples in the second line, and then a header."
        )
    n_genes, n_samples, n_annotations, n_traits = map(int, [*sizes, "1", "0"][:4])
    separator, rows = source.head(n_traits)
    header, traits, data = rows[2], rows[3 : 3 + n_traits], rows[3 + n_traits :]
    if not data:
        raise InputValueError(f"it declares {n_genes:,} genes and has none, so it is truncated. Get it again.")
    layout = find_layout([header, *data], header.line)
    width = 1 + n_annotations + n_samples
    if not all(layout.names[width - 1 : width]) or len(layout.names) < width or any(layout.names[width:]):
        raise InputValueError(
            f"it declares {n_samples:,} samples and {n_annotations} annotation columns, but has "
            f"{len(layout.names) - 1:,} columns beside the gene names. Correct the size in its second line."
        )
    obs = pd.DataFrame({row.cells[0]: pd.Series(row.cells) for row in traits}, index=range(len(layout.names)))
    return separator, replace(
        layout,
        after_line=(header, *traits)[-1].line,
        annotations=set(range(1, 1 + n_annotations)),
        samples=set(range(1 + n_annotations, width)),
        obs=obs.mask(obs == _GCT_MISSING),
        declared_genes=n_genes,
    )


def _series_matrix(rows: list[Row]) -> Layout:
    start = next(position for position, row in enumerate(rows) if row.cells[0].startswith(_GEO_START))
    table = rows[start + 1 :]
    if len(table) < 2 or table[1].cells[0].startswith(_GEO_END):
        raise InputValueError(
            "this series matrix has no expression values, as is usual for RNA-seq. Read the supplementary files."
        )
    layout = find_layout(table, table[0].line)
    traits: dict[str, dict[int, str]] = {}
    for row in rows[:start]:
        key = row.cells[0].removeprefix("!Sample_")
        for position, cell in enumerate(row.cells[1:], 1):
            if key in ("title", "source_name_ch1"):
                traits.setdefault(key, {})[position] = cell
            elif key == "characteristics_ch1" and cell:  # One row may hold different traits for different samples.
                name, _, value = cell.partition(":") if ":" in cell else (key, "", cell)
                traits.setdefault(name.strip(), {})[position] = value.strip()
    columns = range(len(layout.names))
    return replace(layout, samples=set(columns[1:]), obs=pd.DataFrame(traits, index=columns), last_line=_GEO_END)


def _featurecounts(layout: Layout) -> Layout:
    """Extra attributes are listed in the command. They stand before the alignment files, as may renamed samples."""
    command = " ".join(cell for row in layout.skipped for cell in row.cells)
    listed = re.search(r'--extraAttributes"?[ =]"?([^"]+)', command)
    extra = re.split(r"[,; ]", listed[1]) if listed else []
    files = {position for position, name in enumerate(layout.names) if re.search(r"(?i)\.(bam|sam|cram)$", name)}
    before = set(range(6, min(files, default=6)))
    attributes = {
        i for i, name in enumerate(layout.names) if name in extra or (i in before and _ATTRIBUTE.search(name))
    }
    return replace(layout, annotations={*range(1, 6), *attributes}, samples=files, doubtful=before)
