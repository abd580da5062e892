import numpy as np
from anndata import AnnData
from scipy.sparse import issparse

from cpm._docs import shared_parameters
from cpm._inputs.lookup import in_memory, select
from cpm._results.storage import read_result
from cpm._types import Selection


@shared_parameters
def as_anndata(
    adata: AnnData, *, cells: Selection | None = None, samples: Selection | None = None, key: str = "cpm"
) -> AnnData:
    """Return the map as an AnnData, so that scanpy's plots and tests work on it.

    Samples take the place of genes: `sc.pl.umap(mapped, color="sample 1")` draws one. Transpose it (`mapped.T`) to
    cluster or test samples. Test on the transpose only, because samples are independent and cells are not.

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
    Cells x samples, without the cells that were left out of the map. It has copies of the cells' `obs`, embeddings
    and colours, the bulk's annotations and the fit's diagnostics in `var`, and the unit in `uns["unit"]`.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> mapped = cpm.get.as_anndata(adata)
    >>> mapped.shape == (adata.n_obs, bulk.n_obs), "X_umap" in mapped.obsm, "group" in mapped.T.obs
    (True, True, True)
    """
    result = read_result(adata, key)
    rows, columns = select(adata.obs_names, cells, "cells", adata.obs), result.select_samples(samples)
    rows = rows[result.cells.used[rows]]
    # The user's own columns win over diagnostics of the same name.
    diagnostics = result.samples.drop(columns=result.annotations.columns, errors="ignore")
    var = result.annotations.join(diagnostics).iloc[columns]
    embeddings = [name for name in adata.obsm if name.startswith("X_") or name == result.params["use_rep"]]
    colors = {name: np.array(values) for name, values in adata.uns.items() if name.endswith("_colors")}
    return AnnData(
        result.values(columns, rows),
        obs=in_memory(adata.obs).iloc[rows].copy(),
        var=var.set_axis(var.index.astype(str)),
        obsm={name: np.asarray(adata.obsm[name])[rows] for name in embeddings if not issparse(adata.obsm[name])},
        uns={"unit": result.unit, **colors},
    )
