"""Samples that come from the same subject."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cpm._stats.groups import membership
from cpm._types import Floats, Ints, Mask


@dataclass(frozen=True)
class Subjects:
    """Each sample's subject, numbered from 0 without gaps. Methods take rows x samples."""

    codes: Ints

    @cached_property
    def sizes(self) -> Ints:
        """The number of samples of each subject."""
        return np.bincount(self.codes)

    @cached_property
    def firsts(self) -> Ints:
        """One sample of each subject."""
        return np.unique(self.codes, return_index=True)[1]

    @cached_property
    def _members(self) -> sparse.csr_array:
        return membership(self.codes)[1].astype(np.float32)

    def sums(self, rows: Floats) -> Floats:
        """Return rows x subjects."""
        return (self._members @ rows.T).T

    def means(self, rows: Floats) -> Floats:
        """Return rows x subjects."""
        return self.sums(rows) / self.sizes.astype(rows.dtype)

    def centred(self, rows: Floats) -> Floats:
        """Take each subject's mean out of its samples."""
        return rows - self.means(rows)[..., self.codes]

    def varies(self, rows: Floats) -> Mask:
        """Return, per subject, whether any row differs between its samples."""
        differs = (rows != rows[:, self.firsts[self.codes]]).any(axis=0)
        return np.bincount(self.codes, differs) > 0
