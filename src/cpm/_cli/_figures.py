"""The figures that the commands save."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from cpm import pl
from cpm._errors import InputValueError
from cpm._inputs.lookup import NO_STATES, coordinates
from cpm._messages import warn
from cpm._results.result import Result
from cpm.pl._colors import group_colors

_DPI = 150


def write_overview(
    folder: Path, adata: AnnData, result: Result, key: str, basis: str | None, binning: dict[str, Any]
) -> None:
    """Save each standard figure that this result supports."""
    n_dimensions = 0 if result.params["use_rep"] == NO_STATES else result.cells.positions.shape[1]
    plots: dict[str, Callable[..., Any]] = {}
    if result.has_fractions:
        plots["composition.png"] = pl.composition
    if basis is not None or n_dimensions > 1:
        plots["map.png"] = partial(pl.embedding, basis=basis)
    if (coordinates(adata, binning["along"]).shape[1] if "along" in binning else n_dimensions) == 1:
        plots["trajectory.png"] = partial(pl.trajectory, **binning)

    plt.switch_backend("agg")
    for name, plot in plots.items():
        try:
            figure = np.ravel(plot(adata, key=key, show=False))[0].figure
        except InputValueError as error:  # Too many types to draw, say. That is no reason to lose the numbers.
            warn(f"Left out {name}. {error}")
            continue
        figure.savefig(folder / name, dpi=_DPI)
        plt.close(figure)


def write_demo(
    path: Path, adata: AnnData, comparisons: dict[str, tuple[pd.DataFrame, pd.DataFrame]], title: str
) -> None:
    """Save the map of the example above its comparisons with the truth, each a pair of samples x types."""
    plt.switch_backend("agg")
    figure = plt.figure(figsize=(11, 7), layout="constrained")
    top, bottom = np.ravel(np.array(figure.subfigures(2, 1)))
    left, *maps = top.subplots(1, 3)
    pl.composition(adata, by="group", ax=left, show=False)
    pl.embedding(adata, "umap", average="group", ax=maps, show=False)
    *scatters, right = bottom.subplots(1, 3)
    for ax, (name, (true, estimated)) in zip(scatters, comparisons.items(), strict=True):
        _against_truth(ax, true, estimated, group_colors(adata, true.columns))
        ax.set(xlabel=f"True {name}", ylabel=f"Estimated {name}")
    scatters[0].legend(frameon=False, fontsize="small")
    pl.trajectory(
        adata, "trajectory", groups="Monocytes", by="group", spacing="count", kind="heatmap", ax=right, show=False
    )
    for ax in (left, *maps, *scatters, right):
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=_DPI, metadata={"Title": title})
    plt.close(figure)


def _against_truth(ax: Axes, true: pd.DataFrame, estimated: pd.DataFrame, colors: Any) -> None:
    for name, color in zip(true.columns, colors, strict=True):
        ax.scatter(true[name], estimated[name], s=14, color=color, lw=0, label=name)
    limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(limits, limits, color="0.6", lw=0.8, zorder=0)
    ax.set(xlim=limits, ylim=limits)
