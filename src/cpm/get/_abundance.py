import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._inputs.lookup import select
from cpm._results.storage import read_result
from cpm._types import Selection


@shared_parameters
def abundance(
    adata: AnnData, *, cells: Selection | None = None, samples: Selection | None = None, key: str = "cpm"
) -> pd.DataFrame:
    """Return the map, or a part of it, however it is stored.

    Parameters
    ----------
    adata
        $fitted
    cells, samples
        $cells_and_samples
    key
        $key

    Returns
    -------
    Cells x samples, in the unit `adata.uns[key]["unit"]`. Cells that were left out hold NaN.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.get.abundance(adata, cells=adata.obs_names[:5], samples=bulk.obs_names[:2]).shape
    (5, 2)
    """
    result = read_result(adata, key)
    rows = select(adata.obs_names, cells, "cells", adata.obs)
    columns = result.select_samples(samples)
    return pd.DataFrame(result.values(columns, rows), adata.obs_names[rows], result.samples.index[columns], copy=False)
