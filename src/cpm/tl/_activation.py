from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cpm._docs import shared_parameters
from cpm._errors import InputKeyError, InputValueError
from cpm._inputs.expression import Expression, LinearBlocks, read_expression
from cpm._inputs.genes import merging, tidy
from cpm._inputs.lookup import column, encode, select
from cpm._inputs.names import storable_name
from cpm._inputs.scales import row_totals
from cpm._limits import MAX_TYPES
from cpm._messages import listing, logger, warn
from cpm._parallel import Workers
from cpm._results.storage import check_writable
from cpm._types import Floats, Ints, Mask, Selection

_TARGET_SUM = 10_000
_MIN_CELLS = 10


@shared_parameters
def activation(
    adata: AnnData,
    genes: Sequence[str] | str | None = None,
    *,
    control: Selection | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: Literal["auto", "linear", "log1p", "log2p1"] = "auto",
    gene_symbols: str | None = None,
    n_jobs: int | None = None,
    key_added: str = "activation",
    copy: bool = False,
) -> AnnData | None:
    """Place cells on a trajectory: their mean log1p(counts per 10,000) of a set of response genes.

    Parameters
    ----------
    adata
        $reference
    genes
        The response genes. Those that `adata` lacks are left out, with a warning.
    control
        In place of `genes`: the unstimulated cells, as `{column: value}` of `adata.obs`, names or a boolean mask.
        The response genes are those at least 1.5 times as high in the other cells, in every type (one-sided Welch
        test, p < 0.05 in each type, and 5% false discoveries over all). Cells without a value in the column, and
        types with fewer than 10 cells on either side, take no part in the choice.
    groupby
        The `obs` column of cell types, for `control`. None means one type.
    layer, use_raw, scale
        Where the expression is and how it was transformed, as in :func:`cpm.tl.deconvolve`.
    gene_symbols
        The `var` column that names the genes, if not `var_names`.
    n_jobs
        The number of threads; None uses every core.
    key_added
        $key_added
    copy
        $copy

    Returns
    -------
    None, or the copy. Sets these fields:

    `adata.obs[key_added]`
        Each cell's position, or NaN for a cell without counts.
    `adata.uns[key_added]["genes"]`
        The response genes that were used.

    Examples
    --------
    >>> import cpm
    >>> adata, _ = cpm.datasets.pbmc()
    >>> cpm.tl.activation(adata, ["S100A8", "S100A9"], key_added="inflammation")
    >>> adata.obs.groupby("cell_type", observed=True)["inflammation"].mean().idxmax()
    'Monocytes'
    """
    if (genes is None) == (control is None):
        raise InputValueError("Give either the response genes, or control= (the unstimulated cells) to find them.")
    if not storable_name(key_added):
        raise InputValueError(f"key_added={key_added!r} cannot be saved. Use a plain name, such as 'activation'.")
    if key_added in adata.uns and not (
        isinstance(adata.uns[key_added], Mapping) and [*adata.uns[key_added]] == ["genes"]
    ):
        raise InputValueError(f"adata.uns[{key_added!r}] holds something else. Choose another key_added.")
    check_writable(adata, copy)
    workers = Workers.available(n_jobs)
    expression = read_expression(adata, layer=layer, use_raw=use_raw, scale=scale)
    var = expression.var
    names = var.index if gene_symbols is None else column(var, gene_symbols, "adata.var (gene_symbols)")
    # Columns of one name are one gene, and add up.
    gene_of_column, known = pd.Index([name or None for name in tidy(names)], object).factorize()

    if genes is None:
        groups = _conditions(adata, control, groupby)
        chosen = _response_genes(expression, merging(gene_of_column, len(known)), groups, workers)
    else:
        chosen = _named_genes(known, [genes] if isinstance(genes, str) else list(genes))
    merge = merging(gene_of_column, len(known))[:, chosen]
    positions = np.concatenate([part for run in expression.scan(_score, merge, workers=workers) for part in run])

    adata = adata.copy() if copy else adata
    adata.obs[key_added] = positions
    adata.uns[key_added] = {"genes": np.asarray(known[chosen], object)}
    return adata if copy else None


def _named_genes(known: pd.Index, wanted: list[str]) -> Ints:
    names = pd.Index(tidy(wanted), object).unique()
    found = known.get_indexer(names)
    if not (found >= 0).any():
        raise InputKeyError(
            f"None of the genes ({listing(wanted, 3)}) is in adata, which has {listing(known, 3)}. "
            "Check their spelling and case, or name the var column that holds them with gene_symbols."
        )
    if (found < 0).any():
        warn(f"Left out the response genes that adata lacks: {listing(names[found < 0])}.")
    return found[found >= 0]


def _conditions(adata: AnnData, control: Selection | None, groupby: str | None) -> Ints:
    """Return each cell's group: twice its type, plus 1 if it is stimulated; or -1."""
    stimulated = np.ones(adata.n_obs, np.intp)
    stimulated[select(adata.obs_names, control, "cells (control)", adata.obs)] = 0
    types: Ints = np.zeros(adata.n_obs, np.intp)
    if groupby is not None:
        types = encode(column(adata.obs, groupby, "adata.obs (groupby)"))[0]
    if types.max() >= MAX_TYPES:
        raise InputValueError(f"groupby={groupby!r} has more than {MAX_TYPES} types. Use broader types.")
    for name in control if isinstance(control, Mapping) else ():
        types = np.where(column(adata.obs, name, "adata.obs").isna(), -1, types)
    return np.where(types < 0, -1, 2 * types + stimulated)


def _response_genes(expression: Expression, merge: sparse.csr_array, groups: Ints, workers: Workers) -> Ints:
    from cpm._stats.response import up_in_every_type  # scipy.stats is slow to import, and only this path needs it

    n_types = max(groups.max() // 2 + 1, 1)
    sums = sum(expression.scan(_sum_groups, merge, groups, 2 * n_types, workers=workers))
    sums = np.reshape(sums, (4, n_types, 2, -1)).swapaxes(1, 2)
    compared = (sums[0, :, :, 0] >= _MIN_CELLS).all(axis=0)
    if not compared.any():
        raise InputValueError(
            f"No cell type has {_MIN_CELLS} cells both in control and outside it. Check control, or pass genes."
        )
    chosen = np.flatnonzero(up_in_every_type(*sums[:, :, compared]))
    if not len(chosen):
        raise InputValueError(
            f"No gene is higher outside the control in all {compared.sum()} cell type(s). Check that control selects "
            "the unstimulated cells, use broader types, or pass genes."
        )
    logger.info("Found %d response genes in %d of %d cell types.", len(chosen), compared.sum(), n_types)
    return chosen


def _normalized(block: sparse.csr_array, merge: sparse.csr_array) -> tuple[sparse.csr_array, Mask]:
    """Return counts per 10,000 of the merged genes, and which cells have counts."""
    totals = row_totals(block)
    return sparse.diags_array(_TARGET_SUM / np.where(totals > 0, totals, 1)) @ (block @ merge), totals > 0


def _score(blocks: LinearBlocks, merge: sparse.csr_array) -> list[Floats]:
    parts = (_normalized(block, merge) for _, block in blocks)
    return [np.where(has_counts, values.log1p().mean(axis=1), np.nan) for values, has_counts in parts]


def _sum_groups(blocks: LinearBlocks, merge: sparse.csr_array, groups: Ints, n_groups: int) -> Floats:
    """Return the arguments of `up_in_every_type`, each as groups x genes."""
    sums = np.zeros((4, n_groups, merge.shape[1]))
    for rows, block in blocks:
        values, has_counts = _normalized(block, merge)
        members, logs = merging(np.where(has_counts, groups[rows], -1), n_groups).T.tocsr(), values.log1p()
        sums[0] += members.sum(axis=1)[:, None]
        sums[1:] += [(members @ part).toarray() for part in (logs, logs.power(2), values)]
    return sums
