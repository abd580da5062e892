import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._results.storage import read_result

# Related types, such as T and NK cells, reach this, and distant ones do not.
_MIN_OVERLAP = 0.25


@shared_parameters
def resolution(adata: AnnData, *, key: str = "cpm") -> pd.DataFrame:
    """Return how much the bulk says of each type's states, and which types it can be confused with.

    Parameters
    ----------
    adata
        $fitted_density
    key
        $key

    Returns
    -------
    A row for each type, with these columns:

    `resolution`
        From 0 to 1: the share of a sample's shape that comes from its genes, and not from the prior. It falls with a
        type's abundance and with the bulk's noise. NaN where the reference shows no states.
    `flat`
        Whether that is below 0.5. Such a type's map is no evidence, for a change or against one.
    `overlap`
        From 0 to 1: how far its markers or its main gradient resemble those of the most similar type.
    `confused_with`
        The types with an overlap of at least 0.25, most similar first.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.get.resolution(adata).columns.tolist()
    ['resolution', 'flat', 'overlap', 'confused_with']
    """
    result = read_result(adata, key)
    if (found := result.resolution) is None:
        raise InputValueError("This result has no resolution. Deconvolve again, with method='density'.")
    names = result.cells.groups
    similar = [np.argsort(-row, kind="stable")[: (row >= _MIN_OVERLAP).sum()] for row in found.overlap]
    return pd.DataFrame(
        {
            "resolution": found.shapes,
            "flat": found.flat,
            "overlap": found.overlap.max(axis=1),
            "confused_with": [", ".join(map(str, names[others])) for others in similar],
        },
        names,
        copy=True,
    )
