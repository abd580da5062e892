"""How well the reference explains each sample, judged on all shared genes."""

from dataclasses import dataclass

import numpy as np

from cpm._density import constants
from cpm._density.genes import Panel
from cpm._density.linalg import row_dots
from cpm._density.observations import Observations
from cpm._density.profiles import Profiles
from cpm._density.transfer import TRANSFERS
from cpm._stats.logs import padded_logs
from cpm._types import Floats, Ints, Mask

_MAX_COMMON_GENES = 1000
# In a short list of genes, a few outliers would be a large share.
_MIN_GENES_COUNTED = 1000
# Past any of these, a fit is poor. docs/density.md gives the values that good and bad fits reach.
MIN_FIT_R = 0.25
MAX_DILUTION = 0.5
MAX_MISSING_GENES = 0.17
# More may be missing where the differences between samples show that the tissue is right.
GOOD_VARIATION_R, MAX_MISSING_IN_RIGHT_TISSUE = 0.35, 0.3
# A platform can blur the levels, and like samples show no differences, but one of the two should agree.
WEAK_FIT_R, WEAK_VARIATION_R = 0.6, 0.22
# The worse a cohort's levels agree, the better its differences must: the two correlations add up to this at least.
MIN_SUM_OF_R = 0.8
_MIN_VARYING_SAMPLES = 4
# A gene is missing at a seventh of its fitted level. It is a marker in full at 4.5 times what all states have.
_MISSING, _MARKER_LEAD = -2, 1.5
# A gene is foreign this many sds above its fitted level.
_FOREIGN_SDS = 4


def poor_fit(diagnostics: dict[str, Floats]) -> Mask:
    """Return which samples the reference does not explain."""
    may_miss = np.where(diagnostics["variation_r"] > GOOD_VARIATION_R, MAX_MISSING_IN_RIGHT_TISSUE, MAX_MISSING_GENES)
    must_vary = max(WEAK_VARIATION_R, MIN_SUM_OF_R - float(np.median(diagnostics["fit_r"])))
    return (
        (diagnostics["fit_r"] < MIN_FIT_R)
        | (diagnostics["dilution"] > MAX_DILUTION)
        | (diagnostics["missing_genes"] > may_miss)
        | ((diagnostics["fit_r"] < WEAK_FIT_R) & (diagnostics["variation_r"] < must_vary))
    )


def variation_r(panel: Panel, observations: Observations, parameters: Floats) -> float:
    """Return the correlation of the observed and the fitted differences between samples of the same batch."""
    if observations.freedom < _MIN_VARYING_SAMPLES - 1.5:
        return np.nan
    fitted = panel.mixture.weights(parameters).astype(np.float32) @ panel.contrasts.profiles(parameters[0, TRANSFERS])
    differences = []
    for logs in padded_logs(observations.values, fitted):
        centred = observations.centred(logs - logs.mean(axis=1, keepdims=True))
        differences.append((centred * np.sqrt(panel.weights)).reshape(1, -1))
    return float(_correlations(*differences)[0])


def _correlations(first: Floats, second: Floats) -> Floats:
    first, second = (rows - rows.mean(axis=1, keepdims=True) for rows in (first, second))
    return row_dots(first, second) / np.sqrt(row_dots(first, first) * row_dots(second, second) + 1e-20)


@dataclass(frozen=True)
class Diagnosis:
    """The reference on all shared genes, and those that all its states have about equally."""

    panel: Panel
    profiles: Profiles
    common: Ints
    leads: Floats  # anchors x the panel's genes, as multiples of what all states have
    unknown_size: float  # the RNA of an unknown cell, without markers of its own

    @classmethod
    def of(cls, panel: Panel, profiles: Profiles) -> "Diagnosis":
        """Choose the genes."""
        shares = profiles.values / profiles.sizes[:, None].astype(np.float32)
        lowest, highest = shares.min(axis=0), shares.max(axis=0)
        expressed = np.flatnonzero(lowest >= np.median(lowest))
        evenest = expressed[np.argsort((highest / lowest)[expressed], kind="stable")]
        leads = np.exp(panel.contrasts.strong[:-1] - panel.contrasts.strong[-1])
        in_markers = (panel.baseline - np.exp(panel.contrasts.strong[-1])).sum()
        size = 1 - in_markers / panel.mixture.type_profiles(profiles.values).mean(axis=0).sum()
        # Its genes scatter log-normally about the common profile, so their mean lies above it.
        size *= np.exp(constants.UNKNOWN_GENE_SD**2 / 2)
        return cls(panel, profiles, evenest[: min(-(-len(evenest) // 2), _MAX_COMMON_GENES)], leads, size)

    def __call__(self, parameters: Floats, bulk: Floats) -> tuple[dict[str, Floats], Floats]:
        """Return the diagnostics of each sample; and each gene's residual, summed with `unknown` as the weight."""
        weights = self.panel.mixture.weights(parameters)
        odds = weights[:, -1] / (weights[:, :-1] @ self.profiles.sizes)
        unknown = 1 - 1 / (1 + odds * self.unknown_size)
        control = self.panel.control
        linear = bulk if control is None else bulk * control
        observed, fitted = padded_logs(linear, weights[:, :-1].astype(np.float32) @ self.profiles.values)
        residuals, trend = self._residuals(observed, fitted)
        sd = 1.4826 * np.median(np.abs(residuals[:, self.common]), axis=1)
        limit = np.maximum(_FOREIGN_SDS * sd, 1.25)[:, None]
        foreign = (residuals > limit).sum(axis=1) / max(bulk.shape[1], _MIN_GENES_COUNTED)
        # Red cells and glands spend most of their RNA on a few genes, and so hardly dilute the others.
        excess, genes = residuals - limit, self.panel.genes[self.panel.foreign]
        excess[:, genes] = residuals[:, genes] - sd[:, None]
        beyond = row_dots(linear, 1 - np.exp(-np.maximum(excess, 0))) / linear.sum(axis=1)
        missing = self._missing(observed, fitted, weights[:, :-1])
        total = unknown + (1 - unknown) * beyond
        if control is not None:
            level, _ = padded_logs(control[None], control[None])
            observed, fitted = observed - level, fitted - level
        return {
            "unknown": total,
            "dilution": odds / (1 + odds),
            "fit_r": _correlations(observed, fitted),
            "residual_sd": sd,
            "platform_trend": trend,
            "missing_genes": missing,
            "foreign_genes": foreign,
        }, total.astype(np.float32) @ residuals

    def _missing(self, observed: Floats, fitted: Floats, weights: Floats) -> Floats:
        """Return the weighted share of the fitted cells' well-expressed markers that a sample all but lacks."""
        genes, some = self.panel.genes, slice(None, None, -(-fitted.shape[1] // _MAX_COMMON_GENES))
        observed_some, fitted_some = observed[:, some], fitted[:, some]
        order = np.argsort(fitted_some, axis=1)
        expressed = np.take_along_axis(fitted_some, order[:, int(0.6 * order.shape[1]), None], axis=1)
        high = np.take_along_axis(observed_some - fitted_some, order[:, int(0.7 * order.shape[1]) :], axis=1)
        leads = np.log((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32) @ self.leads)
        counts = (fitted[:, genes] >= expressed) * self.panel.weights * np.clip(leads / _MARKER_LEAD, 0, 1) ** 2
        missing = observed[:, genes] - fitted[:, genes] < np.median(high, axis=1, keepdims=True) + _MISSING
        return counts.sum(axis=1, where=missing) / (counts.sum(axis=1) + 1)

    def _residuals(self, observed: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        """Remove the trend with a gene's level that the common genes show, which platforms cause. Return it too."""
        residuals, level = observed - fitted, fitted[:, self.common]
        low, centre = level.min(axis=1, keepdims=True), level.mean(axis=1, keepdims=True)
        squares = row_dots(level - centre, level - centre) + 1
        slope = row_dots(level - centre, residuals[:, self.common]) / squares
        # Few genes show a slope by chance.
        beyond_chance = np.sign(slope) * np.maximum(
            np.abs(slope) - residuals[:, self.common].std(axis=1) / squares**0.5, 0
        )
        residuals -= slope[:, None] * np.maximum(fitted, low)
        return residuals - np.median(residuals[:, self.common], axis=1, keepdims=True), beyond_chance
