"""The reference's expression values: which matrix, on what scale, with what cell sizes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cpm._errors import InputValueError
from cpm._inputs import blocks, scales, sizes
from cpm._inputs.cluster_files import require_files, shared_files
from cpm._inputs.lookup import gene_table, unknown
from cpm._messages import assigned, listing
from cpm._parallel import Workers
from cpm._types import Floats, Ints

T = TypeVar("T")
LinearBlocks = Iterator[tuple[slice, sparse.csr_array]]

EQUAL_SIZES = sizes.EQUAL_SIZES
_BLOCKS_PER_TASK = 32
_UNLIKE = "If parts of the reference were processed differently, pass a layer that holds the counts of all."


@dataclass(frozen=True)
class Expression:
    """A cells x genes matrix, and what turns its rows into linear values in proportion to each cell's RNA."""

    matrix: Any
    var: pd.DataFrame
    obs_names: pd.Index
    source: str
    scale: scales.Scale
    batches: Ints  # one count may be worth more in one batch than in another
    size_source: str = sizes.OWN_SIZES
    counts: Any = None  # a matrix whose row totals are the sizes
    factors: Floats | None = None  # or a multiplier per row
    # The sizes are totals over the columns marked 1 here, and each row is first divided by its own such total.
    totalled: Floats | None = None
    counted: Floats | None = None  # the same genes among the columns of `counts`
    holds_counts: bool = False  # although they are not the cells' own

    def scan(self, task: Callable[..., T], *shared: Any, workers: Workers) -> Iterator[T]:
        """Yield `task(blocks, *shared)` for consecutive runs of linear row blocks. A block may overwrite the last."""
        pointers = [
            (
                rows,
                blocks.point_at(self.matrix, rows),
                self.batches[rows],
                None if self.counts is None else blocks.point_at(self.counts, rows),
                None if self.factors is None else self.factors[rows],
            )
            for rows in blocks.row_blocks(self.matrix)
        ]
        # A cluster computes all the Dask chunks of a task before it starts the task.
        step = _BLOCKS_PER_TASK // 8 if hasattr(self.matrix, "dask") else _BLOCKS_PER_TASK
        runs = [pointers[start : start + step] for start in range(0, len(pointers), step)]
        is_local = blocks.in_this_process(self.matrix) or blocks.in_this_process(self.counts)
        workers = Workers(workers.n_threads) if is_local else workers
        files = shared_files(self.matrix, self.counts) if workers.client else []
        holds_counts = self.holds_counts or self.size_source == sizes.OWN_SIZES
        recipe = _Recipe(self.scale, self.totalled, self.counted, holds_counts, files)
        try:
            yield from workers.map(_run, runs, task, recipe, shared, description="Reading the reference")
        except _InvalidValuesError as error:
            problem, rows, columns, advice = error.args
            genes = f" and genes {listing(self.var.index[columns], 3)}" if len(columns) else ""
            raise InputValueError(
                f"{self.source} {problem}, in cells {listing(self.obs_names[rows], 3)}{genes}. {advice}"
            ) from None


class _InvalidValuesError(Exception):
    """Carries a problem, its rows and columns, and advice back from a worker."""


@dataclass(frozen=True)
class _Recipe:
    """What the first rows showed. Every block is checked against it, since first rows need not be typical."""

    scale: scales.Scale
    totalled: Floats | None
    counted: Floats | None
    has_sizes: bool
    files: list[Path]

    def linear(
        self, rows: slice, block: sparse.csr_array, batches: Ints, counts: Any, factors: Floats | None
    ) -> sparse.csr_array:
        _check_values(block, rows, self.scale)
        probe = scales.Probe.of(block)
        _check_scale(probe, rows, self.scale)
        if self.scale.log_base:
            block = sparse.csr_array((self.scale.undo(block.data), block.indices, block.indptr), block.shape)
        if counts is not None:
            factors = blocks.load_sparse(counts) @ np.asarray(self.counted, np.float64)
            if (bad := ~(np.isfinite(factors) & (factors >= 0))).any():
                problem = "takes its cell sizes from a counts layer with missing or negative values"
                raise _InvalidValuesError(problem, rows.start + np.flatnonzero(bad), [], "Repair or remove that layer.")
        if self.totalled is None:
            self._check_sizes(block, rows, batches, *probe.steps(self.scale))
        else:
            totals = block @ self.totalled
            factors = factors / np.where(totals > 0, totals, np.inf)
        if factors is not None:
            values = block.data * np.repeat(factors.astype(np.float32), np.diff(block.indptr))
            block = sparse.csr_array((values, block.indices, block.indptr), block.shape)
        return block

    def _check_sizes(self, block: sparse.csr_array, rows: slice, batches: Ints, probed: Ints, steps: Floats) -> None:
        """Refuse a mixture of counts and normalised cells, whose sizes do not compare."""
        if self.has_sizes:
            odd = probed[scales.normalised(steps, batches[probed])]
        else:
            odd = probed[np.abs(steps - 1) < 1e-5]
            # Normalising leaves alone the cells that already have the target total.
            odd = odd if len(odd) > len(probed) / 10 and not scales.constant(scales.row_totals(block[odd])) else odd[:0]
        if len(odd) >= scales.MIN_WITNESSES:
            kinds = "normalised values among counts" if self.has_sizes else "counts among normalised values"
            raise _InvalidValuesError(f"holds {kinds}", rows.start + odd, [], _UNLIKE)


def _run(run: list[Any], task: Callable[..., T], recipe: _Recipe, shared: tuple[Any, ...]) -> T:
    require_files(recipe.files)  # Again, since a worker may have joined late.
    buffers: dict[str, Any] = {}
    linear = (
        (rows, recipe.linear(rows, blocks.load_sparse(pointer, buffers), *others)) for rows, pointer, *others in run
    )
    return task(linear, *shared)


def _check_values(block: sparse.csr_array, rows: slice, scale: scales.Scale) -> None:
    ceiling = np.float32(scales.MAX_LOGGED / max(scale.log_base, 1) if scale.log_base else np.finfo(np.float32).max)
    # Seen as unsigned integers, negative, infinite and NaN floats all sort above the finite positive ones.
    if block.data.view(np.uint32).max(initial=0) <= ceiling.view(np.uint32):
        return
    repair = "Remove or repair them, or choose another layer."
    for problem, bad, advice in (
        ("holds NaN or infinite values", ~np.isfinite(block.data), repair),
        ("holds negative values", block.data < 0, repair),
        (f"holds values too large for the scale {scale.name!r}", block.data > ceiling, _UNLIKE),
    ):
        if bad.any():
            cells = np.searchsorted(block.indptr, np.flatnonzero(bad), side="right") - 1
            raise _InvalidValuesError(problem, rows.start + np.unique(cells), np.unique(block.indices[bad]), advice)


def _check_scale(probe: scales.Probe, rows: slice, scale: scales.Scale) -> None:
    misfits = ~probe.fits(scale)
    for other in scales.CELL_SCALES.values():
        if (odd := misfits & probe.fits(other)).sum() >= scales.MIN_WITNESSES:
            problem = f"was read as {scale.name!r}, but looks like {other.name!r}"
            raise _InvalidValuesError(problem, rows.start + probe.rows[odd], [], f"Check scale. {_UNLIKE}")
    if scale.log_base and (odd := probe.undo(scale).fits(scale)).sum() >= scales.MIN_WITNESSES:
        advice = "Undo one log with numpy.expm1, or pass a layer of counts."
        raise _InvalidValuesError("was logged twice", rows.start + probe.rows[odd], [], advice)


def read_expression(
    adata: AnnData, *, layer: str | None, use_raw: bool, scale: str, batches: Ints | None = None
) -> Expression:
    """Choose the matrix, and work out its scale and its cells' sizes from its first rows."""
    if use_raw and layer is not None:
        raise InputValueError(f"Give either layer or {assigned('use_raw', True)}, not both.")
    if use_raw and adata.raw is None:
        raise InputValueError(f"{assigned('use_raw', True)}, but adata.raw is empty. Leave it out to use adata.X.")
    if layer is not None and layer not in adata.layers:
        raise unknown(layer, "adata.layers", adata.layers)
    holder: Any = adata.raw if use_raw else adata
    source = "adata.raw.X" if use_raw else "adata.X" if layer is None else f"adata.layers[{layer!r}]"
    matrix = holder.X if layer is None else adata.layers[layer]
    if matrix is None or 0 in matrix.shape:
        raise InputValueError(f"{source} is empty. {_alternatives(adata)}")
    matrix = blocks.by_rows(matrix)
    rows, first = blocks.peek(matrix)
    if first.data.min(initial=0) < 0:
        raise InputValueError(
            f"{source} has negative values, as after scaling, which cpm cannot use: it needs counts or normalised "
            f"values, linear or logged. {_alternatives(adata)}"
        )
    try:
        found = _scale(adata, first, scale, () if use_raw else other_layers(adata, layer))
    except InputValueError as error:
        raise InputValueError(f"{source}: {error}") from None
    batches = np.zeros(adata.n_obs, np.intp) if batches is None else batches
    var = gene_table(holder.var)
    restoring = sizes.find_sizes(adata, sizes.FirstRows(rows, first, var.index, found, batches[rows], source))
    return Expression(matrix, var, adata.obs_names, source, found, batches, **restoring)


def other_layers(adata: AnnData, layer: str | None) -> Iterator[sparse.csr_array]:
    """Yield the first rows of `X` and of the layers, except `layer` (None: `X`)."""
    for name in (None, *_layer_names(adata)):
        if name != layer and (matrix := adata.X if name is None else adata.layers[name]) is not None:
            yield blocks.peek(matrix)[1]


def _scale(adata: AnnData, first: sparse.csr_array, declared: str, others: Any) -> scales.Scale:
    return scales.resolve_scale(first, declared, adata.uns, others, options=scales.CELL_SCALES, argument="scale")


def _layer_names(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def _alternatives(adata: AnnData) -> str:
    """Name the arguments that would choose a usable matrix."""
    matrices: dict[str, Any] = {assigned("layer", name): adata.layers[name] for name in _layer_names(adata)}
    if adata.raw is not None:
        matrices[f"{assigned('use_raw', True)} (adata.raw)"] = adata.raw.X
    usable = []
    for choice, matrix in matrices.items():
        if 0 in matrix.shape or (first := blocks.peek(matrix)[1]).data.min(initial=0) < 0:
            continue
        try:
            _scale(adata, first, "auto", ())
        except InputValueError:
            choice += (
                f" with {assigned('scale', likely.name)}"
                if (likely := scales.likely_scale(first))
                else " with its scale"
            )
        usable.append(choice)
    return f"Pass {' or '.join(usable)}." if usable else f"Put the counts in a layer, and pass {assigned('layer')}."
