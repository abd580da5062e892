from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

from anndata import AnnData

from cpm._checks import draw_seed
from cpm._errors import InputValueError
from cpm._inputs.genes import last_copies
from cpm._inputs.lookup import loaded
from cpm._messages import spelled
from cpm._methods import Method
from cpm._methods.estimators import given_settings
from cpm._methods.reference import SavedReference, read_reference
from cpm._parallel import Workers, single_threaded_blas
from cpm._results import storage
from cpm._types import Seed


def summarize(
    adata: AnnData,
    *,
    use_rep: str | Sequence[str] | None = None,
    groupby: str | None = None,
    donor: str | None = None,
    batch: str | None = None,
    method: Method = "density",
    layer: str | None = None,
    use_raw: bool = False,
    scale: Literal["auto", "linear", "log1p", "log2p1"] = "auto",
    independent: bool | None = None,
    cell_sizes: Mapping[Any, float] | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    **settings: Any,
) -> AnnData:
    """Read a reference once, for use with any number of cohorts.

    The arguments are those of :func:`cpm.tl.deconvolve`. The method and its settings are kept with the summary.
    A later call may change any setting but the SVR's `n_landmarks`.

    Returns
    -------
    The cells with their `obs` and embeddings, no expression matrix, and the summary in `uns["cpm_reference"]`.
    Save it with `write_h5ad`, and pass it to :func:`cpm.tl.deconvolve` in place of the cells.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> reference = cpm.tl.summarize(adata, use_rep="X_state", groupby="cell_type")
    >>> cpm.tl.deconvolve(reference, bulk)
    >>> reference.obsm["cpm"].shape == (adata.n_obs, bulk.n_obs)
    True
    """
    workers, seed = Workers.available(n_jobs), draw_seed(rng)
    saved = storage.read_summary(adata)
    reference = read_reference(
        adata,
        saved,
        method=method,
        use_rep=use_rep,
        groupby=groupby,
        donor=donor,
        batch=batch,
        layer=layer,
        use_raw=use_raw,
        scale=scale,
    )
    if isinstance(reference, SavedReference):
        raise InputValueError(f"This reference is already summarised. Pass it to {spelled('cpm.tl.deconvolve')}.")
    settings |= given_settings(independent=independent, cell_sizes=cell_sizes)
    options = reference.settings(settings)
    with single_threaded_blas():
        # Copies of a gene must be summed cell by cell. Their other columns stay, empty, so that masks still fit.
        summary = reference.summarize(last_copies(reference.var), settings=options, seed=seed, workers=workers)
    # Embeddings are kept for plots. Wider arrays would outweigh the summary.
    embeddings: Any = adata.obsm
    space = summary.params["use_rep"]
    obsm = {
        name: loaded(value).copy()
        for name, value in embeddings.items()
        if name in (space, f"X_{space}") or (name.startswith("X_") and value.shape[-1] <= 3)
    }
    colors = {name: deepcopy(loaded(value)) for name, value in adata.uns.items() if str(name).endswith("_colors")}
    light = AnnData(obs=loaded(adata.obs).copy(), obsm=obsm, uns=colors)
    summary = replace(summary, settings={name: getattr(options, name) for name in settings})
    storage.write_summary(light, summary, reference.var)
    return light
