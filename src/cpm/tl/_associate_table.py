from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.phenotype import read_study, with_permutations
from cpm._inputs.state_table import StateTable, read_states
from cpm._inputs.study import Study
from cpm._limits import check_size
from cpm._messages import listing, logger
from cpm._results.associations import as_table
from cpm._results.result import FOLD_CHANGE, FRACTION
from cpm._stats.association import of_rows
from cpm._types import Seed, Selection

# Tables from a map are float32 sums, so differences below this share of a column's size are rounding.
_ROUNDING = 1e-6


@shared_parameters
def associate_table(
    table: pd.DataFrame | pd.Series,
    bulk: AnnData | pd.DataFrame,
    phenotype: str,
    *,
    samples: Selection | None = None,
    covariates: str | Sequence[str] | None = None,
    contrast: Sequence[Any] | None = None,
    subject: str | None = None,
    event: str | None = None,
    fold_change: bool | None = None,
    method: Literal["pearson", "spearman"] = "pearson",
    n_permutations: int | None = None,
    n_bootstraps: int = 100,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Correlate each column of a table with a phenotype, as :func:`cpm.tl.associate` does for cells.

    Parameters
    ----------
    table
        Samples x states, indexed by sample name: measured cells from :func:`cpm.get.event_shares`, rates from
        :func:`cpm.tl.transition_rates`, or any other numbers. Samples that are NaN throughout are left out.
    bulk, phenotype, samples, covariates, contrast, subject, event, method, rng
        As in :func:`cpm.tl.associate`.
    fold_change
        Whether effects are log2 fold changes, or differences in the table's own unit. None gives fold changes for
        the fractions that come from `cpm.get`.
    n_permutations
        The smallest p-value is 1 / (`n_permutations` + 1). None means 10,000: more for hundreds of columns, and fewer
        for thousands of samples.
    n_bootstraps
        $n_bootstraps

    Returns
    -------
    A row for each column of `table`, with `r`, its `pval` and `fdr`, the `lower` and `upper` end of a 95% interval,
    and the `bootstrap_mean` and `bootstrap_sd`. Then come the `effect`, its 95% interval from `effect_lower` to
    `effect_upper`, and the `contrast`, which says what it is. A column that is constant or has missing values gets NaN.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.tl.associate_table(cpm.get.fractions(adata), bulk, "group").loc["Monocytes", "contrast"]
    'log2 fold change, treated vs control'
    """
    states = read_states(table)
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
    return associate_states(
        states, with_permutations(study, method, n_permutations, rng, len(states.names)), n_bootstraps, fold_change
    )


def associate_states(
    states: StateTable, study: Study, n_bootstraps: int, fold_change: bool | None = None
) -> pd.DataFrame:
    """Return the table of `associate_table` for a study that is set up."""
    design = study.design(_ROUNDING)
    bootstrap = study.bootstrap(design, n_bootstraps)
    check_size(
        40 * len(states.names) * n_bootstraps, f"Resampling {len(states.names):,} columns", "Lower n_bootstraps."
    )
    rows = states.values[study.samples].T
    if (incomplete := ~np.isfinite(rows).all(axis=1)).any():
        logger.info("Columns with missing values get NaN: %s.", listing(states.names[incomplete]))
        rows[incomplete] = 0
    amounts = rows
    if fold_change is not False and states.unit == FOLD_CHANGE:
        fold_change, amounts = True, np.exp2(rows)
    elif fold_change is None:
        # A table keeps its unit through arithmetic, so the numbers must still look like fractions.
        fold_change = states.unit == FRACTION and bool(((rows >= 0) & (rows <= 1 + _ROUNDING)).all())
    elif fold_change and (negative := (rows < 0).any(axis=1)).any():
        raise InputValueError(
            f"Columns {listing(states.names[negative])} hold negative values, which have no fold change. "
            "Set fold_change=False."
        )
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    statistics = of_rows(rows / np.where(sizes > 0, sizes, 1), study.test(design), bootstrap)
    effects = study.effects(amounts, np.isfinite(statistics["r"]), fold_change=fold_change)
    return as_table({**statistics, **effects}, states.names, study)
