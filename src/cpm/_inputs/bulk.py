"""Check bulk samples, and bring them to the linear scale and the shared genes."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs import blocks, scales
from cpm._inputs.batches import BulkBatch, sample_batches
from cpm._inputs.expression import other_layers
from cpm._inputs.genes import GeneMatch, TooFewGenesError, match_genes, merging
from cpm._inputs.lookup import gene_table, in_memory, unknown
from cpm._inputs.names import storable_index
from cpm._limits import check_size
from cpm._messages import listing, logger, spelled
from cpm._types import Floats, Ints, Mask

# With fewer genes, the shape of a sample says little about its scale.
_MIN_GENES_FOR_SHAPE = 100
_STRIP = 256
# Batch correction leaves negative values that add up to less than this share of the positive ones.
_MAX_NEGATIVE_SHARE = 0.1


@dataclass(frozen=True)
class Bulk:
    """Samples x shared genes, linear (log2 ratios become plain ratios), with the samples' annotations."""

    values: Floats
    obs: pd.DataFrame
    scale: scales.Scale
    genes: GeneMatch
    gene_names: pd.Index
    transposed: bool
    batches: Ints
    n_clipped: int

    @property
    def log_ratio(self) -> bool:
        """Whether the samples were given as ratios to a control."""
        return self.scale is scales.LOG2_RATIO


def load_bulk(
    bulk: AnnData | pd.DataFrame,
    reference_var: pd.DataFrame,
    *,
    layer: str | None,
    scale: str,
    gene_symbols: str | None,
    mask: Mask | None = None,
    batch: BulkBatch | None = None,
    gene_map: pd.DataFrame | None = None,
) -> Bulk:
    """Match `bulk` with a reference's genes (see `match_genes`), and check and convert its values."""
    (obs, var), transposed = _annotations(bulk, layer), False
    match = partial(match_genes, reference_var, gene_symbols=gene_symbols, mask=mask, gene_map=gene_map)
    try:
        genes = match(var)
    except TooFewGenesError as error:
        if not _matches(reference_var, obs, gene_symbols if gene_symbols in reference_var.columns else None, gene_map):
            raise error from None
        if isinstance(bulk, AnnData):
            raise InputValueError(
                f"The bulk is transposed: its observations are genes. Pass {spelled('bulk.T')}."
            ) from None
        logger.info("The bulk table has genes in rows, so it is read transposed.")
        obs, var, transposed = var, obs, True
        genes = match(var)
    if not len(obs):
        raise InputValueError("The bulk has no samples.")
    if obs.index.has_duplicates:
        raise InputValueError(
            f"The bulk has duplicate sample names: {listing(obs.index[obs.index.duplicated()].unique())}. "
            "Rename them, for example with bulk.obs_names_make_unique()."
        )
    batches = sample_batches(obs, batch)
    check_size(
        4 * len(obs) * len(genes.table),
        f"A bulk of {len(obs):,} samples and {len(genes.table):,} shared genes",
        f"Fit one cohort at a time against a reference from {spelled('cpm.tl.summarize')}, or pass fewer genes with "
        f"{spelled('mask_var')}.",
    )
    matrix = _matrix(bulk, layer)
    matrix = blocks.by_rows(matrix.T if transposed else matrix)
    try:
        found = _scale(matrix, scale, bulk, layer)
    except InputValueError as error:
        raise InputValueError(f"The bulk: {error}") from None
    values, n_clipped = _shared_values(matrix, found, genes, obs.index, var.index)
    column = genes.record["bulk_column"]
    names = pd.Index(var[column]) if column in var.columns else var.index
    return Bulk(values, obs, found, genes, names, transposed, batches, n_clipped)


def _annotations(bulk: AnnData | pd.DataFrame, layer: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    if not isinstance(bulk, AnnData | pd.DataFrame):
        raise InputTypeError(
            f"bulk must be an AnnData or a DataFrame, not {type(bulk).__name__}. Read files with cpm.read_bulk."
        )
    layers: Any = bulk.layers if isinstance(bulk, AnnData) else {}
    if layer is not None and layer not in layers:
        raise unknown(layer, "bulk.layers (bulk_layer)", layers)
    if isinstance(bulk, AnnData):
        return in_memory(bulk.obs), gene_table(bulk.var)
    return _axis_table(bulk.index), _axis_table(bulk.columns)


def _axis_table(names: pd.Index) -> pd.DataFrame:
    """Annotate one axis of a DataFrame. Several levels, such as IDs and symbols, become columns."""
    levels = enumerate(names.names) if names.nlevels > 1 else ()
    columns = {str(name or f"level_{level}"): names.get_level_values(level) for level, name in levels}
    return pd.DataFrame(columns, index=storable_index(names).rename(names.name))


def _matches(
    reference_var: pd.DataFrame, var: pd.DataFrame, gene_symbols: str | None, gene_map: pd.DataFrame | None
) -> bool:
    try:
        match_genes(reference_var, var, gene_symbols=gene_symbols, gene_map=gene_map)
    except TooFewGenesError:
        return False
    return True


def _matrix(bulk: AnnData | pd.DataFrame, layer: str | None) -> Any:
    if isinstance(bulk, AnnData):
        matrix = bulk.X if layer is None else bulk.layers[layer]
        if matrix is None:
            raise InputValueError(
                f"bulk.X is empty. Set {spelled('bulk_layer')} to one of {listing(filter(None, bulk.layers))}."
            )
        return matrix
    dtypes = set(bulk.dtypes.unique())
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "iuf":
        return bulk.to_numpy()  # not a copy, so blocks are converted one at a time
    if not any(dtype.kind in "mM" for dtype in bulk.dtypes):  # dates would convert without complaint
        with suppress(TypeError, ValueError):
            return bulk.to_numpy(np.float32, na_value=np.nan)
    text = bulk.map(lambda value: not isinstance(value, Real)) & bulk.notna()
    names = min(bulk.columns[text.any()], bulk.index[text.any(axis=1)], key=len)
    raise InputTypeError(f"The bulk table holds text in {listing(names)}. Keep only expression values.")


def _dense(matrix: Any, rows: slice) -> Floats:
    block = blocks.load(blocks.point_at(matrix, rows))
    if sparse.issparse(block):
        block = block.toarray()
    if block.flags.c_contiguous:
        return np.asarray(block, np.float32)
    # A DataFrame is often stored by genes. Turning it in strips that fit the cache is five times as fast.
    turned = np.empty(block.shape, np.float32)
    for start in range(0, block.shape[1], _STRIP):
        turned[:, start : start + _STRIP] = block[:, start : start + _STRIP]
    return turned


def _scale(matrix: Any, declared: str, bulk: AnnData | pd.DataFrame, layer: str | None) -> scales.Scale:
    """Judge by the first samples. `_shared_values` checks that the others agree."""
    # Ratios are known by their negative values, which a control against itself does not have.
    rows = blocks.row_blocks(matrix)[0] if declared == scales.LOG2_RATIO.name else slice(0, min(8, matrix.shape[0]))
    values = np.nan_to_num(_dense(matrix, rows), posinf=0, neginf=0)
    if _slightly_negative(values).all() and not scales.BULK_SCALES.get(declared, scales.LINEAR).signed:
        values = values.clip(0)
    elif values.min() < 0 and values.max() > scales.MAX_LOGGED and not _slightly_negative(values).all():
        raise InputValueError(
            f"The values run from {values.min():.4g} to {values.max():.4g}, too far below zero for expression on any "
            f"{spelled('bulk_scale')}. Pass them as they were before centring or batch correction."
        )
    first = blocks.compressed(values)
    uns, others = (bulk.uns, other_layers(bulk, layer)) if isinstance(bulk, AnnData) else ({}, ())
    return scales.resolve_scale(first, declared, uns, others, options=scales.BULK_SCALES, argument="bulk_scale")


def _slightly_negative(values: Floats) -> Mask:
    """Which samples go no further below zero than batch or background correction takes them."""
    return -values.clip(max=0).sum(axis=1) <= _MAX_NEGATIVE_SHARE * values.clip(min=0).sum(axis=1)


def _shared_values(
    matrix: Any, scale: scales.Scale, genes: GeneMatch, samples: pd.Index, names: pd.Index
) -> tuple[Floats, int]:
    """Return samples x shared genes on the linear scale, and how many negative values were clipped."""
    merge = merging(genes.of_bulk, len(genes.table)).tocsc()
    copies = np.diff(merge.indptr)
    first, repeated = merge.indices[merge.indptr[:-1]], np.flatnonzero(copies > 1)
    copied = np.flatnonzero(np.isin(genes.of_bulk, repeated))
    merge_copies = merge[:, repeated][copied]
    # Duplicates add up, but ratios of one gene are averaged.
    divisor = copies[repeated] if scale is scales.LOG2_RATIO else 1
    values = np.empty((len(samples), len(copies)), np.float32)
    highest, n_clipped = np.empty(len(samples), np.float32), 0
    for rows in blocks.row_blocks(matrix):
        block = _dense(matrix, rows)
        low, high = block.min(axis=1), block.max(axis=1)
        if not np.isfinite([low, high]).all():
            bad = ~np.isfinite(block)
            raise InputValueError(
                f"The bulk holds NaN or infinite values, in samples {listing(samples[rows][bad.any(axis=1)], 3)} and "
                f"genes {listing(names[bad.any(axis=0)], 3)}. Remove those genes or samples."
            )
        odd = (high > scales.MAX_LOGGED) & bool(scale.log_base)
        if low.min() < 0 and not scale.signed:
            odd |= ~_slightly_negative(block)
            block, n_clipped = block.clip(0), n_clipped + int((block < 0).sum())
        if odd.any():
            raise InputValueError(
                f"The values of samples {listing(samples[rows][odd])} are impossible on the scale {scale.name!r}. "
                f"Bring all samples to one scale, and name it with {spelled('bulk_scale')}."
            )
        block = scale.undo(block)
        # With its default mode, `take` would fill a buffer first.
        block.take(first, axis=1, out=values[rows], mode="wrap")
        if len(repeated):
            values[rows, repeated] = block.take(copied, axis=1) @ merge_copies / divisor
        highest[rows] = values[rows].max(axis=1)
    if not highest.all():
        raise InputValueError(f"Samples {listing(samples[highest == 0])} are zero in every shared gene. Remove them.")
    if scale is not scales.LOG2_RATIO and (logged := _still_logged(values, highest)):
        raise InputValueError(
            f"Read as {scale.name!r}, samples {listing(samples[logged])} look logged. "
            f"Bring all samples to one scale, and name it with {spelled('bulk_scale')}."
        )
    return values, n_clipped


def _still_logged(values: Floats, highest: Floats) -> list[int]:
    """Find the samples whose top gene stands out too little for a linear scale."""
    if values.shape[1] < _MIN_GENES_FOR_SHAPE:
        return []

    def peak(row: int) -> float:
        return float(highest[row] / values[row][values[row] > 0].mean())

    linear = np.flatnonzero(highest > scales.MAX_LOGGED)[:16]
    # A log takes the peak from tens or hundreds to a few. Linear samples in the same bulk say what to expect.
    limit = np.sqrt(np.median([peak(row) for row in linear])) if len(linear) else 5
    return [
        row
        for row in np.flatnonzero(highest <= scales.MAX_LOGGED).tolist()
        if peak(row) < limit and values[row].sum() > scales.MAX_SHARE_TOTAL and not scales.whole(values[row])
    ]
