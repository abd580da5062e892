"""From a summarised reference and bulk samples to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from cpm._density.cohort import MAX_TRUST, learn_cohort
from cpm._density.diagnostics import Diagnosis
from cpm._density.genes import Panel
from cpm._density.level import fit_level
from cpm._density.mixture import Basis, Mixture
from cpm._density.model import Model
from cpm._density.observations import Observations
from cpm._density.profiles import denoise
from cpm._density.samples import Cohort, fit_samples, sample_noise
from cpm._density.statistics import Statistics
from cpm._errors import InputTypeError, InputValueError
from cpm._parallel import Workers
from cpm._types import Floats, Ints

# What a cohort shares is known well enough from this many of its samples.
MAX_LEARNING_SAMPLES = 256
_COHORT_TASK_SAMPLES = 64
_INDEPENDENT_TASK_SAMPLES = 8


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


@dataclass(frozen=True)
class _Fitted:
    """One row per sample. `spread` is the posterior sd of each parameter."""

    parameters: Floats
    spread: Floats
    diagnostics: dict[str, Floats]


def estimate(
    statistics: Statistics,
    types: Ints,
    positions: Floats,
    bulk: Floats,
    *,
    log_ratio: bool,
    independent: bool,
    cell_sizes: Floats | None,
    workers: Workers,
) -> tuple[Model, dict[str, Floats]]:
    """Fit samples x genes `bulk`, which is linear (ratios too), and return the model and diagnostics per sample."""
    space = statistics.space
    bases = [Basis.of(space.anchors[part], statistics.n_cells[part]) for part in space.slices]
    profiles = denoise(statistics)
    everything = Mixture.of(space, statistics.n_cells, profiles, bases)
    panel = Panel.choose(everything)
    order = _canonical_order(bulk)
    fit = _fit_independently if independent or len(bulk) == 1 else _fit_together
    parts, shared_covariance, sample_covariance = fit(
        panel, Diagnosis.of(everything, log_ratio), bulk, order, log_ratio, workers
    )

    def gather(arrays: list[Floats]) -> Floats:
        return np.concatenate(arrays)[np.argsort(order)]

    parameters = gather([part.parameters for part in parts])
    weights, values = everything.weights(parameters), everything.profiles
    if cell_sizes is not None:
        # Bulk shows each type's RNA. Sizes only say how many cells that is.
        apparent = everything.per_type(everything.shares * profiles.sizes) / everything.per_type(everything.shares)
        factors = (cell_sizes / cell_sizes.mean() / apparent * apparent.mean())[everything.type_of_anchor]
        weights, values = weights / factors, values * factors[:, None].astype(np.float32)
    weights /= weights.sum(axis=1, keepdims=True)

    widths, fractions = [basis.from_kernel.shape[1] for basis in bases], everything.per_type(weights)
    shapes = parameters[:, everything.n_types :].astype(np.float32)
    model = Model(
        space=space,
        from_kernel=np.vstack(
            [np.pad(b.from_kernel, ((0, 0), (0, max(widths) - b.from_kernel.shape[1]))) for b in bases]
        ),
        shape_starts=np.cumsum([0, *widths]),
        shapes=shapes,
        offsets=np.zeros(fractions.shape, np.float32),
        mean_patterns=np.zeros_like(shapes),
        fractions=fractions,
        anchor_cells=statistics.n_cells,
        anchor_weights=weights.astype(np.float32),
        profiles=values,
        shared_covariance=shared_covariance.astype(np.float32),
        sample_covariance=sample_covariance.astype(np.float32),
        rescaling=(gather([part.spread for part in parts]) / np.sqrt(np.diag(sample_covariance))).astype(np.float32),
    )
    diagnostics = {name: gather([part.diagnostics[name] for part in parts]) for name in parts[0].diagnostics}
    return model.normalised(types, positions, workers), diagnostics


def _canonical_order(bulk: Floats) -> Ints:
    """Sort samples by their content, so that their order, names and depth change nothing."""
    genes = np.sqrt(bulk[:, :: -(-bulk.shape[1] // 256)], dtype=np.float64)
    fingerprint = (genes * np.cos(np.arange(genes.shape[1]))).sum(axis=1) / np.maximum(genes.sum(axis=1), 1e-300)
    return np.argsort(fingerprint, kind="stable")


class _Tasks(Sequence[Any]):
    """Runs of samples with their rows of other arrays, copied only when a worker is ready for them."""

    def __init__(self, size: int, bulk: Floats, order: Ints, *arrays: Floats) -> None:
        self.size, self.bulk, self.order, self.arrays = size, bulk, order, arrays

    def __len__(self) -> int:
        return -(-len(self.order) // self.size)

    def __getitem__(self, number: Any) -> Any:
        if number >= len(self):
            raise IndexError(number)
        rows = slice(number * self.size, (number + 1) * self.size)
        return self.bulk[self.order[rows]], *(array[rows] for array in self.arrays)


def _fit_independently(
    panel: Panel, diagnose: Diagnosis, bulk: Floats, order: Ints, log_ratio: bool, workers: Workers
) -> tuple[list[_Fitted], Floats, Floats]:
    tasks, parts = _Tasks(_INDEPENDENT_TASK_SAMPLES, bulk, order), []
    total = np.zeros((len(panel.mixture.type_of_parameter),) * 2)
    for part, covariance in workers.map(_alone, tasks, panel, diagnose, log_ratio, description="Fitting samples"):
        parts.append(part)
        total += covariance
    return parts, np.zeros_like(total), total / len(bulk)


def _alone(task: tuple[Floats], panel: Panel, diagnose: Diagnosis, log_ratio: bool) -> tuple[_Fitted, Floats]:
    (bulk,) = task
    levels = [
        fit_level(panel, Observations.of(sample[None], panel, log_ratio), 1, tolerance=1e-3, max_steps=50)
        for sample in bulk
    ]
    parameters = np.array([level.parameters for level in levels])
    spread = np.sqrt([np.diag(level.covariance) for level in levels])
    diagnostics = diagnose(parameters, bulk)
    return _Fitted(parameters, spread, diagnostics), np.sum([level.covariance for level in levels], axis=0)


def _fit_together(
    panel: Panel, diagnose: Diagnosis, bulk: Floats, order: Ints, log_ratio: bool, workers: Workers
) -> tuple[list[_Fitted], Floats, Floats]:
    chosen = order[np.linspace(0, len(order) - 1, min(len(order), MAX_LEARNING_SAMPLES)).round().astype(int)]
    cohort, level, start, noise = learn_cohort(panel, Observations.of(bulk[chosen], panel, log_ratio), log_ratio)
    known = (start, noise) if len(chosen) == len(order) else ()
    few = slice(None, None, -(-len(chosen) // _COHORT_TASK_SAMPLES))
    diagnose = diagnose.among(start[few], bulk[chosen[few]])
    covariance = cohort.covariance * cohort.overdispersion
    tasks = _Tasks(_COHORT_TASK_SAMPLES, bulk, order, *known)
    parts = workers.map(_in_cohort, tasks, panel, cohort, diagnose, log_ratio, description="Fitting samples")
    return list(parts), level.covariance, covariance


def _in_cohort(task: tuple[Floats, ...], panel: Panel, cohort: Cohort, diagnose: Diagnosis, log_ratio: bool) -> _Fitted:
    bulk, *known = task
    observations = Observations.of(bulk, panel, log_ratio)
    if not known:
        start = np.tile(cohort.prior.centre, (len(bulk), 1))
        rough = fit_samples(cohort, observations, start, np.ones(len(bulk)), tolerance=10, max_steps=20)
        known = [rough.parameters, np.maximum(sample_noise(cohort, rough.residuals), 1 / MAX_TRUST)]
    start, noise = known
    fit = fit_samples(cohort, observations, start, noise, tolerance=0.01, max_steps=200)
    spread = fit.rescaling * np.sqrt(np.diag(cohort.covariance) * cohort.overdispersion)
    return _Fitted(fit.parameters, spread, diagnose(fit.parameters, bulk))
