"""Draw a point for each sample."""

import numpy as np

from cpm._types import Floats


def jitter(n_points: int) -> Floats:
    """Return offsets within a category. Golden-ratio steps spread them evenly, without random numbers."""
    return 0.56 * ((0.5 + 0.618034 * np.arange(n_points)) % 1 - 0.5)


def point_size(n_points: int) -> float:
    """Return an area at which so many points stay apart."""
    return float(np.clip(1500 / n_points, 1, 14))
