from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from cpm._checks import check_count
from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.lookup import column, coordinates, encode, numeric
from cpm._messages import listing, logger
from cpm._results.result import Result
from cpm._results.storage import read_result
from cpm._stats.region import Region, grid_points
from cpm._types import Floats, Ints, Selection

MAX_GRID_POINTS = 10**7


@shared_parameters
def extrapolate(
    adata: AnnData,
    at: AnnData | pd.DataFrame | ArrayLike | None = None,
    *,
    group: Any = None,
    n_points: int = 50,
    use_rep: str | None = None,
    groupby: str | None = None,
    samples: Selection | None = None,
    key: str = "cpm",
) -> pd.DataFrame:
    """Return the map at other places in the state space: on a grid, at given coordinates, or at other cells.

    A value is what a reference cell of that type would get at that place. So fractions do not sum to 1 over the
    new places, and far from every reference cell the data say little.

    Parameters
    ----------
    adata
        $fitted
    at
        Points x dimensions, or an AnnData whose cells lie in the same state space, as after
        :func:`scanpy.tl.ingest`. None means an even grid over the cells of `group`, in up to three dimensions.
    group
        The cell type of all the places. Not needed where there is only one, or where `at` has its own types.
    n_points
        The number of grid points along each axis.
    use_rep, groupby
        Where the AnnData `at` keeps its positions and types, if not under the same names as the reference.
    samples
        $samples
    key
        $key

    Returns
    -------
    Places x samples, in the map's unit. A grid is indexed by its coordinates, and holds NaN outside the region that
    the type's cells occupy. Places without a finite position or a type of the reference hold NaN too.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="trajectory", groupby="cell_type")
    >>> cpm.tl.extrapolate(adata, group="Monocytes", n_points=20).shape == (20, bulk.n_obs)
    True
    """
    result = read_result(adata, key)
    columns = result.select_samples(samples)
    if isinstance(at, AnnData):
        positions, index = coordinates(at, use_rep or result.params["use_rep"]), at.obs_names
        types = _types(at, result, group, groupby or result.params.get("groupby"))
    elif use_rep is not None or groupby is not None:
        raise InputTypeError(
            "use_rep and groupby describe an AnnData given as at. Otherwise, name the type with group."
        )
    elif at is None:
        types, positions, index = _grid(result, result.select_type(group), n_points)
    else:
        positions = numeric(at, "at")
        if positions.ndim < 2:
            positions = positions.reshape((-1, 1) if result.cells.positions.shape[1] == 1 else (1, -1))
        index = at.index if isinstance(at, pd.DataFrame | pd.Series) and len(at) == len(positions) else None
        types = np.full(len(positions), result.select_type(group))
    if positions.shape[1:] != result.cells.positions.shape[1:]:
        raise InputValueError(
            f"The new coordinates have shape {positions.shape}, but the state space {result.params['use_rep']!r} has "
            f"{result.cells.positions.shape[1]} dimension(s). Give points x dimensions in that space."
        )
    places = Cells(np.where(np.isfinite(positions).all(axis=1), types, -1), positions, result.cells.groups)
    return pd.DataFrame(result.values(columns, cells=places), index, result.samples.index[columns], copy=False)


def _types(at: AnnData, result: Result, group: Any, groupby: str | None) -> Ints:
    if group is not None or groupby is None:
        return np.full(at.n_obs, result.select_type(group))
    codes, labels = encode(column(at.obs, groupby, "at.obs (groupby)"))
    known = result.cells.groups.astype(str).get_indexer(labels.astype(str))
    if (known < 0).all():
        raise InputValueError(
            f"The new cells have the types {listing(labels)}, but the reference has {listing(result.cells.groups)}. "
            "Name them alike, or set group."
        )
    if (known < 0).any():
        logger.warning("Cells of types that the reference lacks hold NaN: %s.", listing(labels[known < 0]))
    return np.where(codes < 0, -1, known[codes])


def _grid(result: Result, cell_type: int, n_points: int) -> tuple[Ints, Floats, pd.Index]:
    name, own = result.params["use_rep"], result.cells.positions[result.cells.types == cell_type]
    n_axes = own.shape[1]
    if n_axes > 3:
        raise InputValueError(
            f"A grid over the {n_axes} dimensions of {name!r} would be empty. Give coordinates with at=."
        )
    check_count("n_points", n_points, 2, int(round(MAX_GRID_POINTS ** (1 / n_axes), 6)))
    if not len(own):
        raise InputValueError(f"adata has no {result.cells.groups[cell_type]!r} cells left to lay a grid on. Give at=.")
    # A point is kept if a cell could lie in its own square of the grid.
    region = Region(own, min_radius=np.sqrt(n_axes) / 2 / (n_points - 1))
    axes = region.axes(n_points)
    points = grid_points(axes)
    names = [f"{name} {axis + 1}" for axis in range(n_axes)]
    index = pd.Index(axes[0], name=name) if n_axes == 1 else pd.MultiIndex.from_product(axes, names=names)
    return np.where(region.nearest(points) >= 0, cell_type, -1), points, index
