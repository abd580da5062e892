from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._results.associations import as_table, read_association
from cpm._results.grouping import by_column
from cpm._results.within import Within
from cpm._stats.association import of_rows


@shared_parameters
def association_totals(
    adata: AnnData,
    phenotype: str | None = None,
    *,
    groupby: str | None = None,
    n_bootstraps: int = 100,
    key: str = "cpm",
) -> pd.DataFrame:
    """Return the correlation of a phenotype with the total of each cell type, or of any groups of cells.

    Parameters
    ----------
    adata
        $associated
    phenotype
        $phenotype
    groupby
        Any `obs` column, such as finer clusters or a boolean gate. None means the types that the map was fitted with.
    n_bootstraps
        $n_bootstraps
    key
        $key

    Returns
    -------
    A row for each group, with the columns of :func:`cpm.tl.associate_table`. A total sums fractions and averages
    scores. A total that does not vary, such as that of the only type, gets NaN. Groups are shares of the study's
    `within`, as in :func:`cpm.get.fractions`; but after `within="type"`, whole types are still shares of all cells.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.tl.associate(adata, bulk, "severity")
    >>> "Monocytes" in cpm.get.association_totals(adata, "severity").index
    True
    """
    association = read_association(adata, key, phenotype)
    if groupby is None and isinstance(association.result, Within) and association.result.is_per_type:
        association = replace(association, study=replace(association.study, compartments=np.empty(0, np.intp)))
    result, study, design = association.result, association.study, association.design()
    bootstrap, groups = study.bootstrap(design, n_bootstraps), by_column(adata, result, groupby)
    # The totals are no more precise than the float32 values that they sum.
    totals = np.nan_to_num(result.aggregate(groups.codes, len(groups.labels), study.samples)).astype(np.float32)
    statistics = of_rows(totals, study.test(design), bootstrap)
    effects = association.effects(association.amounts(groups), np.isfinite(statistics["r"]))
    return as_table({**statistics, **effects}, groups.labels, study)
