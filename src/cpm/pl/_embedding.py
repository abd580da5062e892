from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.cells import Cells
from cpm._results.result import FOLD_CHANGE, FRACTION, Result
from cpm._results.storage import read_result
from cpm._results.within import EACH_TYPE, Within, read_within
from cpm._types import Floats, Ints, Selection
from cpm.pl._canvas import MAX_PANELS, Canvas, Panels
from cpm.pl._colors import ColorScale, unit_label
from cpm.pl._plane import Plane, Surface
from cpm.pl._samples import annotation, few_groups, group_means
from cpm.pl._text import note_flat, wrapped

_MAX_UNASKED_PANELS = 12
_MAX_SELECTED_PANELS = 48
_ROOM_FOR_NOTE = 0.15


@shared_parameters
def embedding(
    adata: AnnData,
    basis: str | None = None,
    *,
    samples: Selection | None = None,
    average: bool | str | None = None,
    groups: Any = None,
    within: Any = None,
    compare: bool | None = None,
    labels: bool = True,
    surface: bool = False,
    size: float | None = None,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    ncols: int | None = None,
    key: str = "cpm",
    ax: Panels | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw the map over an embedding of the reference cells, with one colour scale for all panels.

    Of more than 50,000 cells, a random sample of about that many is drawn, with at least 500 of each type.

    Parameters
    ----------
    adata
        $fitted
    basis
        An `obsm` key, with or without `X_`. None means the UMAP or t-SNE if there is one, and otherwise the
        state space, which comes first for a single type in two dimensions. Types that would cover each other there
        are then set side by side, each on its own scale.
    samples
        Names, a boolean mask, or `{column: value}` of the bulk's `obs`. None means all but the controls,
        or all where `average` names a column.
    average
        False draws a panel for each sample, True their mean, and a column of the bulk's `obs` the mean of each of
        its groups. A column of more than 12 different numbers is cut into thirds.
        None draws each of up to 12 samples (48 if `samples` is given), and the mean of more.
        Fold changes are averaged before their log is taken, so the controls' mean is zero.
    groups
        The cell types to colour. None means all.
    within
        $within With `"type"`, fractions are drawn as multiples of the state's share in the reference.
    compare
        For fractions. True draws each panel's log2 fold change against the mean of all the map's samples. A panel
        that is itself that mean shows the states within each type instead, as `within="type"` does. False draws
        the fraction that each cell stands for, which is high wherever the reference has few cells. None means True,
        unless `within`, `vmin` or `vmax` is set.
    labels
        Name the types on the first panel, if there are 2 to 30.
    surface
        Draw a smooth surface over the region that the cells occupy. In the state space it is the model itself,
        as :func:`cpm.tl.extrapolate` gives it. In another embedding, or with types side by side, it averages nearby
        cells of one type.
    size
        The area of a point, in square points.
    cmap, vmin, vmax
        The colour scale. By default it is diverging for signed units, and covers 99.5% of the values.
        Losses of more than eightfold do not widen it.
    ncols
        $ncols
    key
        $key
    ax
        $panels
    show
        $show

    Returns
    -------
    The Axes, or a list of them if there are several panels.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> len(cpm.pl.embedding(adata, "umap", average="group", show=False))
    2
    """
    result = read_within(read_result(adata, key), within)
    plane = Plane.choose(adata, result, basis).thinned(result)
    rows = plane.rows(result, groups)
    plane = plane.untangled(result, rows)
    columns, panel_of, titles = _panels(result, samples, average)
    compare = (within is None and vmin is None and vmax is None) if compare is None else compare
    everyone = result.select_samples(None)
    against_mean = compare and result.unit == FRACTION
    if against_mean and len(titles) == 1 and len(np.unique(columns)) == len(everyone):
        against_mean, result = False, read_within(result, EACH_TYPE) if within is None else result
    cells = Cells(result.cells.types[rows], result.cells.positions[rows], result.cells.groups)
    pixels = Surface(plane.points[rows]) if surface else None
    if pixels and plane.is_state_space:
        cells = Cells(cells.types[pixels.nearest], pixels.points, cells.groups)
    values = _means(result, cells, columns, panel_of)
    label = "Fraction per reference cell" if result.unit == FRACTION else None
    if against_mean:
        tiny = np.finfo(values.dtype).tiny
        values = np.log2(values + tiny) - np.log2(_means(result, cells, everyone, np.zeros_like(everyone)) + tiny)
        label = "log2 fold change against the mean of all samples"
    elif label and isinstance(result, Within) and result.is_per_type:
        # A cell of a rare type is a large share of it, and would outshine all others.
        values *= result.require_fractions("within").cells_per_type()[cells.types, None]
        label = "Share over that in the reference"
    if pixels and not plane.is_state_space:
        values = pixels.region.smoother(pixels.points, cells.types) @ values

    signed, fold_changes = against_mean or result.unit != FRACTION, against_mean or result.unit == FOLD_CHANGE
    scale = ColorScale(values, signed=signed, fold_changes=fold_changes, cmap=cmap, vmin=vmin, vmax=vmax)
    canvas = Canvas(len(titles), ax, plane.panel_size, ncols=ncols)
    for panel, title, panel_values in zip(canvas.axes, titles, values.T, strict=True):
        if pixels:
            pixels.draw(panel, panel_values, scale)
        else:
            plane.scatter(panel, rows, panel_values, scale, size)
        plane.frame(panel)
        panel.set_title(wrapped(title), fontsize="medium")
    if len(flat := result.flat_types.intersection(cells.groups[np.unique(cells.types)])):
        for panel in canvas.axes:
            low, high = panel.get_ylim()
            panel.set_ylim(low - _ROOM_FOR_NOTE * (high - low), high)
        note_flat(canvas.axes[0], flat)
    if labels:
        plane.name_types(canvas.axes[0], result, rows)
    plane.label(canvas)
    scale.add_bar(canvas.axes, unit_label(result, label))
    return canvas.finish(show)


def _panels(result: Result, samples: Selection | None, average: bool | str | None) -> tuple[Ints, Ints, list[Any]]:
    """Return the samples to draw, each one's panel, and the panels' titles."""
    columns = result.select_samples(samples)
    if isinstance(average, str):
        codes, labels = few_groups(annotation(result, average).iloc[columns])
        if not 1 <= len(labels) <= _MAX_SELECTED_PANELS:
            raise InputValueError(
                f"average={average!r} has {len(labels):,} values in these samples. "
                f"Name a column of 1 to {_MAX_SELECTED_PANELS} groups."
            )
        columns, codes = columns[codes >= 0], codes[codes >= 0]
        return columns, codes, [f"{label} (n = {n:,})" for label, n in zip(labels, np.bincount(codes), strict=True)]
    if samples is None and len(result.controls) < len(columns):
        columns = np.setdiff1d(columns, result.controls)
    if average is None:
        average = len(columns) > (_MAX_UNASKED_PANELS if samples is None else _MAX_SELECTED_PANELS)
    if average and len(columns) > 1:
        return columns, np.zeros(len(columns), np.intp), [f"Mean of {len(columns):,} samples"]
    if len(columns) > MAX_PANELS:
        raise InputValueError(
            f"{len(columns):,} samples exceed the limit of {MAX_PANELS} panels. Set samples or average."
        )
    return columns, np.arange(len(columns)), result.samples.index[columns].tolist()


def _means(result: Result, cells: Cells, columns: Ints, panel_of: Ints) -> Floats:
    """Return cells x panels, without ever holding all the samples."""
    means = np.empty((len(cells.types), panel_of.max() + 1), np.float32)
    for part, values in result.blocks(columns, cells=cells):
        means[part] = group_means(values, panel_of, result.unit)
    return means
