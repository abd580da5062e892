"""Test genes for a change within cells, beyond what shifts in composition and state explain."""

from dataclasses import dataclass, replace

import numpy as np

from cpm._stats.correlation import Design, orthonormal
from cpm._stats.regression import Estimates, linear_model
from cpm._stats.sources import Sources, weigh_sources
from cpm._types import Floats

# No reference shows that a type cannot express a gene.
_LEAST_SHARE = 1e-3
# Keeps the logs of zeros finite.
_PADDING = 0.02
_PATTERN_GENES = 2000
_EXPLAINED = 0.99
_SAMPLES_PER_PATTERN = 4
_MAX_PATTERNS = 50


def at_unit_depth(values: Floats) -> Floats:
    """Scale samples x genes so that each sample's typical gene is 1."""
    return values / np.sqrt(values).mean(axis=1, keepdims=True) ** 2


def platform_factors(observed: Floats, expected: Floats) -> Floats:
    """Return how much more of each gene the bulk measures than the reference expects, from samples x genes."""
    return observed.mean(axis=0) / np.maximum(expected.mean(axis=0), 1e-30)


def log_ratios(observed: Floats, expected: Floats) -> Floats:
    """Return genes x samples, from samples x genes: log(observed / expected), less each gene's and sample's level."""
    observed, expected = at_unit_depth(observed), at_unit_depth(expected)
    ratios = np.log((observed + _PADDING) / (expected * platform_factors(observed, expected) + _PADDING))
    # The typical well-measured gene sets a sample's depth, whatever the changed ones do.
    strong = observed.mean(axis=0) >= np.median(observed.mean(axis=0))
    return (ratios - np.median(ratios[:, strong], axis=1, keepdims=True)).T.astype(np.float32)


@dataclass(frozen=True)
class GeneModel:
    """A design whose covariates include the main ways in which the map moves expression.

    The reference is wrong about each gene in its own way, so dividing by the expected expression leaves a trace of
    every shift in the map. These covariates take that trace out.
    """

    design: Design

    @classmethod
    def build(cls, design: Design, expected: Floats) -> "GeneModel":
        """Take samples x genes of expected expression."""
        some = expected[:, :: -(-expected.shape[1] // _PATTERN_GENES)].astype(np.float64)
        logs = cls(design).adjusted(design.units(np.log(at_unit_depth(some) + _PADDING).T))
        patterns, sizes, _ = np.linalg.svd(logs.T, full_matrices=False)
        variances = np.where(sizes > 1e-4, sizes**2, 0)
        needed = (np.cumsum(variances) - variances < _EXPLAINED * variances.sum()).sum()
        n_patterns = min(needed, design.degrees_of_freedom // _SAMPLES_PER_PATTERN, _MAX_PATTERNS)
        return cls(replace(design, basis=np.hstack([design.basis, patterns[:, :n_patterns]])))

    def adjusted(self, rows: Floats) -> Floats:
        """Take the covariates, and the subjects of a paired design, out of rows x units."""
        design, basis = self.design, self.design.basis.astype(rows.dtype)
        rows = design.strata.centred(rows) if design.paired else rows - rows.mean(axis=1, keepdims=True)
        return rows - (rows @ basis) @ basis.T

    def test(self, ratios: Floats) -> Estimates:
        """Regress genes x samples of log ratios on the phenotype."""
        return linear_model(self.design.units(ratios).astype(np.float64), self.design)

    def sources(self, ratios: Floats, profiles: Floats, fractions: Floats, contrast: int) -> Sources:
        """Weigh the types as sources of one contrast, from their expression of these genes and their fractions."""
        design, phenotype = self.design, self.design.contrasts[contrast]
        others = self.adjusted(np.delete(design.contrasts, contrast, axis=0))
        given = GeneModel(replace(design, basis=np.hstack([design.basis, orthonormal(others.T)])))
        # The prior is for the step between two groups, or two sd of a measurement.
        start, step = phenotype.min(), np.ptp(phenotype)
        if len(np.unique(phenotype)) > 2:
            start, step = phenotype.mean(), 2 * phenotype.std()
        shares = profiles.astype(np.float32)[:, :, None] * design.units(fractions).astype(np.float32)[:, None]
        shares /= np.maximum(shares.sum(axis=0), 1e-30)
        np.maximum(shares, _LEAST_SHARE, out=shares)
        scaled = ((phenotype - start) / step).astype(np.float32)
        residuals = given.adjusted(design.units(ratios))
        found = weigh_sources(residuals, shares, scaled, given.adjusted, design.degrees_of_freedom)
        return Sources(found.probability, found.log_fold_change / step)
