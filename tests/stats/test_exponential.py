import numpy as np
import pytest
from numba import njit

from cpm._stats.exponential import exp


@njit
def exponentiate(values):
    for index in range(len(values)):
        values[index] = exp(values[index])
    return values


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_compiled_exponential_is_as_exact_as_its_argument(dtype):
    logs = np.linspace(-87, 87, 100_001, dtype=dtype)
    errors = np.abs(exponentiate(logs.copy()) / np.exp(logs.astype(float)) - 1)
    assert (errors < np.finfo(dtype).eps * (3 + np.abs(logs))).all()
    np.testing.assert_array_equal(exponentiate(np.array([0, -1e30, -np.inf, np.nan], dtype)), [1, 0, 0, np.nan])
