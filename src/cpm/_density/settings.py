"""What a user can set."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cpm._errors import InputTypeError, InputValueError


@dataclass(frozen=True)
class Settings:
    """The density model's own settings.

    Attributes
    ----------
    independent
        Fit each sample without regard to its cohort.
    cell_sizes
        The measured RNA per cell of every type, in any one unit.
    """

    independent: bool = False
    cell_sizes: Mapping[Any, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.independent, bool | np.bool_):
            raise InputTypeError(f"independent must be True or False, not {self.independent!r}.")
        if self.cell_sizes is None:
            return
        if not hasattr(self.cell_sizes, "items"):
            raise InputTypeError("cell_sizes must map each cell type to its size, as in {'T': 1, 'Mono': 2.5}.")
        object.__setattr__(self, "cell_sizes", {str(name): size for name, size in self.cell_sizes.items()})
        for name, size in self.cell_sizes.items():
            if not (isinstance(size, Real) and 0 < float(size) < np.inf):
                raise InputValueError(f"cell_sizes must be positive numbers, but that of {name!r} is {size!r}.")
