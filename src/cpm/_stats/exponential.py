"""An exponential for kernels. NumPy's would take most of the time that a map takes, and Numba's does not vectorise."""

from collections.abc import Callable
from math import factorial, log
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

_LOG2_E = np.float32(1 / log(2))
# The Taylor series of 2**x, from its highest power down. It is exact to a float32 between -0.5 and 0.5.
_SERIES = tuple(np.float32(log(2) ** power / factorial(power)) for power in range(6, -1, -1))
_LOWEST_POWER, _HIGHEST_POWER = np.float32(-127), np.float32(127)
_EXPONENT_BIAS, _MANTISSA_BITS = 127, 23


def exp(x: Any) -> Any:
    """Return e**x. In a kernel, a float32 result is off by about as much as the rounding of x makes it."""
    return np.exp(x)


@overload(exp, jit_options={"fastmath": {"contract"}})
def _compiled(x: Any) -> Callable[[Any], Any]:
    return _single if x == types.float32 else exp


def _single(x: Any) -> Any:
    power = x * _LOG2_E
    power = _LOWEST_POWER if power < _LOWEST_POWER else power
    power = _HIGHEST_POWER if power > _HIGHEST_POWER else power
    whole, series = np.rint(power), np.float32(0)
    for coefficient in _SERIES:
        series = series * (power - whole) + coefficient
    return series * np.int32((np.int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float32)
