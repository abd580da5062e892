"""The options of the published algorithm."""

from dataclasses import dataclass
from importlib.util import find_spec
from math import isfinite
from numbers import Real

import numpy as np

from cpm._checks import check_count
from cpm._errors import InputValueError
from cpm._messages import listing

_SOLVERS = ("cpm", "liblinear")
_SMALLEST = {"n_neighbors": 1, "subset_size": 2, "n_repeats": 1, "n_landmarks": 2}


@dataclass(frozen=True)
class Settings:
    """The options of `method="svr"`.

    Attributes
    ----------
    n_neighbors
        Cells in a neighbourhood, for choosing genes and for smoothing the map (the paper's Nd).
    subset_size
        Cells in one regression, shared equally among the types (Ns).
    n_repeats
        How often the cells of the densest region are drawn, on average (Nr).
    epsilon
        Residuals up to this many standard deviations of the sample cost nothing.
    solver
        `"cpm"` fits all samples together; `"liblinear"` calls LIBLINEAR for each subset and sample.
    type_scores
        Whether to score whole types too, in a second run.
    n_landmarks
        A reference with more cells is represented by this many.
    """

    n_neighbors: int = 10
    subset_size: int = 50
    n_repeats: int = 5
    epsilon: float = 0.1
    solver: str = "cpm"
    type_scores: bool = False
    n_landmarks: int = 2000

    def __post_init__(self) -> None:
        for name, smallest in _SMALLEST.items():
            check_count(name, getattr(self, name), smallest)
        if not (isinstance(self.epsilon, Real) and isfinite(self.epsilon) and self.epsilon >= 0):
            raise InputValueError(f"epsilon must be a finite number of at least 0, not {self.epsilon!r}.")
        if not isinstance(self.type_scores, bool | np.bool_):
            raise InputValueError(f"type_scores must be True or False, not {self.type_scores!r}.")
        if self.solver not in _SOLVERS:
            raise InputValueError(f"solver must be one of {listing(_SOLVERS)}, not {self.solver!r}.")
        if self.solver == "liblinear" and find_spec("liblinear") is None:
            raise ImportError(
                'solver="liblinear" needs LIBLINEAR. Install it with `pip install ".[liblinear]"`, '
                'or keep solver="cpm", which reaches the same optimum.'
            )
