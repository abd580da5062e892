"""Mix cohorts of known composition from cells that the reference does not hold.

The order of the random draws is part of the benchmark: recorded scores of other tools are for these very cohorts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import rankdata
from sklearn.cluster import KMeans

from benchmarks.accuracy.measures import shares

N_TREATED, N_CONTROLS = 24, 8
N_SAMPLES = N_TREATED + N_CONTROLS
N_REGIONS = 6
# Standard deviations of natural logs, as measured on the influenza cohort.
PLATFORM_BIAS, SAMPLE_NOISE = 0.9, 0.2
_N_PROGRAMMES, _READS_PER_GENE, _TAIL_DEGREES = 3, 1000, 5

# From one type's standardised states and their quantiles along a random direction, to a log weight per cell.
Change = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def _gradual(states: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (quantiles - 0.5) * rng.uniform(1, 3)


def _subtype(states: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    fold, start = rng.uniform([2, 0.6], [6, 0.8])
    return np.where(quantiles > start, np.log(fold), 0)


def _peak(states: np.ndarray, quantiles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    squares = np.square(states - states[rng.integers(len(states))]).sum(axis=1)
    return np.log1p(np.exp(-2 * squares) * rng.uniform(2, 6))


CHANGES: dict[str, Change] = {"gradual": _gradual, "subtype": _subtype, "peak": _peak}


@dataclass(frozen=True)
class Mixture:
    """A reference and a bulk, whose treated samples come first, with what was mixed."""

    reference: AnnData
    bulk: pd.DataFrame
    regions: np.ndarray  # per reference cell: type * N_REGIONS + its region within the type
    weights: np.ndarray  # reference cells x samples: what a cell in the same state was given
    fractions: np.ndarray  # samples x types x regions


def mix(cells: AnnData, change: Change, rng: np.random.Generator) -> Mixture:
    """Keep half of the donors (or else of the cells) as the reference, and mix the others."""
    units = cells.obs["donor"].astype(str) if "donor" in cells.obs else np.arange(cells.n_obs)
    distinct, unit = np.unique(units, return_inverse=True)
    mixed = np.argsort(rng.permutation(len(distinct)))[unit] >= len(distinct) / 2

    by_type = cells.obs.groupby(cells.obs["cell_type"].astype(str)).indices
    weights, regions = np.empty((cells.n_obs, N_SAMPLES)), np.empty(cells.n_obs, int)
    for code, name in enumerate(sorted(by_type)):
        rows = by_type[name]
        states = np.asarray(cells.obsm["X_state"], float)[rows]
        states = (states - states.mean(axis=0)) / np.sqrt(states.var(axis=0).sum())
        weights[rows], regions[rows] = _type_weights(states, change, rng), code * N_REGIONS + _regions(states)
    weights /= weights[mixed].sum(axis=0)

    counts = _sequence(np.asarray(cells.X[mixed].T @ weights[mixed]).T, rng)
    bulk = pd.DataFrame(counts, [f"s{number:02}" for number in range(N_SAMPLES)], cells.var_names, np.float32)
    fractions = weights[mixed].T @ np.eye(len(by_type) * N_REGIONS)[regions[mixed]]
    kept = ~mixed
    return Mixture(cells[kept].copy(), bulk, regions[kept], weights[kept], fractions.reshape(N_SAMPLES, -1, N_REGIONS))


def _regions(states: np.ndarray) -> np.ndarray:
    if states.shape[1] > 1:
        return KMeans(N_REGIONS, n_init=4, random_state=0).fit(states).labels_
    return pd.qcut(rankdata(states[:, 0], "ordinal"), N_REGIONS).codes.astype(int)


def _type_weights(states: np.ndarray, change: Change, rng: np.random.Generator) -> np.ndarray:
    """Return cells x samples. States change in the treated samples, and the type's total varies in all."""
    weights = np.ones((len(states), N_SAMPLES))
    for sample in range(N_TREATED):
        quantiles = rankdata(states @ rng.standard_normal(states.shape[1])) / len(states)
        weights[:, sample] = np.exp(change(states, quantiles, rng))
    return weights / weights.mean(axis=0) * rng.lognormal(0, 0.5) * rng.lognormal(0, 0.3, N_SAMPLES)


def _sequence(expression: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw counts, after a bias per gene, heavy-tailed noise, and programmes that each move a tenth of the genes."""
    n_genes = expression.shape[1]
    programmes = rng.standard_normal((_N_PROGRAMMES, n_genes))
    programmes[rng.random(programmes.shape) >= 0.1] = 0
    bias = rng.normal(0, PLATFORM_BIAS, n_genes)
    noise = rng.standard_t(_TAIL_DEGREES, expression.shape) * np.sqrt(1 - 2 / _TAIL_DEGREES)
    noise += rng.standard_normal((N_SAMPLES, _N_PROGRAMMES)) @ programmes
    return rng.poisson(shares(expression * np.exp(bias + SAMPLE_NOISE * noise)) * _READS_PER_GENE * n_genes)
