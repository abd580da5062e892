"""Denoise the anchors' expression profiles by empirical Bayes, first between types and then within each."""

from dataclasses import dataclass

import numpy as np

from cpm._density import constants
from cpm._density.space import matern, modes, squared_distances
from cpm._density.statistics import Statistics
from cpm._types import Floats

# The priors are mixtures over these grids, with weights that are learned for each level of expression.
_GAMMA_SHAPES = 2.0 ** np.arange(-2, 8, 1.5)
_SIGNAL_TO_NOISE = np.concatenate([[0], 2.0 ** np.arange(-1, 16, 1.5)]).astype(np.float32)
_LOG2_COUNTS = np.arange(1, 15, 2, dtype=np.float32)
_PRIOR_GENES = 3000
_PREDICTED_MODES = 3
# Fewer modes, of under some 190 cells, show chance too roughly to tell it from a weak gradient.
_MIN_MODES_COMPARED = 23
_FEW_COUNTS = 10
_MAX_TYPE_FEATURES = 8


@dataclass(frozen=True)
class Profiles:
    """Expected expression per cell, anchors x genes, in units of the RNA of its type's mean cell."""

    values: Floats
    sizes: Floats  # each anchor's RNA per cell, in the same units
    type_sizes: Floats  # those units, in the reference's counts
    noise_variance: Floats  # types x genes, of a type's mean
    donor_variance: Floats  # types x genes, relative to that mean


def denoise(statistics: Statistics) -> Profiles:
    """Return the posterior of every anchor's profile."""
    space, totals = statistics.space, statistics.totals
    type_sums = np.array([statistics.sums[part].sum(axis=0, dtype=np.float64) for part in space.slices])
    type_totals = np.add.reduceat(totals, space.starts[:-1])
    unit = _count_unit(type_sums, type_totals, statistics.dispersions)
    means, mean_variance = _type_means(type_sums, type_totals, statistics.dispersions, unit)
    contrasts = _contrasts(means)
    type_sizes = type_totals / np.add.reduceat(statistics.n_cells, space.starts[:-1])
    values, sizes = np.empty_like(statistics.sums), np.empty(len(totals))
    for type_, part in enumerate(space.slices):
        # No gene is measured better than counting allows, whatever few cells suggest.
        noise = np.sqrt(np.maximum(statistics.dispersions[type_], unit * means[type_]) / type_totals[type_])
        variances, pattern = modes(space.anchors[part], totals[part], constants.PROFILE_KERNEL)
        amplitudes = (
            (pattern.T / type_totals[type_]).astype(np.float32) @ statistics.sums[part] / noise.astype(np.float32)
        )
        counts = means[type_] * type_totals[type_] / unit
        smoothness = _smoothness(amplitudes.compress(counts > _FEW_COUNTS, axis=1))
        amplitudes = smoothness * _shrink(amplitudes, variances, contrasts, means[type_] / noise, counts)
        mean, noise = means[type_].astype(np.float32), noise.astype(np.float32)
        shares = np.matmul(pattern.astype(np.float32), amplitudes * noise, out=values[part])
        shares += mean
        np.maximum(shares, constants.PROFILE_FLOOR * mean, out=shares)
        sizes[part] = _relative_sizes(
            space.anchors[part], totals[part], statistics.n_cells[part], statistics.size_variance[type_]
        )
        shares *= sizes[part, None].astype(np.float32)
    return Profiles(values, sizes, type_sizes, mean_variance.astype(np.float32), statistics.donor_variance)


def _count_unit(sums: Floats, totals: Floats, dispersions: Floats) -> float:
    """Return what one molecule is worth in the reference's units, from the noise of the typical gene."""
    seen = sums.sum(axis=0) > 0
    ratio = float(np.median((totals @ dispersions)[seen] / sums.sum(axis=0)[seen]))
    # A simulated reference may show no noise at all.
    return max(ratio, 1e-6 * float(np.median(sums.sum(axis=0)[seen])))


def _mixture_posterior(log_likelihood: Floats, counts: Floats) -> Floats:
    """Return grid x genes posterior weights, under a prior that is learned from genes of similar count."""
    likelihood = np.exp(np.maximum(log_likelihood - log_likelihood.max(axis=0), -50), dtype=np.float32)
    level = np.clip(np.log2(counts, dtype=np.float32), _LOG2_COUNTS[0], _LOG2_COUNTS[-1])
    membership = np.maximum(1 - np.abs(level - _LOG2_COUNTS[:, None]) / 2, 0)
    prior: Floats = np.ones((len(likelihood), len(membership)), np.float32)

    def posterior(likelihood: Floats, membership: Floats) -> Floats:
        joint = prior @ membership
        joint *= likelihood
        joint *= 1 / joint.sum(axis=0)
        return joint

    # Genes are taken evenly by their count, so that their order and names do not matter.
    some = np.argsort(counts)[:: -(-len(counts) // _PRIOR_GENES)]
    few, their_levels = likelihood.take(some, axis=1), membership.take(some, axis=1)
    for _ in range(11):
        prior = posterior(few, their_levels) @ their_levels.T + 0.1
        prior /= prior.sum(axis=0)
    return posterior(likelihood, membership)


def _type_means(sums: Floats, totals: Floats, dispersions: Floats, unit: float) -> tuple[Floats, Floats]:
    """Shrink each gene's share in each type towards its mean over the types, with a gamma prior on their ratio."""
    # Types count alike, however many cells were captured, unless one has too few molecules to show the typical gene.
    weights = totals / (totals + 10 * unit * sums.shape[1])
    weights /= weights.sum()
    overall = weights / totals @ sums + unit / 2 / totals.sum()
    burst = np.maximum(weights @ dispersions / overall, unit)
    observed, expected = sums / burst, totals[:, None] * overall / burst
    log_likelihood = np.array([_negative_binomial(observed, expected, shape) for shape in _GAMMA_SHAPES])
    posterior = _mixture_posterior(log_likelihood, overall * totals.sum() / burst)
    mean, square = np.zeros_like(sums), np.zeros_like(sums)
    for shape, weight in zip(_GAMMA_SHAPES, posterior, strict=True):
        rate = expected + shape
        part = weight * (observed + shape) / rate
        mean += part
        square += part * (observed + (shape + 1)) / rate
    return mean * overall, np.maximum(square - mean**2, 0) * overall**2


def _negative_binomial(observed: Floats, expected: Floats, shape: float) -> Floats:
    """Return each gene's log likelihood over the types, but for terms that do not depend on the `shape`.

    Gosper's form of the gamma function is within 2% here, and several times as fast.
    """
    counts = observed + shape
    inverse = (1 / counts).astype(np.float32)
    remainder = np.log(inverse * (2 + inverse / 3) / np.float32((2 + 1 / shape / 3) / shape))
    return (counts * np.log(counts / (expected + shape))).sum(axis=0) + remainder.sum(axis=0) / 2


def _contrasts(means: Floats) -> Floats:
    """Describe each gene by how the types differ in it, as a few orthogonal features x genes."""
    logs = np.log(means)
    contrast = np.tanh((logs - logs.mean(axis=0)) / 2)
    variances, axes = np.linalg.eigh(contrast @ contrast.T)
    leading = axes[:, variances > 1e-6 * means.shape[1]][:, -_MAX_TYPE_FEATURES:]
    return np.vstack([np.full(means.shape[1], 0.3), leading.T @ contrast]).astype(np.float32)


def _shrink(amplitudes: Floats, variances: Floats, contrasts: Floats, sensitivity: Floats, counts: Floats) -> Floats:
    """Return the posterior mean of modes x genes amplitudes, which are in units of their noise.

    Genes that tell types apart often change along a state too, so their contrasts give the prior mean.
    """
    if not len(variances):
        return amplitudes
    spectrum = (variances / variances[0]).astype(np.float32)
    features = contrasts * sensitivity.astype(np.float32)
    predicted = np.zeros_like(amplitudes)
    for mode, variance in enumerate(spectrum[:_PREDICTED_MODES]):
        # Well-measured genes count no more than their own scatter about the prediction allows.
        weighted = features / (1 + np.float32(0.1) * variance * sensitivity.astype(np.float32) ** 2)
        normal = (weighted @ features.T).astype(np.float64) + 100 * np.eye(len(features))
        predicted[mode] = np.linalg.solve(normal, weighted @ amplitudes[mode]).astype(np.float32) @ features
    residual = amplitudes - predicted
    total = 1 + np.outer(_SIGNAL_TO_NOISE, spectrum)
    log_likelihood = -0.5 * ((1 / total) @ residual**2 + np.log(total).sum(axis=1, keepdims=True))
    kept = (1 - 1 / total).T @ _mixture_posterior(log_likelihood, counts)
    return predicted + kept * residual


def _smoothness(amplitudes: Floats) -> float:
    """Return 1 if expression follows the state, and 0 if the broad modes hold no more than the fine ones do by chance.

    Genes vary together, so even shuffled cells show gradients that no single gene's noise accounts for. The fit would
    magnify those to explain whatever the cohort varies in.
    """
    if len(amplitudes) < _MIN_MODES_COMPARED or not amplitudes.size:
        return 1.0
    energies = np.square(amplitudes).mean(axis=1)
    fine = energies[len(energies) // 3 :]
    # Fine modes far above the noise are no chance either: they are many distinct clusters.
    chance, scatter = min(np.median(fine), 1.5), 1.4826 * np.median(np.abs(fine / (np.median(fine) + 1e-9) - 1))
    excess = (energies[:_PREDICTED_MODES].max() - chance) / (chance * scatter + 1e-9)
    return float(np.interp(excess, constants.SMOOTHNESS_SDS, (0, 1)))


def _relative_sizes(anchors: Floats, totals: Floats, n_cells: Floats, variance: float) -> Floats:
    """Return each anchor's mean cell size over its type's, from a Gaussian process on its log."""
    logs = np.log(totals / n_cells)
    logs -= np.average(logs, weights=n_cells)
    covariance = 0.1 * matern(squared_distances(anchors, anchors), constants.PROFILE_KERNEL)
    sizes = np.exp(covariance @ np.linalg.solve(covariance + np.diag(variance / n_cells + 1e-6), logs))
    return sizes * n_cells.sum() / (sizes @ n_cells)
