import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._results.grouping import by_column
from cpm._results.storage import read_result
from cpm._types import Selection


@shared_parameters
def fractions(
    adata: AnnData, *, groupby: str | None = None, samples: Selection | None = None, key: str = "cpm"
) -> pd.DataFrame:
    """Return each cell type's share of each sample's cells.

    Parameters
    ----------
    adata
        The result of :func:`cpm.tl.deconvolve` with `method="density"`, in absolute or relative mode.
    groupby
        $groupby
    samples
        $samples
    key
        $key

    Returns
    -------
    Samples x types. A row sums to 1, or to less if `adata` has been subset since.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> float(cpm.get.fractions(adata).iloc[0].sum().round(4))
    1.0
    """
    result = read_result(adata, key)
    result.require_fractions("cpm.get.fractions")
    groups, columns = by_column(adata, result, groupby), result.select_samples(samples)
    totals = result.sums(groups.codes, len(groups.labels), columns)
    return pd.DataFrame(totals.T, result.samples.index[columns], groups.labels)
