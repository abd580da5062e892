"""Tell whether the bulk shows a change of states in one type, or only a change that other types could have made.

A fit spreads a programme that several types share over all of them, and a misfit of one type's genes leaks into the
states of others. Such a leak is the same in every sample, so no test across samples can see it. It is judged here by
its size instead, on the relative change in each gene's expression.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from cpm._types import Floats, Ints, Mask

_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Changes:
    """What goes with a phenotype, each as a share of its mean."""

    regions: Floats  # of each region, within its type
    totals: Floats  # of each type, or zero where that is doubtful
    seeming: Mask  # the types whose states seem to change
    genes: Floats | None  # of each gene in the bulk itself, if that is known


class Evidence(NamedTuple):
    """Sizes of changes in expression, each the length of a vector of relative changes over the genes."""

    own: float  # the part of the type's change that no mixture of other types' states reproduces
    rivals: Floats  # per other type, how far its fitted change reaches in the direction of this one
    misfit: float  # what would point along the own part by chance, if each gene's change were wrong by its own size
    contradicted: bool  # whether other changes are afoot, and the bulk itself does not show the own part

    def is_resolved(self, noise: float) -> bool:
        """Whether the type's own part outweighs the `noise` and all that could have leaked into it."""
        return self.own > abs(self.rivals.sum()) + self.misfit + noise and not self.contradicted


class Mixture:
    """Regions of the state space: their types, expression per cell, and fractions in the average sample."""

    def __init__(self, types: Ints, n_types: int, profiles: Floats, fractions: Floats) -> None:
        total = fractions @ profiles
        # Faint genes are mostly noise in the reference, and would make every type look distinct.
        self._parts = profiles * fractions[:, None] / (total + np.sqrt(total).mean() ** 2)
        self._members = types == np.arange(n_types)[:, None]
        self._wholes = self._members @ self._parts
        # The same least squares as on all genes, at the size of the regions.
        self._reduced = np.asarray(np.linalg.qr(self._parts.T, mode="r"))

    def judge(self, type_: int, changes: Changes) -> Evidence:
        """Weigh one type's change of states against the others'."""
        unique = self._unique_part(self._members[type_], changes.regions)
        fitted = _residuals((self._members * changes.regions) @ self._parts, self._wholes)
        rivals = fitted @ _direction(fitted[type_]) * changes.seeming
        rivals[type_] = 0
        # Totals are fitted freely, so they leak only through errors in the reference.
        overall = changes.seeming @ fitted + changes.totals @ self._wholes
        misfit = float(np.linalg.norm(_direction(unique) * overall))
        contradicted = False
        if changes.genes is not None and (np.delete(changes.seeming, type_).any() or changes.totals.any()):
            contradicted = not self._is_seen(unique, np.delete(fitted, type_, axis=0), changes.genes)
        return Evidence(float(np.linalg.norm(unique)), rivals, misfit, contradicted)

    def _is_seen(self, unique: Floats, others: Floats, genes: Floats) -> bool:
        """Whether the genes that only this type would change did change. A fit may merely imply that they do."""
        observed = genes * self._wholes.sum(axis=0)
        unique, observed = _residuals(np.vstack([unique, observed]), np.vstack([others, self._wholes]))
        direction = _direction(unique)
        seen = direction @ observed
        return bool(seen > _STANDARD_ERRORS * np.linalg.norm(direction * (observed - seen * direction)))

    def _unique_part(self, own: Mask, shifts: Floats) -> Floats:
        """Return what is left of the type's shift, when its states are frozen and all others may do as they like."""
        columns = np.column_stack([self._reduced[:, ~own], self._reduced[:, own].sum(axis=1)])
        lengths = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
        target: Floats = 1 + shifts * own
        weights = nnls(columns / lengths, self._reduced @ target, maxiter=50 * len(lengths))[0] / lengths
        target[~own] -= weights[:-1]
        target[own] -= weights[-1]
        return target @ self._parts


def _residuals(rows: Floats, explaining: Floats) -> Floats:
    return rows - np.linalg.lstsq(explaining.T, rows.T)[0].T @ explaining


def _direction(vector: Floats) -> Floats:
    return vector / max(float(np.linalg.norm(vector)), 1e-300)
