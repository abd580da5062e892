from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._limits import check_size
from cpm._results.associations import as_table, read_association
from cpm._results.grouping import by_bins
from cpm._stats.association import of_groups


@shared_parameters
def association_bins(
    adata: AnnData,
    phenotype: str | None = None,
    along: str | None = None,
    *,
    group: Any = None,
    n_bins: int = 9,
    spacing: Literal["width", "count"] = "width",
    n_bootstraps: int = 100,
    key: str = "cpm",
) -> pd.DataFrame:
    """Return the cells' mean correlation with a phenotype in each bin of a trajectory within one cell type.

    Parameters
    ----------
    adata
        $associated
    phenotype
        $phenotype
    along, group, n_bins, spacing
        The bins, as in :func:`cpm.get.bins`.
    n_bootstraps
        $n_bootstraps
    key
        $key

    Returns
    -------
    A row for each bin, labelled by its midpoint. `r` and `sd` are the mean and standard deviation of the
    correlations of its `n_cells` cells. The other columns, those of :func:`cpm.tl.associate_table`, describe that
    mean, but the `effect` is that of the bin's total. A bin without cells gets NaN.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.tl.associate(adata, bulk, "severity")
    >>> len(cpm.get.association_bins(adata, "severity", "trajectory", group="Monocytes", n_bins=5))
    5
    """
    association = read_association(adata, key, phenotype)
    result, study, design = association.result, association.study, association.design()
    bootstrap, bins = study.bootstrap(design, n_bootstraps), by_bins(adata, result, along, group, n_bins, spacing)
    n_groups = len(bins.labels)
    check_size(32 * n_groups * (len(study.samples) + n_bootstraps), f"Testing {n_groups:,} bins", "Lower n_bins.")
    blocks = result.blocks(study.samples, np.flatnonzero(bins.codes >= 0))
    statistics = of_groups(blocks, bins.codes, n_groups, study.test(design), bootstrap)
    effects = association.effects(association.amounts(bins), np.isfinite(statistics["r"]))
    return as_table({**statistics, **effects}, bins.labels, study)
