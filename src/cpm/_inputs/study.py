"""A study of one phenotype: what is stored of it, and the tests and estimates that it sets up."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cpm._checks import check_count
from cpm._limits import check_size
from cpm._stats import effects
from cpm._stats.correlation import Bootstrap, Design
from cpm._stats.permutation import PermutationTest
from cpm._stats.subjects import Subjects
from cpm._stats.survival import excess_events
from cpm._types import Floats, Ints

MAX_DRAWS = 1_000_000


def _nothing() -> Ints:
    return np.empty(0, np.intp)


@dataclass(frozen=True)
class Study:
    """All that is needed to repeat the tests of one phenotype. Every field can be saved in `uns`."""

    phenotype: str
    contrast: str  # the direction of a correlation in words, such as "b vs a"; empty for a measurement
    covariates: str
    method: str
    n_permutations: int
    seed: int
    n_left_out: int
    samples: Ints  # positions among the map's samples
    values: Floats  # samples x (the phenotype, then the encoded covariates)
    groups: str = "[]"  # as JSON, the names of the groups that the phenotype's values number
    ordered: bool = False
    subjects: Ints = field(default_factory=_nothing)  # per sample, if there are any
    events: Ints = field(default_factory=_nothing)  # per sample, if the phenotype is a time
    compartments: Ints = field(default_factory=_nothing)  # per cell type, if states are tested within any
    gene_changes: Floats = field(default_factory=lambda: np.empty(0))  # see `Design.relative_changes`, if known
    n_table_permutations: int = 0  # if tables get more than cells

    @property
    def label(self) -> str:
        """The phenotype, in words that give the direction of a correlation."""
        return f"{self.phenotype} ({self.contrast})" if self.contrast else self.phenotype

    @property
    def group_names(self) -> list[str]:
        """The phenotype's groups, the baseline first. A measurement has none."""
        return json.loads(self.groups)

    @property
    def is_omnibus(self) -> bool:
        """Whether any difference among three or more groups is tested."""
        return len(self.group_names) > 2 and not self.ordered

    @property
    def is_survival(self) -> bool:
        """Whether the phenotype is the time to an event."""
        return len(self.events) > 0

    @property
    def contrast_names(self) -> list[str]:
        """What each of the design's contrasts compares."""
        if self.is_omnibus:
            return [f"{name} vs {self.group_names[0]}" for name in self.group_names[1:]]
        if self.is_survival:
            return ["per excess event"]
        if self.ordered:
            return [f"per step of {self.phenotype}"]
        return [self.contrast or f"per unit of {self.phenotype}"]

    def design(self, resolution: float = 0.0) -> Design:
        """Take the covariates out of the phenotype."""
        return self._design(self.response, self.method == "spearman", resolution)

    @cached_property
    def linear_design(self) -> Design:
        """The design without ranks, on which the sizes of changes are estimated."""
        return self._design(self.response, False)

    def test(self, design: Design, *, of_cells: bool = False) -> PermutationTest:
        """Draw the study's permutations, which are the same on every call."""
        n_permutations = self.n_permutations if of_cells else self.n_table_permutations or self.n_permutations
        return PermutationTest(design, int(n_permutations), self.stream(0))

    def bootstrap(self, design: Design, n_bootstraps: int) -> Bootstrap:
        """Draw the study's resamples, which are the same on every call."""
        check_draws(n_bootstraps, "n_bootstraps", len(self.samples))
        return Bootstrap(design, n_bootstraps, self.stream(1))

    def stream(self, purpose: int) -> np.random.Generator:
        """Start one of the study's random streams afresh."""
        return np.random.default_rng([int(self.seed), purpose])

    def effects(self, rows: Floats, tested: Any, *, fold_change: bool, n_candidates: Any = 1) -> dict[str, Any]:
        """Return the columns that say how much each `tested` row of rows x samples changes, whatever the `method`.

        `n_candidates` is the number of rows from which each was picked for its strength.
        """
        design = self.linear_design
        rows = design.units(np.nan_to_num(rows.astype(np.float64)))
        tested = tested & (np.ptp(rows, axis=1) > 0)
        names = [f"log2 fold change, {name}" if fold_change else f"change, {name}" for name in self.contrast_names]
        estimate: Any = effects.log2_fold_change if fold_change else effects.difference
        outcome: tuple[Floats, ...] = ()
        if self.is_survival:
            names, estimate, outcome = ["log hazard ratio, per sd"], effects.hazard, tuple(self.outcome)
        found = [
            estimate(row, design, *outcome) if ok else effects.Effect() for row, ok in zip(rows, tested, strict=True)
        ]
        counts = np.broadcast_to(n_candidates, len(rows)) * len(names)
        lower, upper = np.reshape([effect.interval(n) for effect, n in zip(found, counts, strict=True)], (-1, 2)).T
        return {
            "effect": np.array([effect.estimate for effect in found]),
            "effect_lower": lower,
            "effect_upper": upper,
            "contrast": np.array([names[e.contrast] if np.isfinite(e.estimate) else None for e in found], object),
        }

    @property
    def outcome(self) -> Floats:
        """The times and the events, of each subject if there are any."""
        outcome = np.vstack([self.values[:, 0], self.events])
        return outcome[:, Subjects(self.subjects).firsts] if len(self.subjects) else outcome

    @cached_property
    def response(self) -> Floats:
        """What rows are correlated with: the phenotype, its groups' indicators, or the excess of events."""
        phenotype = self.values[:, 0]
        if self.is_omnibus:
            return (phenotype == np.arange(len(self.group_names))[:, None]).astype(float)
        if not self.is_survival:
            return phenotype
        times, events = self.outcome
        excess = excess_events(times, events, self._design(phenotype, False).basis)
        return excess[self.subjects] if len(self.subjects) else excess

    def _design(self, response: Floats, ranked: bool, resolution: float = 0.0) -> Design:
        subjects = Subjects(self.subjects) if len(self.subjects) else None
        return Design.build(response, self.values[:, 1:], ranked=ranked, resolution=resolution, subjects=subjects)


def check_draws(n_draws: Any, argument: str, n_values: int) -> None:
    """Refuse a number of permutations or resamples, of `n_values` each, that is invalid or too large."""
    check_count(argument, n_draws, 2, MAX_DRAWS)
    check_size(24 * int(n_draws) * n_values, f"{argument}={n_draws:,} on this study", "Lower it.")
