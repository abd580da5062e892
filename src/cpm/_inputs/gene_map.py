"""Translate the IDs of a bulk, such as probes, transcripts or another species' genes, into genes."""

import re
from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeAlias

import pandas as pd

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.gene_names import partners, text, tidied
from cpm._messages import listing, spelled

GeneMap: TypeAlias = Mapping[Any, Any] | pd.Series | pd.DataFrame | str | PathLike[str]

# A transcript is the same in any version, and with the rest of GENCODE's FASTA header behind it.
_TRANSCRIPT = re.compile(r"(?:transcript:)?(ENS[A-Z]*T\d+|[NX][MR]_\d+)(?:[._|].*)?")
_NO_GENE = ["", "---", "-", "NA", "N/A", "nan", "null"]


def as_table(gene_map: Any) -> pd.DataFrame:
    """Return a map as columns of names, any of which may hold the IDs."""
    if isinstance(gene_map, pd.DataFrame):
        table = gene_map if isinstance(gene_map.index, pd.RangeIndex) else gene_map.reset_index(allow_duplicates=True)
        return table.rename(columns=str)
    if isinstance(gene_map, Mapping | pd.Series):
        genes = pd.Series(gene_map, dtype=object).explode()
        return pd.DataFrame({"id": genes.index.to_flat_index(), "gene_id": genes.to_numpy()})
    raise InputTypeError(
        f"{spelled('gene_map')} must be a dict, a Series, a DataFrame or the path of a file, "
        f"not {type(gene_map).__name__}."
    )


def find_ids(table: pd.DataFrame, names: list[list[str]]) -> tuple[int, int, int]:
    """Return which list of `names` shares the most IDs with which column of the map, and how many."""
    columns = [set(_keys(text(values))) - {""} for _, values in table.items()]
    shared = [
        (own, position, len(ids & known))
        for own, ids in enumerate(set(_keys(ids)) for ids in names)
        for position, known in enumerate(columns)
    ]
    return max(shared, key=lambda found: found[2], default=(0, 0, 0))


def translations(table: pd.DataFrame, position: int, ids: list[str]) -> list[tuple[str, list[str]]]:
    """Translate `ids`, which are in one column of the map, by each other column. An ID of several genes gets ""."""
    if table.shape[1] < 2:
        raise InputValueError(f"{spelled('gene_map')} has only {listing(table.columns)}. Give it IDs and their genes.")
    known = _keys(text(table.iloc[:, position]))
    wanted = partners(known, _keys(ids))
    found = []
    for other, (label, values) in enumerate(table.items()):
        if other != position:
            genes = pd.Series([*map(_listed, text(values))], known, object).explode()
            genes = pd.Series(tidied(genes.tolist()), genes.index, object)
            genes = genes[~genes.isin(_NO_GENE) & (genes.index != "")]
            pairs = genes.reset_index().drop_duplicates().drop_duplicates("index", keep=False)
            gene_of = dict(pairs.to_numpy().tolist())
            found.append((str(label), [gene_of.get(key, "") for key in wanted]))
    return found


def _listed(entry: str) -> list[str]:
    """Split Affymetrix's lists: "A /// B", or "transcript // A // title /// transcript // B // title"."""
    return [item.split(" // ")[" // " in item] for item in entry.split("///")] if "//" in entry else [entry]


def _keys(ids: list[str]) -> list[str]:
    return [found[1] if (found := _TRANSCRIPT.fullmatch(name)) else name for name in tidied(ids)]
