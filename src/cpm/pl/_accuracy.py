from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import column, numeric, select
from cpm._types import Mask
from cpm.pl._canvas import Canvas
from cpm.pl._text import legend, name_ticks, wrapped

_LABELS = {
    "state_r": "Accuracy within a type (r)",
    "state_error": "Misplaced weight within a type",
    "type_r": "Accuracy of a type's total (r)",
    "map_r": "Accuracy over all cells (r)",
}
# A method looks the same in every plot. Markers tell methods apart without colour.
_STYLES = {
    "density": ("#0072B2", "o"),
    "svr": ("#D55E00", "s"),
    "dcq": ("#009E73", "^"),
    "cibersort": ("#CC79A7", "v"),
    "linear_svr": ("#E69F00", "D"),
    "enrichment": ("#56B4E9", "P"),
    "null": ("0.45", "x"),
}
_OTHER_STYLES = [(color, marker) for marker in "<>ph" for color in ("black", "tab:purple", "tab:brown", "tab:olive")]
_MAX_ROWS = 200


@shared_parameters
def accuracy(
    scores: pd.DataFrame,
    *,
    score: str = "state_r",
    by: str = "group",
    groups: Any = None,
    methods: str | Sequence[str] | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Draw the scores of :func:`cpm.tl.evaluate`, with one standard error to each side.

    Parameters
    ----------
    scores
        One result, or several joined with :func:`pandas.concat`, with a column that tells them apart.
    score
        `"state_r"`, `"state_error"`, `"type_r"` or `"map_r"`.
    by
        The column to compare along. Names get a row each; numbers, such as noise levels, give a curve per method.
        Rows that share a value and a method are averaged, and so are their standard errors.
    groups, methods
        The types and the methods to draw. None means all.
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
    >>> adata, _ = cpm.datasets.pbmc()
    >>> scores = cpm.tl.evaluate(adata, use_rep="X_state", groupby="cell_type", n_splits=2)
    >>> cpm.pl.accuracy(scores, show=False).get_xlabel()
    'Accuracy within a type (r)'
    """
    means, errors = _tabulate(scores, score, by, groups, methods)
    as_curves = by != "group" and means.index.dtype.kind in "iuf"
    if not as_curves and len(means) > _MAX_ROWS:
        raise InputValueError(f"by={by!r} has {len(means):,} values, and the limit is {_MAX_ROWS}. Select fewer.")
    if len(means.columns) > len(_OTHER_STYLES):
        raise InputValueError(f"{len(means.columns)} methods are too many to tell apart. Choose some with methods=.")
    height = np.clip(len(means) * (0.16 + 0.06 * len(means.columns)), 1.5, max(9, 0.17 * len(means)))
    canvas = Canvas(1, ax, (3.4, 2.6 if as_curves else float(height)))
    ax, handles, others = canvas.axes[0], [], iter(_OTHER_STYLES)
    for index, method in enumerate(means.columns):
        color, marker = _STYLES.get(method) or next(others)
        style: dict[str, Any] = {"color": color, "marker": marker, "ms": 4, "elinewidth": 0.8, "zorder": 3 - index / 20}
        if as_curves:
            order = np.argsort(means.index)
            x, y, error = (np.asarray(values)[order] for values in (means.index, means[method], errors[method]))
            handles.append(ax.errorbar(x, y, yerr=error, lw=1.2, **style))
        else:
            rows = np.arange(len(means)) + 0.8 * ((index + 0.5) / len(means.columns) - 0.5)
            handles.append(ax.errorbar(means[method], rows, xerr=errors[method], ls="", **style))

    low, high = np.nanmin(means - errors.fillna(0)), np.nanmax(means + errors.fillna(0))
    high = high if score == "state_error" else 1
    limits = min(low, 0) - 0.04 * high, 1.04 * high or 1
    label = _LABELS.get(score) or wrapped(score)
    if as_curves:
        ax.set(xlabel=wrapped(by), ylabel=label, ylim=limits)
    else:
        ax.set(xlabel=label, xlim=limits, ylim=(len(means) - 0.5, -0.5))
        name_ticks(ax.yaxis, np.arange(len(means)), means.index)
        for row in range(1, len(means), 2):
            ax.axhspan(row - 0.5, row + 0.5, color="0.95", lw=0, zorder=0)
    legend([ax], [handle[0] for handle in handles], means.columns, "Method")
    canvas.finish(show)
    return ax


def _tabulate(
    scores: pd.DataFrame, score: str, by: str, groups: Any, methods: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the means and their errors as values of `by` x methods, both in order of appearance."""
    if not isinstance(scores, pd.DataFrame):
        raise InputTypeError(f"scores must be the DataFrame that cpm.tl.evaluate returns, not {type(scores).__name__}.")
    table = pd.DataFrame(
        {
            "by": column(scores, by, "the columns of scores (by)").to_numpy(),
            # pandas reads the word "null" back from a CSV file as a missing value.
            "method": column(scores, "method", "the columns of scores").astype("string").fillna("null").to_numpy(),
            "mean": numeric(column(scores, score, "the columns of scores (score)"), f"score={score!r}"),
            "error": scores[f"{score}_se"].to_numpy(float) if f"{score}_se" in scores else np.nan,
        }
    )
    keep = _among(table["method"], methods, "methods")
    if groups is not None:
        keep &= _among(column(scores, "group", "the columns of scores"), groups, "cell types (groups)")
    table = table[keep].dropna(subset="by")
    scored = table.dropna(subset="mean")
    if scored.empty:
        raise InputValueError(f"{score!r} is missing in every row, as it has no meaning there. Choose another score.")
    summary = scored.groupby(["by", "method"]).mean().unstack().reindex(table["by"].unique())
    return summary["mean"][scored["method"].unique()], summary["error"][scored["method"].unique()]


def _among(values: pd.Series, chosen: Any, what: str) -> Mask:
    names = pd.Index(values.unique())
    return np.array(values.isin(names[select(names, chosen, what)]))
