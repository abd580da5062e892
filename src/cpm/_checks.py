"""Checks of numeric arguments."""

from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_count(name: str, value: Any, smallest: int) -> None:
    """Refuse anything but an integer of at least `smallest`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < smallest:
        raise ValueError(f"{name} must be an integer of at least {smallest}, not {value!r}.")


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Refuse anything but a number from `low` to `high`."""
    if not (isinstance(value, Real) and isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")


def draw_seed(rng: Any) -> int:
    """Turn the `rng` argument into one number, from which each step starts its own stream."""
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a non-negative integer, a NumPy Generator or None, not {rng!r}.") from None
