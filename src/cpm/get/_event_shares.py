from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import column, encode, numeric, select
from cpm._limits import check_size
from cpm._messages import logger
from cpm._results.grouping import bin_labels
from cpm._results.result import FRACTION
from cpm._stats.bins import make_bins
from cpm._types import Floats, Ints

Gate = Mapping[str, tuple[float | None, float | None]]


def event_shares(
    events: AnnData | pd.DataFrame,
    markers: str | Sequence[str] | None = None,
    *,
    sample: str,
    gate: Gate | None = None,
    n_bins: int = 9,
    spacing: Literal["width", "count"] = "width",
) -> pd.DataFrame:
    """Return each sample's share of measured cells in bins of one or two markers, or in a gate.

    This is the measured counterpart of :func:`cpm.get.bins`, for cytometry or single-cell data of many samples.
    Pass it to :func:`cpm.tl.associate_table`.

    Parameters
    ----------
    events
        A row for each cell. Markers are columns of a DataFrame, and `obs` columns or variables of an AnnData.
        Transform intensities first (arcsinh, logicle), as for any plot of them.
    markers
        One or two markers to bin. All samples share the bins.
    sample
        The column that names each event's sample.
    gate
        In place of `markers`: `{marker: (low, high)}`, with `low <= value < high` and None for an open end.
    n_bins, spacing
        The bins along each marker, of equal `"width"` or with an equal `"count"` of events.

    Returns
    -------
    Samples x bins, labelled by their midpoints, with rows that sum to 1; or one column, `"gate"`. Events without a
    sample or a finite value are left out.

    Examples
    --------
    >>> import cpm, pandas as pd
    >>> events = pd.DataFrame({"mouse": ["a", "a", "b", "b"], "CD64": [0.1, 2.0, 2.5, 3.0]})
    >>> cpm.get.event_shares(events, sample="mouse", gate={"CD64": (1, None)})["gate"].tolist()
    [0.5, 1.0]
    """
    if not isinstance(events, AnnData | pd.DataFrame):
        raise InputTypeError(f"events must be a DataFrame or an AnnData, not {type(events).__name__}.")
    names = [markers] if isinstance(markers, str) else [] if markers is None else list(markers)
    if bool(names) == bool(gate) or len(names) > 2:
        raise InputValueError("Give either one or two markers to bin, or a gate.")
    samples, sample_names = encode(column(_table(events), sample, "the events (sample)"))
    values = np.column_stack([_marker(events, name) for name in gate or names])
    usable = (samples >= 0) & np.isfinite(values).all(axis=1)
    if not usable.any():
        raise InputValueError(f"No event has both a {sample!r} and finite marker values. Check those columns.")
    if not usable.all():
        logger.warning("Left out %d events without a sample or a finite marker value.", (~usable).sum())
        samples, values = samples[usable], values[usable]

    if gate:
        codes, labels = _outside(values, gate), pd.Index(["gate", "outside"])
    else:
        bins = make_bins(values, n_bins, spacing)
        codes, labels = bins.codes, bin_labels(bins, "").set_names(names)
    shape = (len(sample_names), len(labels))
    check_size(16 * shape[0] * shape[1], f"A table of {shape[0]:,} samples and {shape[1]:,} bins", "Lower n_bins.")
    counts = np.bincount(samples * shape[1] + codes, minlength=shape[0] * shape[1]).reshape(shape)
    totals = counts.sum(axis=1, keepdims=True)
    shares = pd.DataFrame(counts / np.where(totals > 0, totals, np.nan), sample_names.rename(sample), labels)
    shares.attrs["unit"] = FRACTION
    return shares[["gate"]] if gate else shares


def _table(events: AnnData | pd.DataFrame) -> pd.DataFrame:
    return events.obs if isinstance(events, AnnData) else events


def _marker(events: AnnData | pd.DataFrame, name: str) -> Floats:
    if isinstance(events, AnnData) and name not in list(events.obs.columns):
        found = select(events.var_names, name, "events' variables or obs columns")
        if len(found) > 1:
            raise InputValueError(f"Several variables are named {name!r}. Call events.var_names_make_unique().")
        return numeric(events[:, found].X, f"The marker {name!r}").ravel()
    return numeric(column(_table(events), name, "the events"), f"The marker {name!r}")


def _outside(values: Floats, gate: Gate) -> Ints:
    inside = np.ones(len(values), bool)
    for (name, limits), marker in zip(gate.items(), values.T, strict=True):
        try:
            low, high = (
                end if limit is None else float(limit) for limit, end in zip(limits, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            low = high = np.nan
        if not low < high:
            raise InputValueError(f"The gate on {name!r} must be (low, high) with low below high, not {limits!r}.")
        inside &= (low <= marker) & (marker < high)
    return (~inside).astype(np.intp)
