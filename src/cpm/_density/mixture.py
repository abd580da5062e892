"""From a sample's abundances and shapes to the weights of the anchors.

The parameters are one log abundance per type, then each type's shape coefficients. Unknown cells are the last type,
with one anchor and no shape.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from cpm._density.space import Kernel, Space, modes
from cpm._types import Floats, Ints

# Stored models are evaluated with this kernel, so it is part of their format.
SHAPE_KERNEL: Kernel = ((0.75, 3.0), (0.25, 1.0))
_MAX_SHAPES_ON_A_LINE = 8
_MAX_SHAPES = 14
_MIN_SHAPES = 3
# The more types share a sample, the less it can say of each, while the cost grows with the cube of this.
_ALL_SHAPES = 120


@dataclass(frozen=True)
class Basis:
    """One type's shape patterns, scaled so that unit coefficients give a log density of unit variance."""

    at_anchors: Floats
    from_kernel: Floats  # kernel values to the anchors, times this, give the patterns anywhere (plus a constant)

    @classmethod
    def of(cls, anchors: Floats, n_cells: Floats, n_types: int) -> "Basis":
        """Take the kernel's leading patterns over the type's cells."""
        variances, patterns = modes(anchors, n_cells, SHAPE_KERNEL)
        most = _MAX_SHAPES_ON_A_LINE if anchors.shape[1] == 1 else _MAX_SHAPES
        limit = np.clip(_ALL_SHAPES // n_types, _MIN_SHAPES, most)
        variances, patterns = variances[:limit], patterns[:, :limit]
        scaled = patterns * np.sqrt(variances / variances.sum())
        return cls(scaled, scaled * (n_cells / n_cells.sum())[:, None] / variances)


@dataclass(frozen=True)
class Mixture:
    """Each anchor's share of its type's cells in the reference, and each type's anchors x shape patterns."""

    shares: Floats
    bases: list[Floats]

    @classmethod
    def of(cls, space: Space, n_cells: Floats, bases: list[Basis]) -> "Mixture":
        """Take the reference's types, and add the unknown one."""
        shares = [n_cells[part] / n_cells[part].sum() for part in space.slices]
        return cls(np.concatenate([*shares, [1]]), [*(basis.at_anchors for basis in bases), np.empty((1, 0))])

    @property
    def n_types(self) -> int:
        """The number of types, with the unknown one."""
        return len(self.bases)

    @cached_property
    def type_of_anchor(self) -> Ints:
        """Each anchor's type."""
        return np.repeat(np.arange(self.n_types), [len(basis) for basis in self.bases])

    @cached_property
    def type_of_shape(self) -> Ints:
        """Each shape coefficient's type."""
        return np.repeat(np.arange(self.n_types), [basis.shape[1] for basis in self.bases])

    @cached_property
    def n_parameters(self) -> int:
        """The number of abundances and shape coefficients."""
        return self.n_types + len(self.type_of_shape)

    @cached_property
    def shapes(self) -> Floats:
        """Anchors x shape coefficients."""
        return block_diag(*self.bases)

    @cached_property
    def spectrum(self) -> Floats:
        """Each pattern's share of the prior variance of its type's log density."""
        return self.shares @ self.shapes**2

    @cached_property
    def leading_shape(self) -> Floats:
        """Each anchor's value in the first pattern of its type."""
        return np.concatenate([basis[:, :1].sum(axis=1) for basis in self.bases])

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *map(len, self.bases[:-1])])

    @cached_property
    def slices(self) -> list[slice]:
        """Each type's anchors."""
        return [slice(start, stop) for start, stop in pairwise([*self._starts.tolist(), len(self.shares)])]

    def per_type(self, values: Floats) -> Floats:
        """Sum the last axis, of anchors, within each type."""
        return np.add.reduceat(values, self._starts, axis=-1)

    def weights(self, parameters: Floats) -> Floats:
        """Return samples x anchors, summing to 1. A shape moves weight within its type, and leaves its total alone."""
        tilt = parameters[:, self.n_types : self.n_parameters] @ self.shapes.T
        tilt -= np.maximum.reduceat(tilt, self._starts, axis=1)[:, self.type_of_anchor]
        # The floors keep products clear of denormal numbers, which are slow.
        tilted = self.shares * np.exp(np.maximum(tilt, -20))
        totals = np.exp(parameters[:, : self.n_types] - parameters[:, : self.n_types].max(axis=1, keepdims=True))
        totals = np.maximum(totals / totals.sum(axis=1, keepdims=True), 1e-9)
        return tilted * (totals / self.per_type(tilted))[:, self.type_of_anchor]

    def push(self, weights: Floats, step: Floats) -> Floats:
        """Return how the weights change with a small step in the parameters."""
        tilt, totals = step[:, self.n_types : self.n_parameters] @ self.shapes.T, self.per_type(weights)
        level = step[:, : self.n_types] - (totals * step[:, : self.n_types]).sum(axis=1, keepdims=True)
        return weights * (tilt + (level - self.per_type(weights * tilt) / totals)[:, self.type_of_anchor])

    def pull(self, weights: Floats, gradient: Floats) -> Floats:
        """Turn a gradient in the weights into one in the parameters."""
        by_type, totals = self.per_type(weights * gradient), self.per_type(weights)
        centred = gradient - (by_type / totals)[:, self.type_of_anchor]
        return np.hstack([by_type - totals * by_type.sum(axis=1, keepdims=True), (weights * centred) @ self.shapes])

    def jacobian(self, weights: Floats, profiles: Floats, out: Floats) -> Floats:
        """Fill parameters x samples x genes with the derivatives of `weights @ profiles`."""
        first = self.n_types
        for type_, (part, basis) in enumerate(zip(self.slices, self.bases, strict=True)):
            weight, last = weights[:, part], first + basis.shape[1]
            centred = basis.T[:, None] - (weight @ basis / weight.sum(axis=1, keepdims=True)).T[..., None]
            design = (weight * centred).astype(np.float32).reshape(-1, len(basis))
            np.matmul(weight.astype(np.float32), profiles[part], out=out[type_])
            np.matmul(design, profiles[part], out=out[first:last].reshape(-1, profiles.shape[1]))
            first = last
        abundances = out[: self.n_types]
        abundances -= self.per_type(weights).T.astype(np.float32)[..., None] * abundances.sum(axis=0)
        return out

    def log_fractions(self, parameters: Floats, covariances: Floats) -> Floats:
        """Turn the abundances of each covariance into log shares of the known cells, and the logit of the rest."""
        known = slice(self.n_types - 1)
        shares, covariances = softmax(parameters[:, known], axis=1).astype(np.float32), covariances.astype(np.float32)
        for view in (covariances, covariances.swapaxes(1, 2)):
            view[:, : self.n_types] -= shares[:, None] @ view[:, known]
        return covariances

    def type_profiles(self, profiles: Floats) -> Floats:
        """Return types x genes: the expression of each type's mean cell. The unknown one may be left out."""
        parts = (part for part in self.slices if part.start < len(profiles))
        return np.array([self.shares[part].astype(np.float32) @ profiles[part] for part in parts])
