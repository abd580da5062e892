from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._report._contents import Contents, View
from cpm._report._figures import overview
from cpm._report._page import TITLE, is_report, render


@shared_parameters
def report(
    adata: AnnData,
    path: str | PathLike[str],
    *,
    bulk: AnnData | pd.DataFrame | None = None,
    by: str | None = None,
    basis: str | None = None,
    along: str | None = None,
    n_bins: int = 9,
    spacing: Literal["width", "count"] = "width",
    title: str = TITLE,
    key: str = "cpm",
) -> Path:
    """Write a map and its tests as one web page, which needs no other file and no network.

    The page opens with what was found and how far to trust it. Composition, state maps, every study of
    :func:`cpm.tl.associate`, each sample's fit, what was done to the inputs and a methods paragraph follow.

    Parameters
    ----------
    adata
        $fitted
    path
        The `.html` file to write. It may replace an earlier report, and no other file.
    bulk
        The bulk that was mapped. It adds :func:`cpm.pl.fit`, and what :func:`cpm.read_bulk` did to its files.
    by
        The column of the bulk's `obs` whose groups the figures compare. None means the first tested phenotype.
    basis
        The embedding, as in :func:`cpm.pl.embedding`.
    along, n_bins, spacing
        The trajectory and its bins, as in :func:`cpm.pl.trajectory`.
    title
        The page's heading.
    key
        $key

    Returns
    -------
    The file's path.

    Examples
    --------
    >>> import tempfile
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cpm.report(adata, f"{folder}/report.html", by="group").name
    'report.html'
    """
    if not isinstance(path, str | PathLike):
        raise InputTypeError(f"path must name the file to write, not be a {type(path).__name__}. Pass a bulk as bulk=.")
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputValueError(f"The report is a web page. End its name in .html, unlike {str(path)!r}.")
    if not path.parent.is_dir():
        raise InputValueError(f"There is no folder {path.parent}. Make it, or choose another path.")
    if path.exists() and not is_report(path):
        raise FileExistsError(f"{path} exists, and is not a report of cpm. Move it, or choose another path.")
    binning = {"n_bins": n_bins, "spacing": spacing, **({} if along is None else {"along": along})}
    contents = Contents(adata, bulk, key, View(by, basis, binning))
    contents.view.check(adata, contents.result.annotations)
    path.write_bytes(render(contents, overview(contents), title))
    return path
