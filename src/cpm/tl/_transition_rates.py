from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from cpm._checks import check_count
from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import numeric, select
from cpm._messages import listing, logger
from cpm._results.result import Result
from cpm._results.storage import read_result
from cpm._results.trajectory import read_trajectory
from cpm._stats.markov import fit_rates
from cpm._types import Floats, Selection

MAX_STATES = 100
MAX_STEPS = 1000


@shared_parameters
def transition_rates(
    data: AnnData | pd.DataFrame | ArrayLike,
    along: str | None = None,
    *,
    baseline: pd.Series | pd.DataFrame | ArrayLike | None = None,
    control: Selection | None = None,
    n_steps: int = 10,
    group: Any = None,
    n_bins: int = 5,
    spacing: Literal["width", "count"] = "count",
    samples: Selection | None = None,
    return_residual: bool = False,
    key: str = "cpm",
) -> Any:
    r"""Fit the rates at which each sample's cells moved along ordered states, starting from a baseline.

    At each step a cell in state :math:`i` moves to the next with probability :math:`q_i`, and otherwise stays:
    :math:`F(t) = F(0) Q^t`. Cells never move back, divide or leave, so not every sample can be reached. Those get
    the rates in [0, 1] that come closest by least squares.

    Parameters
    ----------
    data
        Samples x states, in order, as proportions or counts. Or a map of fractions from :func:`cpm.tl.deconvolve`,
        whose states are the bins of one type. Each sample is scaled to sum to 1.
    along, group, n_bins, spacing
        For a map: the trajectory, the cell type and the bins, as in :func:`cpm.get.bins`.
    baseline
        The proportions at the start: one for each state, or several samples of them to average.
    control
        In place of `baseline`: the samples of `data` whose mean is the start. By default, a map's own controls.
    n_steps
        The number of steps from the baseline to the samples. It sets the time unit of the rates.
    samples
        The samples to fit: names, a boolean mask, or for a map `{column: value}`. None means all.
    return_residual
        Also return how far each fit is from its sample.
    key
        $key

    Returns
    -------
    Samples x (states - 1): the probability per step of each transition. The rate out of a state that no cell reaches
    is NaN. With `return_residual`, also each sample's Euclidean distance between fitted and observed proportions,
    which is 0 where the chain explains the sample.

    Examples
    --------
    >>> import cpm
    >>> cpm.tl.transition_rates([[0.25, 0.65, 0.1]], baseline=[1, 0, 0], n_steps=2).round(3)
       1 → 2  2 → 3
    0    0.5    0.2
    """
    check_count("n_steps", n_steps, 1, MAX_STEPS)
    if baseline is not None and control is not None:
        raise InputValueError("Give either baseline or control, not both.")
    annotations = None
    if isinstance(data, AnnData):
        result = read_result(data, key)
        table, annotations = _binned(data, result, along, group, n_bins, spacing), result.annotations
        if control is None and len(result.controls):
            control = result.samples["control"]
    elif along is not None or group is not None:
        raise InputTypeError("along and group choose the bins of a map. With a table, pass baseline= by name.")
    else:
        table = _as_table(data, "The proportions")
    if not 2 <= table.shape[1] <= MAX_STATES:
        raise InputValueError(f"The chain needs 2 to {MAX_STATES} states as columns, but there are {table.shape[1]:,}.")

    if baseline is not None:
        start = _like(table, baseline)
    elif control is not None:
        start = table.iloc[select(table.index, control, "samples (control)", annotations)]
    else:
        raise InputValueError("The chain needs a start. Name the control samples with control=, or give a baseline.")
    table = table.iloc[select(table.index, samples, "samples", annotations)]
    rates, residuals = fit_rates(_shares(start, "baseline").mean(axis=0), _shares(table, "proportions"), int(n_steps))

    logger.info("The chain reaches %d of %d samples exactly.", (residuals < 1e-6).sum(), len(table))
    names = [f"{before} → {after}" for before, after in pairwise(table.columns)]
    fitted = pd.DataFrame(rates, table.index, names)
    if annotations is not None:
        fitted.attrs["controls"] = result.samples.index[result.controls].astype(str).tolist()
    return (fitted, pd.Series(residuals, table.index, name="residual")) if return_residual else fitted


def _binned(
    adata: AnnData, result: Result, along: str | None, group: Any, n_bins: int, spacing: Literal["width", "count"]
) -> pd.DataFrame:
    result.require_fractions("cpm.tl.transition_rates")
    path = read_trajectory(adata, result, along, [result.cells.groups[result.select_type(group)]])
    bins = path.bins(path.members[0], n_bins, spacing)
    if (empty := np.isnan(result.sizes(bins.codes, bins.size))).any():
        raise InputValueError(
            f"Bins {listing(np.flatnonzero(empty) + 1)} of {path.name!r} hold no reference cells, so their "
            "proportions are unknown. Lower n_bins, or use spacing='count'."
        )
    totals = result.sums(bins.codes, bins.size, result.select_samples(None))
    return pd.DataFrame(totals.T, result.samples.index, range(1, bins.size + 1))


def _as_table(data: Any, what: str) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series):
        return data if isinstance(data, pd.DataFrame) else data.to_frame().T
    values = np.atleast_2d(numeric(data, what))
    if values.ndim != 2:
        raise InputValueError(f"{what} must be samples x states, but have shape {values.shape}.")
    return pd.DataFrame(values, columns=range(1, values.shape[1] + 1))


def _like(table: pd.DataFrame, baseline: Any) -> pd.DataFrame:
    """Bring a baseline to the table's states: by name where both have names, and otherwise by position."""
    start = _as_table(baseline, "baseline (for sample names, use control=)")
    if start.shape[1] != table.shape[1]:
        raise InputValueError(f"baseline has {start.shape[1]} states, but the proportions have {table.shape[1]}.")
    if any(isinstance(side.columns, pd.RangeIndex) for side in (start, table)) or start.columns.equals(table.columns):
        return start
    if set(start.columns) != set(table.columns):
        raise InputValueError(
            f"baseline has the states {listing(start.columns)}, but the proportions have {listing(table.columns)}. "
            "Name them alike."
        )
    return start[table.columns]


def _shares(table: pd.DataFrame, what: str) -> Floats:
    values = numeric(table, f"The {what}")
    if not len(values):
        raise InputValueError(f"There are no samples in the {what}. Give at least one row.")
    if (bad := ~((np.isfinite(values) & (values >= 0)).all(axis=1) & values.any(axis=1))).any():
        raise InputValueError(
            f"The {what} must be finite, not negative and not all zero, unlike rows {listing(table.index[bad])}. "
            "Scores and fold changes are not proportions: pass a map of fractions itself, and drop empty bins."
        )
    return values / values.sum(axis=1, keepdims=True)
