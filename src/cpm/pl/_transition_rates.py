from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import numeric
from cpm._inputs.phenotype import read_study
from cpm._types import Floats, Selection
from cpm.pl._canvas import Canvas, Panels
from cpm.pl._colors import ColorScale
from cpm.pl._correlations import draw_rows
from cpm.pl._points import jitter, point_size
from cpm.pl._text import name_ticks
from cpm.tl._associate_table import associate_table


@shared_parameters
def transition_rates(
    rates: pd.DataFrame,
    bulk: AnnData | pd.DataFrame | None = None,
    phenotype: str | None = None,
    *,
    samples: Selection | None = None,
    ax: Panels | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw each sample's transition rates with their medians, and beside them their correlation with a phenotype.

    Parameters
    ----------
    rates
        The result of :func:`cpm.tl.transition_rates`.
    bulk, phenotype, samples
        As in :func:`cpm.tl.associate`. They colour the samples, and add the panel of Pearson correlations. For
        covariates or ranks, pass the result of :func:`cpm.tl.associate_table` to :func:`cpm.pl.association`.
    ax
        Where to draw: one Axes, or two with a phenotype.
    show
        $show

    Returns
    -------
    The Axes, or a list of two with a phenotype.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type", control={"group": "control"})
    >>> rates = cpm.tl.transition_rates(adata, "trajectory", group="Monocytes")
    >>> len(cpm.pl.transition_rates(rates, bulk, "severity", show=False))
    2
    """
    if not isinstance(rates, pd.DataFrame) or rates.empty:
        raise InputTypeError("rates must be the table from cpm.tl.transition_rates, without its residuals.")
    if (bulk is None) != (phenotype is None) or (bulk is None and samples is not None):
        raise InputValueError(
            "Give bulk and phenotype together. Without them, select rows of rates in place of samples."
        )
    values, n_rates = numeric(rates, "rates"), rates.shape[1]
    size = (3.0, 1.0 + 0.3 * min(n_rates, 8) + 0.15 * max(n_rates - 8, 0))
    if phenotype is None:
        canvas = Canvas(1, ax, size)
        _draw_rates(canvas.axes[0], values, rates.columns, color="0.4")
        return canvas.finish(show)

    table = associate_table(rates, bulk, phenotype, samples=samples)
    found = read_study(rates.index, bulk, phenotype, samples=samples, controls=rates.attrs.get("controls", ()))
    measured = found.values[:, 0]
    scale = ColorScale(measured, signed=False, vmin=float(measured.min()), vmax=float(measured.max()))
    canvas = Canvas(2, ax, size)
    left, right = canvas.axes
    _draw_rates(
        left, values[found.samples], rates.columns, c=measured.repeat(n_rates), cmap=scale.cmap, norm=scale.norm
    )
    bar = scale.add_bar([left], table.attrs["phenotype"])
    if found.group_names:
        codes = np.unique(measured).astype(int)
        name_ticks(bar.ax.yaxis, codes, [found.group_names[code] for code in codes])
    draw_rows(right, table, 0.05, "effect" if found.is_omnibus else "r")
    return canvas.finish(show)


def _draw_rates(ax: Axes, rates: Floats, names: pd.Index, **colors: Any) -> None:
    n_samples, rows = len(rates), np.arange(rates.shape[1])
    offsets, size = jitter(n_samples), point_size(n_samples)
    ax.scatter(rates.ravel(), (rows + offsets[:, None]).ravel(), size, lw=0, rasterized=True, **colors)
    ax.vlines(pd.DataFrame(rates).median(), rows - 0.38, rows + 0.38, colors="black", linewidths=1.2)
    ax.set(xlabel="Probability per step", ylabel="Transition", ylim=(len(rows) - 0.4, -0.6))
    name_ticks(ax.yaxis, rows, names)
