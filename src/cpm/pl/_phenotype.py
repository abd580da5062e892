from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.phenotype import read_study, with_permutations
from cpm._inputs.state_table import read_states
from cpm._inputs.study import Study
from cpm._stats.groups import members
from cpm._types import Floats, Selection
from cpm.pl._canvas import MAX_PANELS, Canvas, Panels
from cpm.pl._colors import UNIT_LABELS, palette
from cpm.pl._correlations import COLOR
from cpm.pl._points import jitter, point_size
from cpm.pl._text import joined, legend, name_ticks, wrapped
from cpm.tl._associate_table import associate_states

_HALVES = {"Up to the median": "#2166ac", "Above the median": COLOR}


@shared_parameters
def phenotype(
    table: pd.DataFrame | pd.Series,
    bulk: AnnData | pd.DataFrame,
    phenotype: str,
    *,
    samples: Selection | None = None,
    covariates: str | Sequence[str] | None = None,
    contrast: Sequence[Any] | None = None,
    subject: str | None = None,
    event: str | None = None,
    ncols: int | None = None,
    ax: Panels | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Draw fractions or mean states against a phenotype, with a panel for each column of a table.

    Groups get boxes with a point for each sample, and a measurement gets a scatter with its least-squares line. With
    `subject`, lines join the samples of each subject whose phenotype varies. With `event`, the panel holds
    Kaplan-Meier curves of the samples above and below the median. Each title has the p-value of
    :func:`cpm.tl.associate_table`, which for survival uses the values themselves and not their halves.

    Parameters
    ----------
    table
        Samples x states, as from :func:`cpm.get.fractions` or :func:`cpm.get.mean_state`, or one column of it.
    bulk, phenotype, samples, contrast, subject, event
        As in :func:`cpm.tl.associate`.
    covariates
        These adjust the p-value. The values are drawn as they are.
    ncols
        $ncols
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
    >>> cpm.pl.phenotype(cpm.get.mean_state(adata, "trajectory")["Monocytes"], bulk, "group", show=False).get_ylabel()
    'Mean trajectory'
    """
    states = read_states(table)
    if len(states.names) > MAX_PANELS:
        raise InputValueError(f"{len(states.names):,} columns exceed the limit of {MAX_PANELS} panels. Select fewer.")
    study = read_study(
        states.samples,
        bulk,
        phenotype,
        samples=samples,
        covariates=covariates,
        contrast=contrast,
        subject=subject,
        event=event,
        controls=states.controls,
    )
    pvals = associate_states(states, with_permutations(study, "pearson", None, 0, len(states.names)), 2)["pval"]
    canvas = Canvas(len(states.names), ax, (max(2.1, 0.3 * len(study.group_names)), 2.1), ncols=ncols)
    for panel, name, values, pval in zip(canvas.axes, states.names, states.values[study.samples].T, pvals, strict=True):
        if study.is_survival:
            _draw_survival(panel, values, study)
        else:
            _draw_samples(panel, values, study)
        verdict = f"{'adjusted ' * bool(study.covariates)}p = {pval:.2g}" if np.isfinite(pval) else "not tested"
        panel.set_title(f"{wrapped(joined(name), 24)}\n{verdict}", fontsize="medium")
    if study.is_survival:
        legend(canvas.axes, canvas.axes[0].lines[::2], _HALVES)
    unit = UNIT_LABELS.get(states.unit or "") or states.unit or "Value"
    canvas.label(phenotype, f"Event-free share ({event})" if study.is_survival else unit[0].upper() + unit[1:])
    return canvas.finish(show)


def _draw_samples(ax: Axes, values: Floats, study: Study) -> None:
    known, size = np.isfinite(values), point_size(len(values))
    x, is_paired = study.values[:, 0], study.linear_design.clusters is not None
    if study.group_names:
        shown, places = np.unique(x.astype(int), return_inverse=True)
        groups = [values[known & (places == place)] for place in range(len(shown))]
        lines = {"color": "0.25", "lw": 0.9}
        ax.boxplot(groups, positions=range(len(shown)), widths=0.7, showfliers=False, showcaps=False, medianprops=lines)
        name_ticks(ax.xaxis, range(len(shown)), [study.group_names[code] for code in shown])
        colors, x = np.array(palette(len(shown)))[places], places + jitter(len(x)) * (not is_paired)
        ax.scatter(x, values, size, colors, lw=0, zorder=3, rasterized=True)
    else:
        ax.scatter(x, values, size, "0.3", lw=0, zorder=3, rasterized=True)
        if not is_paired and len(np.unique(x[known])) > 1:
            ax.plot(*np.polynomial.Polynomial.fit(x[known], values[known], 1).linspace(2), color=COLOR, lw=1.2)
    if is_paired:
        paths = [rows[np.argsort(x[rows], kind="stable")] for rows in members(study.subjects)]
        segments = [np.column_stack([x[rows], values[rows]]) for rows in paths]
        alpha = float(np.clip(3 / np.sqrt(len(paths)), 0.03, 0.7))
        ax.add_collection(LineCollection(segments, colors="0.5", lw=0.6, alpha=alpha, rasterized=True))


def _draw_survival(ax: Axes, values: Floats, study: Study) -> None:
    from scipy.stats import CensoredData, ecdf  # scipy.stats takes half a second to import

    (times, events), values = study.outcome, study.linear_design.units(values[None])[0]
    median = np.nanmedian(values) if np.isfinite(values).any() else np.nan
    for half, color in zip((values <= median, values > median), _HALVES.values(), strict=True):
        steps, censored = np.unique(np.append(0, times[half])), times[half & (events == 0)]
        curve = (
            ecdf(CensoredData.right_censored(times[half], events[half] == 0)).sf.evaluate
            if half.any()
            else np.ones_like
        )
        ax.step(steps, curve(steps), where="post", color=color, lw=1.3)
        ax.plot(censored, curve(censored), "|", color=color, ms=4, mew=0.7)
    ax.set(xlim=(0, None), ylim=(0, 1.03))
