"""Draw users' names as they are written, in the space that there is."""

import textwrap
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend
from matplotlib.patheffects import withStroke

from cpm._types import Floats

_LEGEND_ROWS = 20
# Of a label, in points. The width is that of an average letter.
_LABEL_SIZE, _LETTER_WIDTH, _LINE_HEIGHT = 7, 4.8, 9
# Where a name may stand, in lines from its point: the nearest first, and of those the ones above.
_SHIFTS = sorted(product(range(-12, 13, 2), range(-9, 11)), key=lambda at: np.hypot(0.8 * at[0], at[1] - 0.75))
_NAME_SHIFTS = _LINE_HEIGHT * np.array([shift for shift in _SHIFTS if shift != (0, 0)])


def plain(name: Any, width: int = 36) -> str:
    """Return one line that Matplotlib will not read as mathematics. A long name loses its middle."""
    return _escaped(_shortened(name, width))


def wrapped(name: Any, width: int = 28) -> str:
    """Return a title or an axis label of up to about three lines."""
    return _escaped(textwrap.fill(_shortened(name, 3 * width - 8), width))


def joined(name: Any) -> Any:
    """Write a name of several levels as one."""
    return ", ".join(_shortened(level, 36) for level in name) if isinstance(name, tuple) else name


def name_ticks(axis: Axis, positions: Any, names: Sequence[Any] | Any) -> None:
    """Put names at positions. Along x they stand upright, unless they are few and short."""
    labels = _told_apart(names)
    upright = axis.axis_name == "x" and len(labels) * max(map(len, labels), default=0) > 30  # type: ignore[attr-defined]
    axis.set_ticks(positions, labels, rotation=90 * upright, fontsize="x-small" if len(labels) > 15 else "small")


def legend(axes: Sequence[Axes], handles: Sequence[Artist], names: Sequence[Any] | Any, title: Any = None) -> Legend:
    """Add one legend to the right of the panels."""
    rightmost = max(axes, key=lambda ax: round(ax.get_position().x1, 3))
    box = rightmost.legend(
        handles,
        ["."] * len(handles),
        title=None if title is None else wrapped(title),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        alignment="left",
        ncols=-(-len(handles) // _LEGEND_ROWS),
        fontsize="x-small" if len(handles) > 10 else "small",
    )
    # Named afterwards, because Matplotlib drops entries that start with an underscore.
    for text, label in zip(box.get_texts(), _told_apart(names), strict=True):
        text.set_text(label)
    return box


def note(ax: Axes, text: str) -> None:
    """Put a caveat in a panel's lower left corner."""
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}
    ax.text(0.02, 0.02, wrapped(text, 44), transform=ax.transAxes, va="bottom", size="x-small", color="0.3", bbox=box)


def note_flat(ax: Axes, types: Sequence[Any] | Any) -> None:
    """Name the types of a panel whose maps are mostly the prior's."""
    note(ax, f"Little evidence on the states of {', '.join(map(str, types))}")


def name_points(
    ax: Axes, points: Floats, names: Sequence[Any] | Any, size: tuple[float, float], *, aside: bool = False
) -> None:
    """Write names just above points, in a panel of `size` inches whose limits are final.

    A name that would cover an earlier one moves to the nearest free place, and a line leads to its point. With
    `aside`, all names stand to the left, and have a line.
    """
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    extent = 72 * np.array(size)
    taken, halves = np.empty((2, 0, 2))
    for point, name in zip(points, names, strict=True):
        label, anchor = plain(name, 18), (point - low) / (high - low) * extent
        half = np.array([_LETTER_WIDTH * (len(label) + 1), _LINE_HEIGHT]) / 2
        shifts = _NAME_SHIFTS[_NAME_SHIFTS[:, 0] <= 0] - [half[0], 0] if aside else _NAME_SHIFTS
        places = np.clip(anchor + shifts, half, extent - half)
        covered = (np.abs(places[:, None] - taken) < 0.99 * (half + halves)).all(axis=2).sum(axis=1)
        place = places[covered.argmin()]
        taken, halves = np.vstack([taken, place]), np.vstack([halves, half])
        has_line = aside or (np.abs(place - anchor) > half + _LINE_HEIGHT).any()
        ax.annotate(
            label,
            tuple(point),
            tuple(place - anchor),
            textcoords="offset points",
            size=_LABEL_SIZE,
            ha="center",
            va="center",
            # The farther a name has moved, the more others its line passes, and it must pass beneath them.
            zorder=4 - np.hypot(*(place - anchor)) / extent.sum(),
            path_effects=[withStroke(linewidth=2, foreground="white")],
            arrowprops={"arrowstyle": "-", "lw": 0.5, "shrinkA": 0, "shrinkB": 2} if has_line else None,
        ).set_in_layout(False)


def name_tiles(ax: Axes, places: Floats, names: Sequence[Any] | Any, width: float) -> None:
    """Write names above places that are `width` inches apart."""
    for (x, y), name in zip(places, names, strict=True):
        label = plain(name, int(72 * width / _LETTER_WIDTH) + 1)
        ax.text(x, y, label, size=_LABEL_SIZE, ha="center", va="bottom").set_in_layout(False)


def _told_apart(names: Sequence[Any] | Any) -> list[str]:
    """Shorten names, but less where they differ only in their middles."""
    for width in (36, 54, 80):
        labels = [plain(name, width) for name in names]
        if len(set(labels)) == len(set(map(str, names))):
            break
    return labels


def _shortened(name: Any, width: int) -> str:
    text = f"{name:.4g}" if isinstance(name, float) else str(name)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def _escaped(text: str) -> str:
    return text.replace("$", r"\$")
