from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._results.associations import Association, read_association
from cpm._results.trajectory import read_trajectory
from cpm.get._association_bins import association_bins
from cpm.get._association_trend import association_trend
from cpm.pl._canvas import MAX_PANELS, Canvas, Panels
from cpm.pl._colors import ColorScale, unit_label
from cpm.pl._correlations import INTERVALS, draw_curve, draw_grid, draw_rows, r_label, r_limits
from cpm.pl._plane import Plane
from cpm.pl._text import wrapped

_CURVE_SIZE = (2.5, 2.1)


@shared_parameters
def association(
    data: AnnData | pd.DataFrame,
    phenotype: str | None = None,
    along: str | None = None,
    *,
    basis: str | None = None,
    groups: Any = None,
    n_bins: int = 9,
    spacing: Literal["width", "count"] = "width",
    value: Literal["r", "effect"] | None = None,
    max_fdr: float | None = None,
    sections: tuple[float, float] | None = None,
    size: float | None = None,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    ncols: int | None = None,
    key: str = "cpm",
    ax: Panels | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw correlations with a phenotype: along a trajectory, over an embedding, or from a table.

    Along a trajectory, each cell type gets a panel with its bins' mean r (line), the 95% interval of that mean
    (band), the sd over its cells (bars) and the p-value of the trend.

    Parameters
    ----------
    data
        The result of :func:`cpm.tl.associate`. Or a table from :func:`cpm.tl.associate_table`,
        :func:`cpm.get.association_totals` or another of the study's getters: bins of one coordinate make a curve,
        bins of two make a grid with a cross-section along each, and anything else makes a row for each entry.
    phenotype
        $phenotype
    along, basis
        A trajectory as in :func:`cpm.pl.trajectory`, or an embedding as in :func:`cpm.pl.embedding`.
        With neither, a state space of one dimension is the trajectory, and otherwise an embedding is drawn.
    groups
        $drawn_groups
    n_bins, spacing
        The trajectory's bins, of equal `"width"` or with an equal `"count"` of reference cells.
    value
        What a table's rows show. `"effect"` draws a row for each entry of any table, with its 95% interval. None means
        r if the table has an interval for it, and otherwise the effect.
    max_fdr
        Cells of an embedding above this false discovery rate are grey (None: no cell is), and a table's rows above
        it are hollow (None: 0.05).
    sections
        The point of a grid that the cross-sections pass through. None means the strongest bin.
    size, cmap, vmin, vmax
        The points' area in an embedding, and the colour scale of an embedding or a grid.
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
    >>> cpm.tl.associate(adata, bulk, "severity")
    >>> cpm.pl.association(adata, "severity", "trajectory", groups="Monocytes", show=False).get_ylabel()
    'r with severity'
    """
    colors = {"cmap": cmap, "vmin": vmin, "vmax": vmax}
    if isinstance(data, pd.DataFrame):
        return _table(data, value, ax, 0.05 if max_fdr is None else max_fdr, sections, colors).finish(show)
    if value not in (None, "r"):
        raise InputValueError(
            "Only tables have effects. Pass one, as from cpm.get.association_totals or association_bins."
        )
    if along is not None and basis is not None:
        raise InputValueError("Give either along (a trajectory) or basis (an embedding), not both.")
    found = read_association(data, key, phenotype)
    if basis is not None or (along is None and found.result.cells.positions.shape[1] > 1):
        return _embedding(data, found, basis, groups, max_fdr, size, ax, colors).finish(show)

    path = read_trajectory(data, found.result, along, groups)
    trend = association_trend(data, found.name, along, groups=groups, key=key)
    tables = [
        association_bins(data, found.name, along, group=[name], n_bins=n_bins, spacing=spacing, key=key)
        for name in path.types
    ]
    return draw_trends(found, path.name, trend, tables, ax=ax, ncols=ncols, show=show)


def draw_trends(
    found: Association,
    along: str,
    trend: pd.DataFrame,
    tables: list[pd.DataFrame],
    *,
    ax: Panels | None = None,
    ncols: int | None = None,
    show: bool | None,
) -> Axes | list[Axes]:
    """Draw a panel for each row of `trend`, from that type's table of bins."""
    canvas, limits = Canvas(len(tables), ax, _CURVE_SIZE, ncols=ncols), r_limits(*tables)
    for index, (panel, table) in enumerate(zip(canvas.axes, tables, strict=True)):
        draw_curve(panel, table, limits)
        panel.set_title(wrapped(trend.index[index], 24), fontsize="medium")
        panel.tick_params(labelleft=canvas.starts_row(index))
        # A line leaves free the bottom corner under its high end.
        slope, pval = trend[["slope", "pval"]].iloc[index]
        x, side = (0.03, "left") if slope < 0 else (0.97, "right")
        text = f"trend p = {pval:.2g}" if np.isfinite(pval) else "no trend to test"
        if not trend["resolved"].fillna(True).iloc[index]:
            text += "\nmay be another type's"
        if trend.index[index] in found.whole.flat_types:
            text += "\nlittle evidence on states"
        panel.text(x, 0.03, text, ha=side, transform=panel.transAxes, fontsize="small")
    canvas.label(along, unit_label(found.result, r_label(trend)))
    return canvas.finish(show)


def _embedding(
    adata: AnnData,
    found: Association,
    basis: str | None,
    groups: Any,
    max_fdr: float | None,
    size: float | None,
    ax: Panels | None,
    colors: dict[str, Any],
) -> Canvas:
    plane = Plane.choose(adata, found.result, basis)
    rows = plane.rows(found.result, groups)
    plane = plane.untangled(found.result, rows)
    r = found.per_cell(adata, "r")[rows]
    scale = ColorScale(r, signed=not found.study.is_omnibus, **colors)
    if max_fdr is not None:
        r = np.where(found.per_cell(adata, "fdr")[rows] <= max_fdr, r, np.nan)
    canvas = Canvas(1, ax, plane.panel_size)
    plane.scatter(canvas.axes[0], rows, r, scale, size)
    plane.frame(canvas.axes[0])
    if max_fdr is not None:
        canvas.axes[0].set_title(f"Coloured: FDR ≤ {max_fdr:g}", fontsize="medium")
    plane.name_types(canvas.axes[0], found.result, rows)
    plane.label(canvas)
    scale.add_bar(canvas.axes, unit_label(found.result, f"r with {found.study.label}"))
    return canvas


def _table(
    table: pd.DataFrame, value: str | None, ax: Panels | None, max_fdr: float, sections: Any, colors: dict[str, Any]
) -> Canvas:
    if value not in (None, *INTERVALS):
        raise InputValueError(f"value must be 'r', 'effect' or None, not {value!r}.")
    if value is None:
        value = "effect" if "effect" in table and ("lower" not in table or table["lower"].isna().all()) else "r"
    if not {value, *INTERVALS[value], "fdr", *["contrast"] * (value == "effect")} <= set(table.columns) or table.empty:
        wanted = "correlations" if value == "r" else "effects"
        raise InputValueError(f"This is not a table of {wanted}. Make one with cpm.tl.associate_table.")
    if sections is not None and np.shape(sections) != (2,):
        raise InputValueError(f"sections must be one point, as (x, y), not {sections!r}.")
    kinds = [table.index.get_level_values(level).dtype.kind for level in range(table.index.nlevels)]
    if value == "r" and kinds == ["f", "f"]:
        canvas = Canvas(3, ax, (2.8, 2.4))
        draw_grid(canvas, table, sections, **colors)
    elif value == "r" and kinds == ["f"]:
        canvas = Canvas(1, ax, _CURVE_SIZE)
        draw_curve(canvas.axes[0], table, r_limits(table))
        canvas.label(table.index.name or "State", r_label(table))
    else:
        if len(table) > MAX_PANELS:
            raise InputValueError(
                f"{len(table):,} rows are too many to name. Select up to {MAX_PANELS}, as with table.head."
            )
        canvas = Canvas(1, ax, (2.6, 0.5 + 0.18 * len(table)))
        draw_rows(canvas.axes[0], table, max_fdr, value)
    return canvas
