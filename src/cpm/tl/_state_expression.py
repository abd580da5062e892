from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputKeyError, InputValueError
from cpm._inputs.lookup import select
from cpm._limits import check_size
from cpm._model import CellGroups, FractionModel
from cpm._results.grouping import Grouping, by_bins, by_column
from cpm._results.observed import observed_values
from cpm._results.result import Result
from cpm._results.states import spread_over
from cpm._results.storage import read_result
from cpm._stats.differential import at_unit_depth, platform_factors
from cpm._stats.groups import membership
from cpm._stats.sources import credit_change
from cpm._types import Floats, Ints, Selection

REST = "(other cells)"
_BASELINE_SAMPLES = 500
_MAX_RATIO = 1000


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
    """Share each gene's bulk signal among cell types or bins.

    Each starts from its fitted contribution, which removes the effect of composition. Where a sample has more or less
    of a gene than usual, each type's log change is in proportion to its share of the gene: a rise in a B-cell gene
    goes to the B cells. One sample cannot tell which of several types that all express a gene has changed it, so
    test genes with :func:`cpm.tl.differential_expression`.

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
    `layers["share"]`
        The share of the gene that the fit expects from the state's type. Near 1, a change must be that type's.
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
    states = _named(states)
    # A change is credited to whole types, so each state is taken apart by type, and so are the cells in none.
    n_states, types = len(states.labels), result.cells.types.astype(np.intp)
    codes = np.where(types >= 0, types * (n_states + 1) + states.codes % (n_states + 1), -1)
    pairs = Grouping(codes, pd.RangeIndex(len(result.cells.groups) * (n_states + 1))).filled()
    check_size(
        16 * len(columns) * (len(pairs.labels) + 1) * len(chosen),
        f"The expression of {len(chosen):,} genes in {n_states:,} states and {len(columns):,} samples",
        "Ask for part of it with genes= or samples=.",
    )
    observed = observed_values(result, bulk, columns)
    cells = CellGroups(result.cells.types, result.cells.positions, pairs.codes, len(pairs.labels))
    fractions, parts, fitted = model.group_expression(cells, partial(result.sums, samples=columns), columns, chosen)
    pair_types, pair_states = np.divmod(pairs.labels.to_numpy(), n_states + 1)
    if fractions.shape[1] > len(pair_types):  # cells that a subset has dropped
        pair_types, pair_states = np.append(pair_types, -1), np.append(pair_states, n_states)
    depth = (np.sqrt(observed).sum(axis=1) / np.sqrt(fitted).sum(axis=1)) ** 2
    usual = depth[:, None] * fitted[:, chosen] * _platform(result, model, bulk, columns)[chosen]
    labels = states.labels.tolist()
    if (pair_states == n_states).any():
        labels = [*map(str, labels), REST]
    to_states = membership(pair_states)[1].astype(np.float32)
    fractions = fractions @ to_states.T
    parts, shares = _credited(parts, observed[:, chosen], usual, pair_types, len(result.cells.groups), to_states)

    names = result.samples.index[columns].repeat(len(labels))
    state = pd.Categorical(labels * len(columns), categories=labels)
    obs = pd.DataFrame({"sample": pd.Categorical(names), "state": state, "fraction": fractions.ravel()})
    notes = result.annotations.iloc[columns.repeat(len(labels))].reset_index(drop=True)
    notes = notes.rename(columns={name: f"{name}_bulk" for name in obs.columns})
    obs = obs.join(notes).set_axis([f"{name} | {label}" for name, label in zip(names, state, strict=True)])
    per_cell = parts / np.maximum(fractions * depth[:, None], np.finfo(np.float32).tiny).reshape(-1, 1)
    return AnnData(
        parts,
        obs=obs,
        var=pd.DataFrame(index=result.genes.index[chosen]),
        layers={"per_cell": per_cell, "share": shares},
    )


def _named(states: Grouping) -> Grouping:
    """Leave out the states without cells, and name bins by their midpoints."""
    filled = states.filled()
    if states.bins is None:
        return filled
    names = [", ".join(f"{midpoint:.6g}" for midpoint in np.ravel(label)) for label in filled.labels.tolist()]
    return Grouping(filled.codes, pd.Index(names))


def _platform(result: Result, model: FractionModel, bulk: AnnData | pd.DataFrame, chosen: Ints) -> Floats:
    """Return each gene's usual ratio of observed to expected, in the controls or else in the cohort."""
    samples = spread_over(result.controls if len(result.controls) else result.select_samples(None), _BASELINE_SAMPLES)
    try:
        observed = observed_values(result, bulk, samples)
    except InputKeyError:  # The bulk may hold only the chosen samples.
        samples = spread_over(chosen, _BASELINE_SAMPLES)
        observed = observed_values(result, bulk, samples)
    return platform_factors(at_unit_depth(observed), at_unit_depth(model.expected_expression(samples)))


def _credited(
    parts: Floats, observed: Floats, usual: Floats, types: Ints, n_types: int, to_states: Any
) -> tuple[Floats, Floats]:
    """Scale samples x groups x genes of expected parts to the bulk. Return them by state, with their types' shares."""
    present, to_types = membership(types)
    # Type -1 stands for all those that a subset has dropped.
    counts = np.where(present < 0, max(n_types - len(present) + 1, 1), 1)
    types, to_types = np.searchsorted(present, types), to_types.astype(np.float32)
    credited, type_shares = np.empty((2, len(parts), to_states.shape[0], parts.shape[2]), np.float32)
    for sample, own in enumerate(parts):
        own = np.maximum(own, 1e-30)
        own /= own.sum(axis=0)
        shares = to_types @ own
        ratios = np.clip(observed[sample] / np.maximum(usual[sample], 1e-30), 1 / _MAX_RATIO, _MAX_RATIO)
        credited[sample] = to_states @ (own * credit_change(shares, ratios, counts)[types]) * observed[sample]
        type_shares[sample] = to_states @ (own * shares[types]) / np.maximum(to_states @ own, 1e-37)
    return credited.reshape(-1, parts.shape[2]), type_shares.reshape(-1, parts.shape[2])
