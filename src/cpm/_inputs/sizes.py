"""Where each cell's amount of RNA comes from, once its own total no longer tells."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cpm._errors import InputValueError
from cpm._inputs import blocks, scales
from cpm._inputs.lookup import column, gene_table, numeric
from cpm._types import Floats, Ints

EQUAL_SIZES = "assumed equal"
OWN_SIZES = "row totals"
_COUNTS_LAYER = re.compile(r"((raw|umis?|counts?|x|rna|total|orig|original)[\W_]?)+(?<!^x)", re.IGNORECASE)
# As scanpy and Seurat name them.
_TOTALS = ("total_counts", "n_counts", "nCount_RNA")
# As scater and others do. Such a name may mean anything, so the column must follow the counts.
_POSSIBLE_TOTALS = re.compile(
    r"(?i)sum|total|(n|total)?[\W_]?umis?([\W_]?counts?)?|lib(rary)?[\W_]?size|nCount_(?!SCT).*"
)
_SIZE_FACTORS = ("sizeFactor", "size_factor", "size_factors", "Size_Factor")


@dataclass(frozen=True)
class FirstRows:
    """The rows by which a matrix is judged, with the matrix's genes and scale."""

    rows: slice
    values: sparse.csr_array
    genes: pd.Index
    scale: scales.Scale
    batches: Ints
    source: str


def find_sizes(adata: AnnData, first: FirstRows) -> dict[str, Any]:
    """Return the fields of an `Expression` that restore the cells' sizes: none, if its values hold them."""
    scale, rows, every_gene = first.scale, first.rows, np.ones(len(first.genes), np.float32)
    totals = scales.row_totals(first.values, scale)
    are_counts = scales.whole(scale.undo(first.values.data))
    if are_counts and not _equalised(adata, totals, rows):
        return {}
    if found := next(_from_counts(adata, first), None):
        return found
    factors: Floats
    if are_counts:
        sizes = _sizes(adata, "nCount_RNA")
        # Of a subset of genes, only the ratio of the two totals tells what a corrected count is worth.
        if "nCount_SCT" in list(adata.obs.columns):
            factors = sizes / np.maximum(_sizes(adata, "nCount_SCT"), 1)
            return {"size_source": "obs['nCount_RNA']", "factors": factors, "holds_counts": True}
        return {"size_source": "obs['nCount_RNA']", "factors": sizes, "totalled": every_gene}

    probed, steps = scales.Probe.of(first.values).steps(scale)
    varied = bool(scales.normalised(steps, first.batches[probed]).any())
    # Totals are not constant once genes have been dropped, and what is left of them must then be kept.
    totalled = every_gene if scales.constant(totals) else None
    normalised = totalled is not None or varied
    if not normalised and len(steps) >= scales.MIN_WITNESSES:
        return {}  # counts times one number for each batch
    for name in filter(_numeric_columns(adata).__contains__, _SIZE_FACTORS if varied and totalled is None else ()):
        factors = numeric(column(adata.obs, name, "adata.obs"), name)
        if np.allclose(steps * factors[rows][probed], 1, rtol=1e-3):
            return {"size_source": f"obs[{name!r}]", "factors": _sizes(adata, name)}
    for name in _total_columns(adata, rows.start + probed, totals[probed] / steps):
        sizes = _sizes(adata, name)
        if (normalised or scale.log_base) and _summed_too_late(sizes, first, were_counts=varied):
            continue
        if not normalised and _in_proportion(totals, sizes[rows]):
            return {}  # fractional counts, as left by ambient correction
        factors = sizes if totalled is not None else sizes / np.median(totals[totals > 0])
        return {"size_source": f"obs[{name!r}]", "factors": factors, "totalled": totalled}
    if totalled is not None:
        return {"size_source": EQUAL_SIZES, "factors": np.full(adata.n_obs, totals.max()), "totalled": totalled}
    return (
        {"size_source": EQUAL_SIZES} if normalised or scale.log_base or totals.max() <= scales.MAX_SHARE_TOTAL else {}
    )


def _from_counts(adata: AnnData, first: FirstRows) -> Iterator[dict[str, Any]]:
    """Yield the matrices that hold the counts, each with the genes that it shares with the expression."""
    # Other layers of integers, such as unspliced or ambient counts, hold only a part of each cell.
    layers = [name for name in adata.layers if name is not None and _COUNTS_LAYER.fullmatch(name)]
    holders: list[tuple[str, Any, str | None]] = [
        *((f"layers[{name!r}]", adata, name) for name in sorted(layers, key=lambda name: name != "counts")),
        ("X", adata, None),
        ("raw.X", adata.raw, None),
    ]
    for source, holder, layer in holders:
        if holder is None or first.source == f"adata.{source}":
            continue
        if (matrix := holder.X if layer is None else holder.layers[layer]) is None:
            continue
        # One may hold more genes than the other. Only those in both tell what a count is worth.
        genes = gene_table(holder.var).index
        totalled, counted = first.genes.isin(genes), genes.isin(first.genes)
        if not (0 < totalled.sum() == counted.sum() and 2 * counted.sum() >= min(len(genes), len(first.genes))):
            continue
        rows, values = blocks.peek(matrix := blocks.by_rows(matrix))
        is_counts = values.data.max(initial=0) > 1 and values.data.min() >= 0
        if is_counts and scales.whole(values.data) and not _equalised(adata, scales.row_totals(values), rows):
            yield {
                "size_source": source,
                "counts": matrix,
                "totalled": totalled.astype(np.float32),
                "counted": counted.astype(np.float32),
            }


def _equalised(adata: AnnData, totals: Floats, rows: slice) -> bool:
    """Whether these totals are of counts that SCTransform has corrected to one depth."""
    depths = {
        name: numeric(column(adata.obs, name, "adata.obs"), name)[rows]
        for name in {"nCount_RNA", "nCount_SCT"} & {*_numeric_columns(adata)}
    }
    usable = np.all([totals > 0, *(depth > 0 for depth in depths.values())], axis=0)
    if "nCount_RNA" not in depths or usable.sum() < scales.MIN_WITNESSES:
        return False
    logs, original = np.log(totals[usable]), np.log(depths["nCount_RNA"][usable])
    if "nCount_SCT" in depths:
        return bool(np.var(logs - np.log(depths["nCount_SCT"][usable])) < np.var(logs - original))
    return bool(logs.std() < original.std() / 2)


def _numeric_columns(adata: AnnData) -> list[str]:
    return [
        name
        for name in adata.obs.columns
        if isinstance(name, str) and getattr(adata.obs[name].dtype, "kind", "O") in "iuf"
    ]


def _total_columns(adata: AnnData, probed: Ints, counted: Floats) -> Iterator[str]:
    """Yield the columns that hold total counts, given those that the values of some cells show."""
    yield from filter(list(adata.obs.columns).__contains__, _TOTALS)
    for name in filter(_POSSIBLE_TOTALS.fullmatch, _numeric_columns(adata)):
        sizes = numeric(column(adata.obs, name, "adata.obs"), name)
        if len(probed) < scales.MIN_WITNESSES:
            if name != "total" and scales.whole(sizes):
                yield name
        elif (sizes[probed] >= 0.99 * counted).all() and _in_proportion(counted, sizes[probed]):
            yield name


def _sizes(adata: AnnData, name: str) -> Floats:
    sizes = numeric(column(adata.obs, name, "adata.obs"), f"adata.obs[{name!r}]")
    if not (np.isfinite(sizes) & (sizes >= 0)).all():
        raise InputValueError(
            f"Cell sizes come from obs[{name!r}], which has missing or negative values. Repair or remove it."
        )
    return sizes


def _summed_too_late(sizes: Floats, first: FirstRows, *, were_counts: bool) -> bool:
    """Whether these are totals of normalised or logged values, as when quality metrics are computed last."""
    of_stored = np.allclose(sizes[first.rows], scales.row_totals(first.values), rtol=1e-4)
    return bool(of_stored or scales.constant(sizes) or (were_counts and not scales.whole(sizes)))


def _in_proportion(totals: Floats, sizes: Floats) -> bool:
    usable = (totals > 0) & (sizes > 0)
    log_totals, log_sizes = np.log(totals[usable]), np.log(sizes[usable])
    return bool(usable.sum() < 2 or np.var(log_totals - log_sizes) < np.var(log_totals))
