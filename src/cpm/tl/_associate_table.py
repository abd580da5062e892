from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import numeric
from cpm._inputs.phenotype import read_study
from cpm._limits import check_size
from cpm._messages import listing, logger
from cpm._results.associations import as_table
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
    method: Literal["pearson", "spearman"] = "pearson",
    n_permutations: int = 1000,
    n_bootstraps: int = 100,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Correlate each column of a table with a phenotype, as :func:`cpm.tl.associate` does for cells.

    Parameters
    ----------
    table
        Samples x states, indexed by sample name: measured cells from :func:`cpm.get.event_shares`, rates from
        :func:`cpm.tl.transition_rates`, or any other numbers. Samples that are NaN throughout are left out.
    bulk, phenotype, samples, covariates, method, n_permutations, rng
        As in :func:`cpm.tl.associate`.
    n_bootstraps
        $n_bootstraps

    Returns
    -------
    A row for each column of `table`, with `r`, its `pval` and `fdr`, the `lower` and `upper` end of a 95% interval,
    and the `bootstrap_mean` and `bootstrap_sd`. A column that is constant or has missing values gets NaN.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> list(cpm.tl.associate_table(cpm.get.fractions(adata), bulk, "group"))
    ['r', 'pval', 'fdr', 'lower', 'upper', 'bootstrap_mean', 'bootstrap_sd']
    """
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputTypeError(f"table must be a DataFrame indexed by sample name, not {type(table).__name__}.")
    table = pd.DataFrame(table)
    values = numeric(table, "table")
    measured = ~np.isnan(values).all(axis=1)
    if not measured.any():
        raise InputValueError("The table holds no values. It needs a row for each sample and a column for each state.")
    if not measured.all():
        logger.warning("Left out samples without any value: %s.", listing(table.index[~measured]))
    study = read_study(
        table.index[measured],
        bulk,
        phenotype,
        covariates=covariates,
        samples=samples,
        method=method,
        n_permutations=n_permutations,
        rng=rng,
    )
    design = study.design(_ROUNDING)
    bootstrap = study.bootstrap(design, n_bootstraps)
    check_size(40 * table.shape[1] * n_bootstraps, f"Resampling {table.shape[1]:,} columns", "Lower n_bootstraps.")
    rows = values[measured][study.samples].T
    if (incomplete := ~np.isfinite(rows).all(axis=1)).any():
        logger.info("Columns with missing values get NaN: %s.", listing(table.columns[incomplete]))
        rows[incomplete] = 0
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    rows /= np.where(sizes > 0, sizes, 1)
    return as_table(of_rows(rows, study.test(design), bootstrap), table.columns, study)
