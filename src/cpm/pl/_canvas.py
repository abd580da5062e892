"""Make panels, or accept the user's, and hand them back."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any, TypeAlias

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends import BackendFilter, backend_registry

from cpm._checks import check_count
from cpm._errors import InputValueError
from cpm.pl._text import wrapped

Panels: TypeAlias = Axes | Sequence[Axes]
MAX_PANELS = 200


class Canvas:
    """The panels of one plot, each of `size` inches, as the list `axes`.

    A figure of our own grows to make room for names, legends and colour bars, so that panels keep their size.
    """

    def __init__(
        self, n_panels: int, ax: Panels | None, size: tuple[float, float], *, ncols: int | None = None
    ) -> None:
        if n_panels > MAX_PANELS:
            raise InputValueError(f"This would draw {n_panels:,} panels, and the limit is {MAX_PANELS}. Select fewer.")
        if ncols is not None:
            check_count("ncols", ncols, 1)
        self._is_ours = ax is None
        if ax is not None:
            self.axes: list[Axes] = list(np.ravel(np.array(ax, object)))
            if len(self.axes) != n_panels or not all(isinstance(item, Axes) for item in self.axes):
                raise InputValueError(
                    f"This plot has {n_panels} panel(s), so ax must be that many Matplotlib Axes. "
                    "Pass one for each panel, or select less to draw."
                )
            self._ncols = 1
            return
        nrows = ceil(n_panels / (ncols or max(4, ceil(sqrt(1.5 * n_panels)))))
        self._ncols = min(ncols, n_panels) if ncols else ceil(n_panels / nrows)
        self._size = np.array(size)
        self._shape = np.array([self._ncols, nrows])
        self._figure = plt.figure(figsize=tuple(self._shape * self._size), layout="constrained")
        grid = self._figure.add_gridspec(nrows, self._ncols)
        self.axes = [self._figure.add_subplot(grid[index]) for index in range(n_panels)]
        for panel in self.axes:
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(False)

    def starts_row(self, index: int) -> bool:
        """Whether a panel needs its own y labels: it has no panel of ours to its left."""
        return index % self._ncols == 0

    def label(self, x: Any, y: Any) -> None:
        """Name the axes that all panels share, on the outer panels."""
        for index, ax in enumerate(self.axes):
            if not self._is_ours or index + self._ncols >= len(self.axes):
                ax.set_xlabel(wrapped(x))
            if self.starts_row(index):
                ax.set_ylabel(wrapped(y))

    def finish(self, show: bool | None) -> Axes | list[Axes]:
        """Show the figure (None: if it is ours and there is a screen), and return its one panel or its list."""
        if self._is_ours:
            self._make_room()
        if show is None:
            windowless = backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
            show = self._is_ours and plt.get_backend().lower() not in windowless
        if show:
            plt.show()
        return self.axes[0] if len(self.axes) == 1 else self.axes

    def _make_room(self) -> None:
        figure = self._figure
        # The first and last panels and those with legends show how far text reaches beyond a panel.
        probes = {self.axes[0], self.axes[-1], *(ax for ax in self.axes if ax.get_legend())}
        reach = np.max([_overhang(ax) for ax in probes], axis=0) / figure.dpi
        left, bottom, right, top = reach
        bars = 1.1 * (len(figure.axes) - len(self.axes))
        ncols, nrows = self._shape
        margins = np.array([left + right + bars + 0.25 * ncols, bottom + top + (nrows - 1) * (top + 0.4) + 0.1])
        figure.set_size_inches(*(self._shape * self._size + margins))


def _overhang(ax: Axes) -> Any:
    inner, outer = ax.bbox.extents, ax.get_tightbbox().extents  # type: ignore[union-attr]
    return np.maximum(np.subtract(outer, inner) * [-1, -1, 1, 1], 0)
