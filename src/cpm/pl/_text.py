"""Draw users' names as they are written, in the space that there is."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend

_LEGEND_ROWS = 20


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
