import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._results.storage import read_result


@shared_parameters
def type_scores(adata: AnnData, *, key: str = "cpm") -> pd.DataFrame:
    """Return the published algorithm's scores for whole cell types.

    Parameters
    ----------
    adata
        The result of :func:`cpm.tl.deconvolve` with `method="svr", type_scores=True`.
    key
        $key

    Returns
    -------
    Samples x types. Scores are signed, and are not fractions.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type", method="svr", type_scores=True,
    ...                   control={"group": "control"})
    >>> len(cpm.get.type_scores(adata)) == bulk.n_obs
    True
    """
    result = read_result(adata, key)
    if result.type_scores is None:
        raise InputValueError(
            "This result has no type scores. Deconvolve with method='svr', type_scores=True, "
            "or use cpm.get.fractions with the default method."
        )
    return pd.DataFrame(result.type_scores, result.samples.index, result.cells.groups, copy=True)
