"""The figure of `cpm demo`."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from cpm import pl
from cpm._report._figures import DPI
from cpm.pl._colors import group_colors


def write_demo(
    path: Path, adata: AnnData, comparisons: dict[str, tuple[pd.DataFrame, pd.DataFrame]], title: str
) -> None:
    """Save the map of the example above its comparisons with the truth, each a pair of samples x types."""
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
    figure.savefig(path, dpi=DPI, metadata={"Title": title})
    plt.close(figure)


def _against_truth(ax: Axes, true: pd.DataFrame, estimated: pd.DataFrame, colors: Any) -> None:
    for name, color in zip(true.columns, colors, strict=True):
        ax.scatter(true[name], estimated[name], s=14, color=color, lw=0, label=name)
    limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(limits, limits, color="0.6", lw=0.8, zorder=0)
    ax.set(xlim=limits, ylim=limits)
