"""Credit a change in a gene's bulk expression to the cell types that can have caused it.

If a type makes the share w of a gene's RNA in a sample, and its cells change by the factor exp(d x) with the phenotype
x, the gene's log changes by log(1 - w + w exp(d x)). A type with a small share needs a huge d to move the bulk, cannot
lower it by more than its share, and moves it most in the samples that are rich in the type.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from cpm._types import Floats, Ints

# The prior of a log fold change is Student's t at scale 1: threefold changes are usual, and a hundredfold can happen.
_PRIOR_FREEDOM = 3
_MAX_STEPS = 25
_MAX_STEP = 1.0
_SETTLED = 0.02
_MAX_EXPONENT = 30
_MAX_EXTRA_FALL = 3


class Sources(NamedTuple):
    """Genes x types."""

    probability: Floats  # that the type changed, if the gene did
    log_fold_change: Floats  # averaged over all explanations


def weigh_sources(
    residuals: Floats, shares: Floats, phenotype: Floats, adjusted: Callable[[Floats], Floats], n_free: float
) -> Sources:
    """Compare the explanations of each gene: one type alone changed, or all types changed alike.

    `residuals` are genes x units of log ratios and `shares` types x genes x units. `adjusted` takes out of rows what
    was taken out of the residuals, and leaves `n_free` independent values.
    """
    fits = [_fit(residuals, own, phenotype, adjusted, n_free) for own in [*shares, np.ones_like(residuals)]]
    changes, evidence = np.moveaxis(np.array(fits), 0, -1)
    evidence[:, :-1] -= np.log(len(shares))
    posterior = softmax(evidence, axis=1)
    # Where one type makes most of a gene, "all alike" is evidence about that type alone.
    dominant = shares.mean(axis=2).T > 0.5
    seen = dominant | ~dominant.any(axis=1, keepdims=True)
    weighted = posterior * changes
    return Sources(posterior[:, :-1] + posterior[:, -1:] * dominant, weighted[:, :-1] + weighted[:, -1:] * seen)


def _fit(
    residuals: Floats, shares: Floats, phenotype: Floats, adjusted: Callable[[Floats], Floats], n_free: float
) -> tuple[Floats, Floats]:
    """Return each gene's most probable d, by Gauss-Newton steps, and Laplace's approximation to its log evidence."""
    changes, evidence = np.zeros((2, len(residuals)), residuals.dtype)
    active = np.arange(len(residuals))
    for number in range(_MAX_STEPS):
        own, change, misfit = shares[active], changes[active], residuals[active]
        if number:
            grown = own * np.exp(np.clip(change[:, None] * phenotype, -_MAX_EXPONENT, _MAX_EXPONENT))
            totals = 1 - own + grown
            own, misfit = grown / totals, misfit - adjusted(np.log(totals))
        slopes = adjusted(own * phenotype)
        variance = np.maximum(np.vecdot(misfit, misfit), 1e-12) / n_free
        pull = (_PRIOR_FREEDOM + 1) / (_PRIOR_FREEDOM + change**2)
        curvature = np.vecdot(slopes, slopes) / variance + pull
        gradient = np.vecdot(slopes, misfit) / variance - pull * change
        step = np.clip(gradient / curvature, -_MAX_STEP, _MAX_STEP)
        log_prior = -(_PRIOR_FREEDOM + 1) / 2 * np.log1p(change**2 / _PRIOR_FREEDOM)
        evidence[active] = log_prior - (n_free * np.log(variance) + np.log(curvature) - gradient * step) / 2
        changes[active] += step
        if not len(active := active[np.abs(step) > _SETTLED]):
            break
    return changes, evidence


def credit_change(shares: Floats, ratios: Floats, n_types: Ints) -> Floats:
    """Return the factors that turn types x genes of `shares` into the shares after each gene changed by its ratio.

    Each type's log change is in proportion to its share. To first order, that is the smallest change that explains
    the ratio when all types are as likely to change. A row that stands for several `n_types` is split evenly.
    """
    rates, wanted = shares / n_types[:, None].astype(shares.dtype), np.log(ratios).astype(shares.dtype)
    rates /= rates.max(axis=0)
    # The log of the total is convex in the level, so Newton's steps converge from any start.
    level = wanted.copy()
    for _ in range(_MAX_STEPS):
        factors = np.exp(level * rates)
        parts = shares * factors
        totals = parts.sum(axis=0)
        step = np.clip((np.log(totals) - wanted) * totals / (parts * rates).sum(axis=0), -_MAX_STEP, _MAX_STEP)
        # A type cannot lose more than it has. Past this fall, the rest is shared by all.
        level, before = np.maximum(level - step, np.minimum(wanted, 0) - _MAX_EXTRA_FALL), level
        if np.abs(level - before).max() < _SETTLED / 20:
            break
    return factors / totals
