"""Draw a table of correlations: as a curve, a grid with cross-sections, or a row for each group."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cpm.pl._canvas import Canvas
from cpm.pl._colors import MISSING, ColorScale
from cpm.pl._text import joined, name_ticks, wrapped

COLOR = "#b2182b"
INTERVALS = {"r": ("lower", "upper"), "effect": ("effect_lower", "effect_upper")}


def r_label(table: pd.DataFrame) -> str:
    """Name the axis of correlations."""
    return f"r with {table.attrs.get('phenotype', 'the phenotype')}"


def r_limits(*tables: pd.DataFrame) -> tuple[float, float]:
    """Return one range about zero for these tables, never so narrow that weak correlations look strong."""
    ends = [table[["r", "lower", "upper"]].abs().max(axis=1).fillna(0) for table in tables]
    bars = [(table["r"].abs() + table["sd"]).fillna(0) for table in tables if "sd" in table]
    reach = 1.1 * max(0.5, *(values.max() for values in ends + bars))
    return -min(reach, 1.05), min(reach, 1.05)


def draw_curve(ax: Axes, table: pd.DataFrame, limits: tuple[float, float]) -> None:
    """Draw r along a numeric index: its 95% interval as a band, and the sd over cells, if any, as bars."""
    table = table[table["r"].notna()]
    positions = table.index.to_numpy(float)
    ax.plot(positions, table["r"], "o-", color=COLOR, ms=3.5)
    ax.fill_between(positions, table["lower"], table["upper"], color=COLOR, alpha=0.15, lw=0)
    if "sd" in table:
        ax.vlines(positions, table["r"] - table["sd"], table["r"] + table["sd"], colors=COLOR, linewidths=1)
    ax.axhline(0, color="0.6", lw=0.6, zorder=0)
    ax.set_ylim(limits)
    ax.locator_params(nbins=5)


def draw_rows(ax: Axes, table: pd.DataFrame, max_fdr: float, value: str = "r") -> None:
    """Draw each row's r or effect and its 95% interval, with a filled point where it is a discovery."""
    rows, (lower, upper) = np.arange(len(table)), INTERVALS[value]
    names = list(map(joined, table.index))
    if value == "r":
        ax.set(xlim=r_limits(table), xlabel=wrapped(r_label(table)))
    elif table["contrast"].nunique() > 1:  # Each row has its own group against the baseline.
        measure, _, contrasts = (part for _, part in table["contrast"].str.partition(", ").items())
        names = [
            f"{joined((name,))}: {own}" if isinstance(own, str) else name
            for name, own in zip(names, contrasts, strict=True)
        ]
        ax.set_xlabel(wrapped(measure.dropna().iloc[0]))
    else:
        ax.set_xlabel(wrapped("".join(table["contrast"].dropna().iloc[:1])))
    ax.scatter(table[value], rows, 26, np.where(table["fdr"] <= max_fdr, COLOR, "white"), ec=COLOR, zorder=3)
    ax.hlines(rows, table[lower], table[upper], colors=COLOR, linewidths=1)
    ax.axvline(0, color="0.6", lw=0.6, zorder=0)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.set_title(f"Filled: FDR ≤ {max_fdr:g}", fontsize="small", loc="right")
    name_ticks(ax.yaxis, rows, names)


def draw_grid(canvas: Canvas, table: pd.DataFrame, sections: Any, **colors: Any) -> None:
    """Draw r over two coordinates, then along each one through the bin nearest `sections`."""
    grid, along_x, along_y = canvas.axes
    r = table["r"].unstack(0)
    x_name, y_name = (wrapped(name or "") for name in table.index.names)
    if sections is None:
        sections = table["r"].abs().fillna(0).idxmax()
    x, y = (steps[np.abs(steps - cut).argmin()] for steps, cut in zip((r.columns, r.index), sections, strict=True))

    scale = ColorScale(r.to_numpy(), signed=True, **colors)
    cmap = scale.cmap.with_extremes(bad=MISSING)
    grid.pcolormesh(r.columns, r.index, r.to_numpy(), cmap=cmap, norm=scale.norm, rasterized=True)
    grid.axhline(y, color="black", lw=0.8, ls="--")
    grid.axvline(x, color="black", lw=0.8, ls="--")
    grid.set(xlabel=x_name, ylabel=y_name)
    scale.add_bar([grid], r_label(table))
    for ax, level, cut, name, other in ((along_x, 1, y, x_name, y_name), (along_y, 0, x, y_name, x_name)):
        draw_curve(ax, table.xs(cut, level=level), r_limits(table))
        ax.set(xlabel=name, ylabel=wrapped(r_label(table)))
        ax.set_title(f"{other} = {cut:.3g}", fontsize="medium")
