from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.lookup import select
from cpm._limits import check_size
from cpm._model import CellGroups
from cpm._results.grouping import Grouping, by_bins, by_column
from cpm._results.observed import observed_values
from cpm._results.result import Result
from cpm._results.storage import read_result
from cpm._types import Selection

REST = "(other cells)"


@shared_parameters
def state_expression(
    adata: AnnData,
    bulk: AnnData | pd.DataFrame,
    *,
    groupby: str | None = None,
    along: str | None = None,
    group: Any = None,
    n_bins: int = 9,
    spacing: Literal["width", "count"] = "width",
    genes: Selection | None = None,
    samples: Selection | None = None,
    key: str = "cpm",
) -> AnnData:
    """Share each gene's bulk signal among cell types or bins, in proportion to their fitted contributions.

    This removes the effect of composition from a gene's expression. It cannot tell which of several types that all
    express a gene has changed it.

    Parameters
    ----------
    adata
        $fitted_density
    bulk
        $same_bulk
    groupby
        Any `obs` column. None means the types that the map was fitted with.
    along, group, n_bins, spacing
        Bins of one type in place of types, as in :func:`cpm.get.bins`.
    genes
        Names of shared genes. None means all.
    samples
        $samples
    key
        $key

    Returns
    -------
    One row per sample and state, like a pseudobulk. Cells outside all states make a state `"(other cells)"`.

    `X`
        The state's part of the bulk, on the linear scale. A sample's rows add up to its bulk.
    `layers["per_cell"]`
        That part over the state's fraction and the sample's depth: use this to compare samples.
    `obs`
        `sample`, `state` and `fraction`, then the bulk's own annotations.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.tl.state_expression(adata, bulk, genes=["CST3", "CD79A"]).shape
    (96, 2)
    """
    result = read_result(adata, key)
    model = result.require_fractions("cpm.tl.state_expression")
    if along is None and group is None:
        states = by_column(adata, result, groupby)
    elif groupby is None:
        states = by_bins(adata, result, along, group, n_bins, spacing)
    else:
        raise InputValueError("Give either groupby, or along and group for bins, not both.")
    columns, chosen = result.select_samples(samples), select(result.genes.index, genes, "shared genes")
    check_size(
        8 * len(columns) * (len(states.labels) + 1) * len(chosen),
        f"The expression of {len(chosen):,} genes in {len(states.labels):,} states and {len(columns):,} samples",
        "Ask for part of it with genes= or samples=.",
    )
    observed = observed_values(result, bulk, columns)
    cells, labels = _filled_states(result, states)
    fractions, parts, fitted = model.group_expression(cells, partial(result.sums, samples=columns), columns, chosen)
    if fractions.shape[1] > len(labels):
        labels = [*map(str, labels), REST]
    parts *= (observed[:, chosen] / fitted[:, chosen])[:, None]
    parts = parts.reshape(-1, len(chosen))
    depth = (np.sqrt(observed).sum(axis=1) / np.sqrt(fitted).sum(axis=1)) ** 2

    names = result.samples.index[columns].repeat(len(labels))
    state = pd.Categorical(labels * len(columns), categories=labels)
    obs = pd.DataFrame({"sample": pd.Categorical(names), "state": state, "fraction": fractions.ravel()})
    notes = result.annotations.iloc[columns.repeat(len(labels))].reset_index(drop=True)
    notes = notes.rename(columns={name: f"{name}_bulk" for name in obs.columns})
    obs = obs.join(notes).set_axis([f"{name} | {label}" for name, label in zip(names, state, strict=True)])
    per_cell = parts / (fractions * depth[:, None]).reshape(-1, 1)
    return AnnData(parts, obs=obs, var=pd.DataFrame(index=result.genes.index[chosen]), layers={"per_cell": per_cell})


def _filled_states(result: Result, states: Grouping) -> tuple[CellGroups, list[Any]]:
    """Return the cells by state, and the states' labels. States without cells are left out."""
    filled = np.unique(states.codes[states.codes >= 0])
    codes = np.where(states.codes >= 0, np.searchsorted(filled, states.codes), -1)
    labels = states.labels[filled].tolist()
    if states.bins is not None:
        labels = [", ".join(f"{midpoint:.6g}" for midpoint in np.ravel(label)) for label in labels]
    return CellGroups(result.cells.types, result.cells.positions, codes, len(filled)), labels
