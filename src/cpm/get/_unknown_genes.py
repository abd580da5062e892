import pandas as pd
from anndata import AnnData

from cpm._checks import check_count
from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._results.storage import read_result


@shared_parameters
def unknown_genes(adata: AnnData, *, n_genes: int = 25, key: str = "cpm") -> pd.DataFrame:
    """Return the genes that mark the samples' unknown content, and so name the cells that the reference lacks.

    Only genes that the reference lists can be found. Where little is unknown, the list shows the platform's bias.

    Parameters
    ----------
    adata
        $fitted_density
    n_genes
        How many genes to return.
    key
        $key

    Returns
    -------
    A row for each gene, the strongest first. `log2_excess` is how far it lies above what the known cells explain,
    averaged over the samples by their unknown share.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.get.unknown_genes(adata, n_genes=5).shape
    (5, 1)
    """
    check_count("n_genes", n_genes, 1)
    result = read_result(adata, key)
    if (excess := result.require_fractions("cpm.get.unknown_genes").unknown_markers()) is None:
        raise InputValueError("This result is from before unknown content was estimated. Deconvolve again.")
    return pd.DataFrame({"log2_excess": excess}, result.genes.index).nlargest(n_genes, "log2_excess")
