"""Fit any number of samples: learn what they share from some, then fit and judge all of them in parallel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpm._density.diagnostics import Diagnosis, variation_r
from cpm._density.fit import Cohort, fit_samples, learn_cohort, no_cohort
from cpm._density.genes import Panel
from cpm._density.linalg import diagonals
from cpm._density.observations import Observations
from cpm._density.profiles import Profiles
from cpm._density.space import squared_distances
from cpm._parallel import Workers
from cpm._stats.groups import equal_shares, members
from cpm._types import Floats, Ints, Mask

# What a cohort shares is known well enough from this many of its samples, with at least a few of each batch.
MAX_LEARNING_SAMPLES = 32
_MAX_EXEMPLARS = 64
_MIN_SAMPLES = 8
_TASK_SAMPLES = 64
# Each sample has a few square matrices. With many types, fewer samples are handled at once.
_MATRIX_VALUES = 2**23


@dataclass(frozen=True)
class Fitted:
    """One row per sample, but covariances only for the `exemplars`. All are of `Mixture.log_fractions`."""

    parameters: Floats
    noise: Floats
    sds: Floats
    exemplars: Mask
    covariances: Floats
    diagnostics: dict[str, Any]
    excess: Floats  # sums over the samples, from `Diagnosis`


def fit_all(
    panel: Panel,
    profiles: Profiles,
    bulk: Floats,
    batches: Ints,
    expected: Floats,
    *,
    independent: bool,
    workers: Workers,
) -> tuple[Cohort, Fitted]:
    """Return what the samples share, and their fits."""
    order, at_once = _canonical_order(bulk), max(_MIN_SAMPLES, _MATRIX_VALUES // panel.n_parameters**2)
    learned, agreement = None, np.nan
    if independent or len(bulk) == 1:
        cohort, batches = no_cohort(panel, expected), np.zeros_like(batches)
    else:
        chosen = order[_spread_over(batches[order], min(MAX_LEARNING_SAMPLES, at_once))]
        learned = Observations.of(bulk[chosen], batches[chosen], panel)
        cohort = learn_cohort(panel, learned, expected)
        agreement = variation_r(cohort.panel, learned, cohort.point.parameters)
    exemplars = np.zeros(len(bulk), bool)
    exemplars[order[_evenly(len(bulk), min(_MAX_EXEMPLARS, at_once // 2))]] = True
    tasks = _Tasks(min(_TASK_SAMPLES, at_once), order, bulk, batches, exemplars)
    diagnose = Diagnosis.of(cohort.panel, profiles)
    parts = list(workers.map(_fit, tasks, cohort, learned, diagnose, description="Fitting samples"))

    def gather(arrays: list[Floats], rows: Ints = order) -> Floats:
        return np.concatenate(arrays)[np.argsort(rows)]

    return cohort, Fitted(
        gather([part.parameters for part in parts]),
        gather([part.noise for part in parts]),
        gather([part.sds for part in parts]),
        exemplars,
        gather([part.covariances for part in parts], order[exemplars[order]]),
        {name: gather([part.diagnostics[name] for part in parts]) for name in parts[0].diagnostics}
        | {"variation_r": np.full(len(bulk), agreement)},
        np.sum([part.excess for part in parts], axis=0),
    )


def _fit(task: tuple[Floats, Ints, Mask], cohort: Cohort, learned: Observations | None, diagnose: Diagnosis) -> Fitted:
    (bulk, batches, exemplars), panel = task, cohort.panel
    observations = Observations.of(bulk, batches, panel)
    starts = np.zeros(len(bulk), np.intp)
    if learned is not None:
        distances = squared_distances(observations.logs, learned.logs)
        starts = np.where(batches[:, None] == learned.batches, distances, np.inf).argmin(axis=1)
    fits = fit_samples(observations, cohort, starts)
    states = slice(panel.mixture.n_parameters)
    of_parameters = (fits.covariance + cohort.batch_covariance[batches])[:, states, states]
    covariances = panel.mixture.log_fractions(fits.parameters, of_parameters)
    diagnostics, excess = diagnose(fits.parameters, bulk)
    return Fitted(
        fits.parameters,
        fits.noise,
        np.sqrt(np.maximum(diagonals(covariances), 1e-12)),
        exemplars,
        covariances[exemplars],
        {**diagnostics, "converged": fits.converged & cohort.converged},
        excess,
    )


def _canonical_order(bulk: Floats) -> Ints:
    """Sort samples by their content, so that their order, names and depth change nothing."""
    genes = np.sqrt(bulk[:, :: -(-bulk.shape[1] // 256)], dtype=np.float64)
    fingerprint = (genes * np.cos(np.arange(genes.shape[1]))).sum(axis=1) / np.maximum(genes.sum(axis=1), 1e-300)
    return np.argsort(fingerprint, kind="stable")


def _evenly(n: int, most: int) -> Ints:
    return np.linspace(0, n - 1, min(n, most)).round().astype(np.intp)


def _spread_over(batches: Ints, total: int) -> Ints:
    """Choose about `total` samples, as equally among the batches as they allow."""
    groups = members(batches)
    shares = equal_shares(total, np.array([len(rows) for rows in groups]))
    return np.sort(
        np.concatenate([rows[_evenly(len(rows), max(n, _MIN_SAMPLES))] for rows, n in zip(groups, shares, strict=True)])
    )


class _Tasks(Sequence[Any]):
    """Runs of samples with their rows of some arrays, copied only when a worker is ready for them."""

    def __init__(self, size: int, order: Ints, *arrays: Any) -> None:
        self.size, self.order, self.arrays = size, order, arrays

    def __len__(self) -> int:
        return -(-len(self.order) // self.size)

    def __getitem__(self, number: Any) -> Any:
        if number >= len(self):
            raise IndexError(number)
        rows = self.order[number * self.size : (number + 1) * self.size]
        return tuple(array[rows] for array in self.arrays)
