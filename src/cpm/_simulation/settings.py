"""The options of a simulated cohort."""

from dataclasses import dataclass

from cpm._checks import check_count, check_range
from cpm._errors import InputValueError
from cpm._messages import listing

DESIGNS = ("cell_type", "subtype", "gradual")
PATTERNS = ("shared", "independent")
# Beyond these, weights and expression overflow, long after every method has fallen to chance.
_RANGES = {
    "effect": (1, 1e6),
    "type_noise": (0, 10),
    "cell_noise": (0, 3),
    "noise": (0, 10),
    "platform_bias": (0, 10),
    "state_noise": (0, 1e3),
}


@dataclass(frozen=True)
class Settings:
    """What is planted, and how it is measured. `cpm.sim.bulk` describes the fields."""

    design: str
    patterns: str
    n_samples: int
    n_controls: int
    effect: float
    type_noise: float
    cell_noise: float
    noise: float
    state_noise: float
    platform_bias: float
    depth: float | None
    relative: bool

    def __post_init__(self) -> None:
        for name, options in (("design", DESIGNS), ("patterns", PATTERNS)):
            if getattr(self, name) not in options:
                raise InputValueError(f"{name} must be one of {listing(options)}, not {getattr(self, name)!r}.")
        check_count("n_samples", self.n_samples, 1)
        check_count("n_controls", self.n_controls, 0)
        for name, limits in _RANGES.items():
            check_range(name, getattr(self, name), *limits)
        if self.depth is not None:
            check_range("depth", self.depth, 1, 1e12)
        if self.relative and not self.n_controls:
            raise InputValueError("relative=True compares samples with controls, so n_controls must be at least 1.")
