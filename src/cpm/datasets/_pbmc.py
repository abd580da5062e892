from functools import cache

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cpm import sim
from cpm._types import Floats

# The authors' labels that are not T or NK cells. The 13 CD34+ progenitors are too few to split.
_BROAD_TYPES = {"CD14+ Monocyte": "Monocytes", "Dendritic": "Monocytes", "CD19+ B": "B cells", "CD34+": None}
_OTHER_TYPE = "T and NK cells"


def pbmc() -> tuple[AnnData, AnnData]:
    """Return a small reference of blood cells, and bulk samples mixed from other cells. Needs no download.

    The cells are those of :func:`scanpy.datasets.pbmc68k_reduced`, from 10x Genomics. Their labels are merged into
    three broad types; "Monocytes" includes the dendritic cells, with which they form one continuum. Half of each type
    is the reference. :func:`cpm.sim.bulk` mixes the other half by the gradual design: the more severe a sample, the
    further its cells lie along every type's trajectory.

    Returns
    -------
    adata
        The reference, with counts in `X`, and these fields:

        `obs["cell_type"]`, `obs["label"]`
            The broad type, and the authors' label.
        `obs["trajectory"]`
            The first principal component within the cell's type, scaled to run from 0 to 1.
        `obsm["X_state"]`
            The first two principal components within the cell's type.
        `obsm["X_umap"]`
            An embedding of all types together.
    bulk
        Counts of 24 treated samples and 8 controls, with these fields:

        `obs["group"]`, `obs["severity"]`
            `"treated"` or `"control"`, and the strength of the planted gradient.
        `obsm["true_fractions"]`
            A DataFrame of samples x types.
        `obsm["true_weights"]`
            An array of samples x the cells of `adata`: the true map, transposed.
        `uns["truth"]`
            The names of those types and cells, and the simulation's settings.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> adata.shape, bulk.shape
    ((345, 765), (32, 765))
    >>> list(bulk.obsm["true_fractions"].columns)
    ['B cells', 'Monocytes', 'T and NK cells']
    """
    cells = _cells().copy()
    types = pd.Series(cells.obs["cell_type"])
    in_reference = (types.groupby(types, observed=True).cumcount() % 2 == 0).to_numpy()
    bulk = sim.bulk(cells, use_rep="X_state", groupby="cell_type", reference=in_reference, n_jobs=1)
    return cells[in_reference].copy(), bulk


@cache
def _cells() -> AnnData:
    from scanpy.datasets import pbmc68k_reduced

    source = pbmc68k_reduced()
    labels = source.obs["bulk_labels"].tolist()
    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical([_BROAD_TYPES.get(label, _OTHER_TYPE) for label in labels]),
            "label": pd.Categorical(labels),
        },
        index=source.obs_names.tolist(),
    )
    # `raw` holds log1p of counts per 10,000, rounded to three decimals.
    logged = source.raw.X.toarray().astype(np.float64)
    counts = np.rint(np.expm1(logged) * source.obs["n_counts"].to_numpy()[:, None] / 1e4)
    state, trajectory = np.zeros((len(obs), 2)), np.zeros(len(obs))
    for rows in obs.groupby("cell_type", observed=True).indices.values():
        state[rows] = _principal_components(logged[rows])
        trajectory[rows] = (state[rows, 0] - state[rows, 0].min()) / np.ptp(state[rows, 0])
    cells = AnnData(
        sparse.csr_matrix(counts, dtype=np.float32),
        obs=obs.assign(trajectory=trajectory),
        var=pd.DataFrame(index=source.raw.var_names.tolist()),
        obsm={"X_state": state, "X_umap": np.array(source.obsm["X_umap"])},
    )
    return cells[obs["cell_type"].notna().to_numpy()].copy()


def _principal_components(values: Floats) -> Floats:
    """Return the first two, each pointing to its longer tail so that every platform gives the same signs."""
    centred = values - values.mean(axis=0)
    variances, vectors = np.linalg.eigh(centred @ centred.T)
    components = vectors[:, :-3:-1] * np.sqrt(variances[:-3:-1])
    return components * np.sign((components**3).sum(axis=0))
