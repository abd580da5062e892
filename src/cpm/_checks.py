"""Checks of numeric arguments."""

from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from cpm._errors import InputValueError
from cpm._messages import spelled


def check_count(name: str, value: Any, smallest: int, largest: float = inf) -> None:
    """Refuse anything but an integer from `smallest` to `largest`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not smallest <= int(value) <= largest:
        span = f"of at least {smallest}" if largest == inf else f"from {smallest} to {largest:,}"
        raise InputValueError(f"{spelled(name)} must be an integer {span}, not {value!r}.")


def check_range(name: str, value: Any, low: float, high: float) -> None:
    """Refuse anything but a number from `low` to `high`."""
    if not (isinstance(value, Real) and isfinite(value) and low <= float(value) <= high):
        raise InputValueError(f"{spelled(name)} must be a number from {low:g} to {high:g}, not {value!r}.")


def draw_seed(rng: Any) -> int:
    """Turn the `rng` argument into one number, from which each step starts its own stream."""
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise InputValueError(f"rng must be a non-negative integer, a NumPy Generator or None, not {rng!r}.") from None
