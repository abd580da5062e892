import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from cpm._docs import shared_parameters
from cpm._results.observed import fit_tables
from cpm._results.storage import read_result
from cpm._types import Selection
from cpm.pl._canvas import Canvas, Panels
from cpm.pl._text import name_points, wrapped

_UNASKED_PANELS = 4
_PANEL_SIZE = (2.4, 2.4)


@shared_parameters
def fit(
    adata: AnnData,
    bulk: AnnData | pd.DataFrame,
    *,
    samples: Selection | None = None,
    n_labels: int = 3,
    ncols: int | None = None,
    key: str = "cpm",
    ax: Panels | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw each gene's observed against its fitted expression, one panel per sample.

    A wide but even cloud is the platform's bias, and is normal. Genes far above it name what the reference lacks.

    Parameters
    ----------
    adata
        $fitted_density
    bulk
        $same_bulk
    samples
        Names, a boolean mask, or `{column: value}` of the bulk's `obs`. None means the four that fit worst.
    n_labels
        How many genes to circle and name, of those that exceed the fit most.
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
    >>> len(cpm.pl.fit(adata, bulk, show=False))
    4
    """
    result = read_result(adata, key)
    result.require_fractions("cpm.pl.fit")
    table = result.samples
    columns = result.select_samples(samples)
    if samples is None:
        columns = np.lexsort([table["fit_r"], ~table["poor_fit"]])[:_UNASKED_PANELS]
    observed, fitted = (logs.to_numpy() for logs in fit_tables(result, bulk, columns))
    limits = (min(observed.min(), fitted.min()) - 0.1, max(observed.max(), fitted.max()) + 0.1)

    size = float(np.clip(12_000 / len(result.genes), 2, 16))
    canvas = Canvas(len(columns), ax, _PANEL_SIZE, ncols=ncols)
    for panel, column, x, y in zip(canvas.axes, columns, fitted, observed, strict=True):
        row = table.iloc[column]
        panel.axline((0, 0), slope=1, color="black", lw=0.8)
        panel.scatter(x, y, s=size, lw=0, alpha=0.45, color="C3" if row["poor_fit"] else "C0", rasterized=True)
        named = np.argsort(x - y)[: max(n_labels, 0)]
        panel.scatter(x[named], y[named], s=14, lw=0.7, facecolors="none", edgecolors="black")
        verdict = ", poor fit" if row["poor_fit"] else ""
        panel.set_title(f"{wrapped(table.index[column])}\nr = {row['fit_r']:.2f}{verdict}", fontsize="medium")
        panel.set(xlim=limits, ylim=limits)
        name_points(panel, np.column_stack([x, y])[named], result.genes.index[named], _PANEL_SIZE, aside=True)
    canvas.label("Fitted (log10, relative)", "Observed (log10, relative)")
    return canvas.finish(show)
