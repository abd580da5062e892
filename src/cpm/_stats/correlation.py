"""Correlate many rows with one phenotype across samples, given covariates, as matrix products."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from cpm._stats.subjects import Subjects
from cpm._types import Floats, Mask

# With fewer free samples than this, every correlation is near 1 or -1.
MIN_DEGREES_OF_FREEDOM = 2


@dataclass(frozen=True)
class Design:
    """A phenotype with its covariates taken out, and the means to do the same to any row of values.

    Its units are the samples, or the subjects where those are `averaged`.

    Attributes
    ----------
    phenotype
        Columns x units: one measurement, or an indicator of each of three or more groups.
    basis
        Units x covariates, orthonormal and centred.
    responses
        The residuals of each column of `phenotype`, of length 1; all zero if nothing of it is left.
    ranked
        Whether values are replaced by their ranks (Spearman).
    resolution
        Differences smaller than this are rounding, however small the values themselves are.
    averaged
        The subjects, if each has one phenotype. Their samples are then averaged.
    clusters
        The subjects otherwise. Only they are independent, and their samples are not.
    paired
        Whether each of the `clusters` is compared with itself alone.
    """

    phenotype: Floats
    basis: Floats
    responses: Floats
    ranked: bool
    resolution: float
    averaged: Subjects | None
    clusters: Subjects | None
    paired: bool

    @classmethod
    def build(
        cls,
        phenotype: Floats,
        covariates: Floats,
        *,
        ranked: bool,
        resolution: float = 0.0,
        subjects: Subjects | None = None,
    ) -> "Design":
        """Take the phenotype's columns x samples, and samples x covariates, which may be redundant."""
        phenotype, covariates = np.atleast_2d(phenotype), covariates.T
        averaged, clusters, paired = None, None, False
        if subjects is not None and (varies := subjects.varies(phenotype)).any():
            # Pairing would discard the subjects with one phenotype, so it is for studies that have few of them.
            clusters, paired = subjects, bool(varies.mean() >= 0.5)
        elif subjects is not None:
            averaged, phenotype, covariates = subjects, phenotype[:, subjects.firsts], subjects.means(covariates)
        columns, strata = np.vstack([phenotype, covariates]), clusters if paired else None
        columns, _ = _unit_residuals(_ranks(columns) if ranked else columns, np.empty((columns.shape[1], 0)), strata)
        tested, others = columns[: len(phenotype)], columns[len(phenotype) :]
        basis = orthonormal(others.T)
        responses = _unit_residuals(tested, basis, None, 1e-7)[0]
        return cls(phenotype, basis, responses, ranked, resolution, averaged, clusters, paired)

    @property
    def is_omnibus(self) -> bool:
        """Whether the phenotype is three or more groups, and so has no direction."""
        return len(self.responses) > 1

    @property
    def strata(self) -> Subjects:
        """The sets of units that each have a mean of their own."""
        return self.clusters if self.clusters and self.paired else Subjects(np.zeros(len(self.basis), np.intp))

    @property
    def contrasts(self) -> Floats:
        """The columns of `phenotype` whose coefficients are effects: of groups, all but the baseline."""
        return self.phenotype[self.is_omnibus :]

    @property
    def degrees_of_freedom(self) -> int:
        """Those that a linear model of the whole design leaves."""
        return len(self.basis) - self.basis.shape[1] - len(self.strata.sizes) - len(self.contrasts)

    @cached_property
    def span(self) -> Floats:
        """Units x directions: an orthonormal basis of `responses`."""
        return linalg.orth(self.responses.T, rcond=1e-6)

    def units(self, values: Floats) -> Floats:
        """Turn rows x samples into rows x units."""
        return self.averaged.means(values) if self.averaged else values

    def standardize(self, values: Floats) -> tuple[Floats, Mask]:
        """Return rows whose product with `responses` is their partial correlation, and which of them vary.

        Rows that are constant, or that the covariates explain, come back as zeros.
        """
        values, strata = self.units(values), self.clusters if self.paired else None
        if not self.ranked:
            return _unit_residuals(values, self.basis, strata, self.resolution)
        low, high = values.min(axis=1), values.max(axis=1)
        varies = high - low > _precision(values) * np.maximum(high, -low) + self.resolution
        return _unit_residuals(_ranks(values) * varies[:, None], self.basis, strata)

    def correlations(self, rows: Floats) -> Floats:
        """Return standardised rows' correlations. With three or more groups they are multiple, and have no sign."""
        if self.is_omnibus:
            return np.minimum(np.linalg.norm(rows @ self.span.astype(rows.dtype), axis=1), 1)
        return np.clip(rows @ self.responses[0].astype(rows.dtype), -1, 1)

    def relative_changes(self, values: Floats) -> Floats:
        """Return the phenotype's columns x rows: the change over two sd of it, as a share of a positive row's mean."""
        rows = self.units(values)
        changes = 2 * self.responses.astype(rows.dtype) @ rows.T / np.sqrt(rows.shape[1])
        return changes / np.maximum(rows.mean(axis=1), np.finfo(rows.dtype).tiny)

    def readjusted(self, rows: Floats) -> Floats:
        """Take the covariates out of standardised rows again, after a shuffle (Freedman-Lane)."""
        return _unit_residuals(rows, self.basis, None, 1e-7)[0] if self.basis.shape[1] else rows


class Bootstrap:
    """Resamples of the independent units, as weights, so that all of them take three matrix products.

    Ranks and covariate fits stay those of the whole cohort.
    """

    def __init__(self, design: Design, n_bootstraps: int, rng: np.random.Generator) -> None:
        response, self.size = design.responses[0], n_bootstraps
        units = design.clusters or Subjects(np.arange(len(response)))
        n_units = len(units.sizes)
        counts = rng.multinomial(n_units, np.full(n_units, 1 / n_units), n_bootstraps).T[units.codes]
        self._weights = counts / counts.sum(axis=0)
        centred = response[:, None] - response @ self._weights
        spread = np.sqrt((self._weights * centred**2).sum(axis=0))
        # Resamples overstate a multiple correlation, and would give it an interval that never holds zero.
        self._responses = self._weights * centred / np.where((spread > 1e-9) & (not design.is_omnibus), spread, np.nan)
        # Resampling does not see the degrees of freedom that centring and covariates used up.
        free = min(design.degrees_of_freedom, n_units - 1)
        self._reach = special.stdtrit(free, 0.975) * np.sqrt(n_units / free)

    def correlations(self, rows: Floats) -> Floats:
        """Return standardised rows x resamples, with NaN where either side is constant in a resample."""
        weights, responses = self._weights.astype(rows.dtype), self._responses.astype(rows.dtype)
        squares = rows**2 @ weights
        variances = squares - (rows @ weights) ** 2
        variances[variances <= _precision(rows) * squares] = np.nan
        return np.clip(rows @ responses / np.sqrt(variances), -1, 1)

    def summarize(self, r: Floats, resampled: Floats) -> dict[str, Floats]:
        """Return the resamples' mean and sd, and a 95% interval from their spread in Fisher's z."""
        mean, sd = _mean_and_sd(resampled)
        z, z_resampled = (np.arctanh(np.clip(values, -1 + 1e-6, 1 - 1e-6)) for values in (r, resampled))
        reach = self._reach * _mean_and_sd(z_resampled)[1]
        lower, upper = np.minimum(np.tanh(z - reach), r), np.maximum(np.tanh(z + reach), r)
        return {"lower": lower, "upper": upper, "bootstrap_mean": mean, "bootstrap_sd": sd}


def orthonormal(columns: Floats) -> Floats:
    """Return a basis of columns of similar length, which may be redundant or none."""
    return linalg.orth(columns, rcond=1e-9) if columns.shape[1] else columns


def _mean_and_sd(rows: Floats) -> tuple[Floats, Floats]:
    counts = np.isfinite(rows).sum(axis=1).astype(float)
    counts[counts < 2] = np.nan
    mean = np.nansum(rows, axis=1) / counts
    return mean, np.sqrt(np.nansum((rows - mean[:, None]) ** 2, axis=1) / (counts - 1))


def _precision(values: Floats) -> float:
    """Return the relative error that a few steps of arithmetic leave in values of this type."""
    return 64 * float(np.finfo(values.dtype).eps)


def _ranks(rows: Floats) -> Floats:
    from scipy.stats import rankdata  # scipy.stats takes half a second to import

    return rankdata(rows, axis=1).astype(rows.dtype, copy=False)


def _unit_residuals(
    rows: Floats, basis: Floats, strata: Subjects | None, resolution: float = 0.0
) -> tuple[Floats, Mask]:
    means = strata.means(rows)[:, strata.codes] if strata else rows.mean(axis=1, keepdims=True)
    residuals = rows - means
    sizes = np.abs(means).mean(axis=1)
    if basis.shape[1]:
        basis = basis.astype(rows.dtype, copy=False)
        explained = residuals @ basis
        residuals -= explained @ basis.T
        sizes += np.sqrt(np.vecdot(explained, explained) / rows.shape[1])
    lengths = np.sqrt(np.vecdot(residuals, residuals))
    # Squares of still smaller values underflow, and would give a wrong length.
    resolution = max(resolution, 10 * float(np.finfo(rows.dtype).tiny) ** 0.5)
    varies = lengths > (_precision(rows) * sizes + resolution) * np.sqrt(rows.shape[1])
    residuals *= np.divide(1, lengths, out=np.zeros_like(lengths), where=varies)[:, None]
    return residuals, varies
