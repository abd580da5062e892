"""The page's figures, as PNG files in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cpm import pl
from cpm._errors import InputValueError
from cpm._messages import warn
from cpm._report._contents import MAX_FDR, Contents, Tested
from cpm._results.result import FRACTION
from cpm.pl._association import draw_trends
from cpm.pl._canvas import Canvas
from cpm.pl._samples import MAX_NAMED
from cpm.pl._text import name_ticks

DPI = 150


@dataclass(frozen=True)
class Picture:
    """A figure and its width in inches, or the reason why there is none."""

    png: bytes = b""
    width: float = 0
    problem: str = ""


def picture(name: str, plot: Callable[..., Any]) -> Picture:
    """Draw a plot without showing it."""
    with plt.ioff():
        try:
            figure = np.ravel(plot(show=False))[0].figure
        except InputValueError as error:  # Too many types to draw, say. That is no reason to lose the numbers.
            warn(f"Left out {name}. {error}")
            return Picture(problem=str(error))
        try:
            # Left to `savefig`, the layout would cost a whole drawing more.
            figure.set_dpi(DPI)
            figure.get_layout_engine().execute(figure)
            figure.set_layout_engine(None)
            figure.savefig(stream := BytesIO(), format="png", dpi=DPI)
        finally:
            plt.close(figure)
    return Picture(stream.getvalue(), figure.get_figwidth())


def overview(contents: Contents) -> dict[str, Picture]:
    """Draw each standard figure that this result supports."""
    result, view, by = contents.result, contents.view, contents.by
    plots: dict[str, Callable[..., Any]] = {}
    if result.has_fractions:
        plots["composition"] = partial(pl.composition, by=by)
    if view.basis is not None or contents.n_dimensions > 1:
        plots["map"] = partial(pl.embedding, basis=view.basis, average=by)
    if contents.n_binned_dimensions == 1:
        # Groups compare best as their mean lines, and a rare type's states show only as shares of that type.
        grouped: dict[str, Any] = {"by": by, "kind": "lines", "within": "type" if result.unit == FRACTION else None}
        plots["trajectory"] = partial(pl.trajectory, **view.binning, **({} if by is None else grouped))
    return {
        name: picture(f"{name}.png", partial(plot, contents.adata, key=contents.key)) for name, plot in plots.items()
    }


def of_fit(contents: Contents) -> dict[str, Picture]:
    """Draw how well the reference explains the samples."""
    plots: dict[str, Callable[..., Any]] = {}
    if "unknown_upper" in contents.result.samples:
        plots["unknown"] = partial(_unknown, contents.result.samples)
    if contents.bulk is not None and contents.result.has_fractions:
        plots["genes"] = partial(pl.fit, contents.adata, contents.bulk, key=contents.key)
    return {name: picture(f"the figure of the fit's {name}", plot) for name, plot in plots.items()}


def of_test(contents: Contents, tested: Tested) -> dict[str, Picture]:
    """Draw the effects on whole types, and the states that go with the phenotype."""
    plots: dict[str, Callable[..., Any]] = {}
    association, view = tested.association, contents.view
    if tested.tables["totals"]["effect"].notna().any():
        plots["totals"] = partial(pl.association, tested.tables["totals"], value="effect")
    if "trend" in tested.tables:
        along = view.binning.get("along", contents.result.params["use_rep"])
        plots["trend"] = partial(draw_trends, association, along, tested.tables["trend"], list(tested.bins.values()))
    elif contents.n_dimensions > 1 or (contents.n_dimensions and view.basis is not None):
        plots["cells"] = partial(
            pl.association, contents.adata, association.name, basis=view.basis, max_fdr=MAX_FDR, key=contents.key
        )
    return {name: picture(f"the figure of the test's {name}", plot) for name, plot in plots.items()}


def _unknown(samples: pd.DataFrame, *, show: bool) -> Axes | list[Axes]:
    samples = samples.sort_values("unknown", ascending=False, kind="stable")
    named, x = len(samples) <= MAX_NAMED, np.arange(len(samples))
    canvas = Canvas(1, None, (float(np.clip(0.22 * len(samples), 1.5, 7)), 2))
    ax, colors = canvas.axes[0], np.where(samples["poor_fit"], "C3", "C0").tolist()
    ax.vlines(x, 100 * samples["unknown_lower"], 100 * samples["unknown_upper"], colors="0.85")
    ax.scatter(
        x, 100 * samples["unknown"], np.where(samples["poor_fit"] | named, 16, 4), colors, lw=0, zorder=3, clip_on=False
    )
    name_ticks(ax.xaxis, x if named else [], samples.index if named else [])
    ax.set(xlim=(-0.5, len(x) - 0.5), ylim=(0, None))
    canvas.label("Sample" if named else f"{len(x):,} samples", "Unknown (% of RNA)")
    return canvas.finish(show)
