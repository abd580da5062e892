"""Draw one value per cell over two coordinates, as points or as a surface."""

from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from scipy.ndimage import distance_transform_edt

from cpm._errors import InputValueError
from cpm._inputs.lookup import coordinates
from cpm._results.result import Result
from cpm._stats.groups import members
from cpm._stats.region import Region, grid_points
from cpm._types import Floats, Ints
from cpm.pl import _tiles
from cpm.pl._canvas import Canvas
from cpm.pl._colors import MISSING, ColorScale
from cpm.pl._text import name_points, name_tiles

_PANEL_SIZE, _TILE_SIZE, _COLOR_BAR_HEIGHT = (2.5, 2.5), 1.0, 2.0
_PIXELS = 240
_MAX_LABELS = 30
_MAX_POINTS, _MIN_POINTS_OF_TYPE = 50_000, 500
_USUAL_BASES = {"X_umap": "UMAP", "X_tsne": "t-SNE", "X_pca": "PC"}


@dataclass(frozen=True)
class Plane:
    """Every cell's two coordinates, and whether they are those that the map was fitted on."""

    name: str
    points: Floats
    is_state_space: bool
    is_fallback: bool = False  # the state space, for want of an embedding
    n_tiles: int = 0

    @classmethod
    def choose(cls, adata: AnnData, result: Result, basis: str | None) -> "Plane":
        """Without a `basis`, prefer the usual embeddings, because types may overlap in the state space."""
        states = result.cells.positions
        if basis is None and (states.shape[1] != 2 or len(result.cells.groups) > 1):
            usual = [name for name in _USUAL_BASES if name in adata.obsm and (name != "X_pca" or states.shape[1] < 2)]
            basis = usual[0] if usual else None
        name, points = (result.params["use_rep"], states) if basis is None else (basis, coordinates(adata, basis))
        if points.shape[1] < 2:
            raise InputValueError(
                f"{name!r} has one dimension, and an embedding needs two. Set basis to a key of adata.obsm, "
                "or draw it with cpm.pl.trajectory."
            )
        name = name.removeprefix("X_")
        # As in scanpy: a diffusion map's first column is the steady state, which is all but constant.
        points = points[:, 1:] if name == "diffmap" and points.shape[1] > 2 else points
        is_state_space = states.shape[1] == 2 and np.array_equal(points, states, equal_nan=True)
        return cls(_USUAL_BASES.get(f"X_{name}", name), points[:, :2], is_state_space, basis is None)

    def thinned(self, result: Result) -> "Plane":
        """Take the place from those cells of an atlas that would only cover each other. Rare types keep theirs."""
        if len(self.points) <= _MAX_POINTS:
            return self
        points, rng = np.full_like(self.points, np.nan), np.random.default_rng(0)
        placed = np.isfinite(self.points).all(axis=1)
        # One is added so that the cells left out of the map, which are drawn in grey, make a group too.
        for cells in members(np.where(placed, result.cells.types + 1, -1)):
            kept = rng.permutation(cells)[: max(len(cells) * _MAX_POINTS // placed.sum(), _MIN_POINTS_OF_TYPE)]
            points[kept] = self.points[kept]
        return replace(self, points=points)

    def rows(self, result: Result, groups: object) -> Ints:
        """Return the cells of these types that have both a value and a place."""
        chosen = np.isin(result.cells.types, result.select_types(groups)) & np.isfinite(self.points).all(axis=1)
        if not chosen.any():
            raise InputValueError(f"No mapped cell of these types has finite {self.name!r} coordinates. Check groups.")
        return np.flatnonzero(chosen)

    def untangled(self, result: Result, rows: Ints) -> "Plane":
        """Give each type among `rows` its own tile, if they would cover each other in a plane that nobody chose."""
        points, types = self.points[rows], result.cells.types[rows]
        n_types = len(np.unique(types))
        if not (self.is_fallback and 2 <= n_types <= _MAX_LABELS and _tiles.overlap(points, types)):
            return self
        moved = np.full(self.points.shape, np.nan)
        moved[rows] = _tiles.tiled(points, types)
        return replace(self, points=moved, is_state_space=False, n_tiles=n_types)

    @property
    def panel_size(self) -> tuple[float, float]:
        """In inches."""
        if not self.n_tiles:
            return _PANEL_SIZE
        n_columns, n_rows = _tiles.shape(self.n_tiles)
        side = max(_TILE_SIZE, _PANEL_SIZE[0] / n_columns, _COLOR_BAR_HEIGHT / n_rows)
        return side * n_columns, side * n_rows

    def label(self, canvas: Canvas) -> None:
        """Name the axes. Their numbers mean little in an embedding, so only a state space keeps them."""
        canvas.label(*(f"{self.name} {axis}{', by type' * bool(self.n_tiles)}" for axis in (1, 2)))
        for index, ax in enumerate(canvas.axes):
            ax.tick_params(labelsize="small", labelleft=canvas.starts_row(index))
            if self.n_tiles or self.name in _USUAL_BASES.values():
                ax.set(xticks=[], yticks=[])

    def frame(self, ax: Axes) -> None:
        """Show whole tiles, with the room for their names."""
        if self.n_tiles:
            n_columns, n_rows = _tiles.shape(self.n_tiles)
            ax.set(xlim=(0, n_columns), ylim=(0, n_rows))

    def name_types(self, ax: Axes, result: Result, rows: Ints) -> None:
        """Write the name of each type among `rows`, unless there is only one or there are too many."""
        types = result.cells.types[rows]
        if not 2 <= len(present := np.unique(types)) <= _MAX_LABELS:
            return
        if self.n_tiles:
            width = self.panel_size[0] / _tiles.shape(self.n_tiles)[0]
            name_tiles(ax, _tiles.name_places(self.n_tiles), result.cells.groups[present], width)
            return
        # At a cell, because the middle of a type in two clusters may lie in another type.
        places = (self.points[rows[types == code]] for code in present)
        centres = [own[np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()] for own in places]
        name_points(ax, np.array(centres), result.cells.groups[present], _PANEL_SIZE)

    def scatter(self, ax: Axes, rows: Ints, values: Floats, scale: ColorScale, size: float | None) -> None:
        """Draw `rows` by their values, over the other cells in grey."""
        placed, known = np.isfinite(self.points).all(axis=1), np.isfinite(values)
        size = float(np.clip(12_000 / placed.sum(), 0.6, 24)) if size is None else size
        others = self.points[np.setdiff1d(np.flatnonzero(placed), rows[known], assume_unique=True)]
        # The outline keeps the white middle of a diverging scale visible.
        outline = 0.2 if size > 6 else 0
        x, y = self.points[rows[known]].T
        ax.scatter(x, y, size, values[known], cmap=scale.cmap, norm=scale.norm, ec="0.4", lw=outline, rasterized=True)
        if len(others):
            ax.scatter(others[:, 0], others[:, 1], size, MISSING, lw=0, zorder=0.5, rasterized=True)


class Surface:
    """The pixels that lie among some cells: their `points`, and each one's `nearest` cell."""

    def __init__(self, cells: Floats) -> None:
        self.region = Region(cells, min_radius=3 / _PIXELS)
        margin = 2.1 * self.region.radius
        self._axes = self.region.axes(_PIXELS, margin)
        pixels = grid_points(self._axes)
        # Growing the region and shrinking it again fills the notches between cells, but no wider gap.
        nearest = self.region.nearest(pixels, radii=2)
        depth = distance_transform_edt((nearest >= 0).reshape(_PIXELS, _PIXELS)) * (1 + 2 * margin) / (_PIXELS - 1)
        self._inside = depth.ravel() > 1.3 * self.region.radius
        self.points, self.nearest = pixels[self._inside], nearest[self._inside]

    def draw(self, ax: Axes, values: Floats, scale: ColorScale) -> None:
        """Draw one value for each of `points`."""
        pixels = np.full(len(self._inside), np.nan)
        pixels[self._inside] = values
        image = pixels.reshape(_PIXELS, _PIXELS).T
        ax.pcolormesh(*self._axes, image, cmap=scale.cmap, norm=scale.norm, rasterized=True)
        ax.contour(*self._axes, np.isfinite(image), [0.5], colors="0.5", linewidths=0.4)
