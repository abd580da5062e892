"""Read a file that says which gene each ID belongs to: a table, a GTF or a GEO platform."""

import io
import re
from collections.abc import Iterable
from itertools import dropwhile, takewhile
from pathlib import Path

import pandas as pd

from cpm._errors import InputValueError
from cpm._inputs.disk import unpacked
from cpm.io._metadata import read_text_table
from cpm.io._options import Options
from cpm.io._source import format_suffix, naming_errors
from cpm.io._vocabulary import is_gene_label

_ATTRIBUTES = [
    re.compile(rf'(?:^|;) *(?:{name})[ =]"?([^";\r\n]+)') for name in ("transcript_id", "gene_id", "gene_name|gene")
]
_GEO_STARTS = (b"^", b"!", b"#ID =")
_GEO_GENES = re.compile(r"(?i).*symbol.*|ilmn_gene|orf|gene_assignment")


def read_gene_map(path: Path) -> pd.DataFrame:
    """Return the columns that may hold IDs or genes, as text."""
    with (
        naming_errors(path),
        io.TextIOWrapper(unpacked(path), "utf-8-sig", "replace") as lines,
        unpacked(path) as start,
    ):
        if format_suffix(path) in (".gtf", ".gff", ".gff3"):
            return _gtf(lines)
        if start.read(8).startswith(_GEO_STARTS):
            return _platform(lines)
    table = read_text_table(path, Options())[0]
    # Such tables often have no header, and a header does no harm as a row.
    return pd.DataFrame([table.columns, *table.to_numpy()], columns=table.columns)


def _gtf(lines: Iterable[str]) -> pd.DataFrame:
    rows = (line.split("\t") for line in lines)
    # Coding regions and codons only repeat what exons say.
    features = (row[8] for row in rows if len(row) > 8 and row[2] not in ("CDS", "UTR", "start_codon", "stop_codon"))
    found = dict.fromkeys(
        tuple(match[1] if (match := name.search(attributes)) else "" for name in _ATTRIBUTES) for attributes in features
    )
    pairs = [(own, gene, symbol) for transcript, gene, symbol in found if gene for own in (transcript, gene)]
    if not pairs:
        raise InputValueError("no feature has a gene_id. Pass the GTF with which the bulk was quantified.")
    return pd.DataFrame(dict.fromkeys(pairs).keys(), columns=["id", "gene_id", "gene_name"])


def _platform(lines: Iterable[str]) -> pd.DataFrame:
    body = dropwhile(lambda line: line.startswith(("^", "!", "#")) or not line.strip(), lines)
    rows = (line.rstrip("\n").split("\t") for line in takewhile(lambda line: not line.startswith(("!", "^")), body))
    header = next(rows, [""])
    wanted = [i for i, name in enumerate(header) if is_gene_label(name) or _GEO_GENES.fullmatch(name)]
    if header[0] != "ID" or len(wanted) < 2:
        raise InputValueError("it holds no platform table with gene names. Pass the platform's (GPL) annotation.")
    cells = [[row[i] if i < len(row) else "" for i in wanted] for row in rows]
    return pd.DataFrame(cells, columns=[header[i] for i in wanted])
