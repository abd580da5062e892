from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._results.grouping import Grouping, by_column
from cpm._results.result import Result
from cpm._results.storage import read_result
from cpm._types import Floats, Selection
from cpm.get._fractions import fractions
from cpm.pl._canvas import Canvas
from cpm.pl._colors import group_colors
from cpm.pl._samples import MAX_NAMED, SampleAxis
from cpm.pl._text import legend, note_flat

_MAX_GROUPS = 200


@shared_parameters
def composition(
    adata: AnnData,
    *,
    groupby: str | None = None,
    samples: Selection | None = None,
    by: str | None = None,
    key: str = "cpm",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw each sample's cell types as a stacked bar, in scanpy's colours where `adata` has them.

    The known cells add up to 1. The share of the RNA that none of them explains hangs below the bar, and
    a cross above it marks a poor fit.

    Parameters
    ----------
    adata
        $fitted_density
    groupby
        $groupby
    samples
        $samples
        More than 50 samples are not named, and are sorted by the type that varies most.
    by
        A column of the bulk's `obs` that sorts the samples, and labels them in place of their names.
    key
        $key
    ax
        Where to draw.
    show
        $show

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.pl.composition(adata, by="group", show=False).get_ylabel()
    'Fraction of cells'
    """
    result = read_result(adata, key)
    result.require_fractions("cpm.pl.composition")
    columns = result.select_samples(samples)
    groups = by_column(adata, result, groupby)
    if groupby is not None and not 1 <= (n_groups := len(groups.labels)) <= _MAX_GROUPS:
        raise InputValueError(
            f"groupby={groupby!r} has {n_groups:,} values. Name a column of 1 to {_MAX_GROUPS} groups."
        )
    table = fractions(adata, groupby=groupby, samples=samples, key=key)
    n_samples, n_groups = table.shape
    if n_samples > MAX_NAMED:
        columns = columns[np.argsort(-table.iloc[:, table.var().argmax()].to_numpy(), kind="stable")]
    order = SampleAxis.arrange(result, columns, by)
    heights = table[~table.index.duplicated()].loc[order.names].to_numpy().T

    size = (float(np.clip(0.3 + 0.22 * n_samples, 0.8, 7)), float(np.clip(0.165 * n_groups, 2.6, 3.3)))
    canvas = Canvas(1, ax, size)
    ax = canvas.axes[0]
    handles = [
        _band(ax, top - height, top, color)
        for height, top, color in zip(heights, heights.cumsum(axis=0), group_colors(adata, table.columns), strict=True)
    ][::-1]
    names, bottom = list(table.columns[::-1]), 0.0
    if "unknown" in result.samples:
        unknown = result.samples["unknown"].to_numpy()[order.positions]
        handles.append(_band(ax, -unknown, np.zeros(n_samples), "0.15"))
        names.append("Unknown (share of RNA)")
        bottom = -1.05 * unknown.max()
        ax.axhline(0, color="black", lw=0.8)
        ax.yaxis.set_major_formatter(lambda value, _: f"{round(abs(value), 3):g}")
    if len(poor := np.flatnonzero(result.samples["poor_fit"].to_numpy()[order.positions])):
        handles += ax.plot(poor + 0.5, np.full(len(poor), 1.03), "x", color="C3", ms=4, clip_on=False)
        names.append("Poor fit")
    if groupby is not None and len(split := _split_types(result, groups).intersection(result.flat_types)):
        note_flat(ax, split)
    ax.vlines(order.boundaries(), bottom, 1, colors="black", linewidths=0.8)
    ax.set(xlim=(0, n_samples), ylim=(bottom, 1), ylabel="Fraction of cells")
    order.mark(ax.xaxis)
    legend([ax], handles, names, table.columns.name)
    canvas.finish(show)
    return ax


def _split_types(result: Result, groups: Grouping) -> pd.Index:
    """Return the types that span several groups, whose shares therefore rest on the map of their states."""
    grouped = groups.codes >= 0
    spanned = pd.Series(groups.codes[grouped]).groupby(result.cells.types[grouped]).nunique()
    return result.cells.groups[spanned.index[spanned > 1]]


def _band(ax: Axes, low: Floats, high: Floats, color: Any) -> Artist:
    edges = np.arange(len(low) + 1)
    if len(low) <= MAX_NAMED:
        return ax.bar(edges[:-1] + 0.5, high - low, 0.85, low, color=color, lw=0)[0]
    # One shape per type, because thousands of bars are slow to draw and shimmer.
    low, high = (np.append(values, values[-1]) for values in (low, high))
    return ax.fill_between(edges, low, high, step="post", color=color, lw=0, rasterized=True)
