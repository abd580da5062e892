"""P-values and false discovery rates from permuting samples.

The statistic is studentised, so that it has about the same null whether or not a row's spread depends on the phenotype.
For independent units it is that of `Studentiser`. Where subjects have several phenotypes, each subject scores
u = sum(x e) over its samples' residuals x and e of the phenotype and the row, and T = |sum(u)| / sqrt(sum(u^2)).

Three or more groups are each compared with the rest, and the largest T counts. Every row meets the same permutations,
so the null keeps whatever ties neighbouring cells together.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cpm._stats.correlation import Design
from cpm._stats.studentised import Studentiser
from cpm._stats.subjects import Subjects
from cpm._types import Floats, Mask

# A permutation that only swaps equal phenotypes ties with the observed one, whatever the rounding.
_TIE = 1e-3
_BLOCK_VALUES = 2**17
_MIN_BLOCK_ROWS = 128
_TINY = 1e-30


@dataclass(frozen=True)
class Tally:
    """Per row its correlation, its statistic and its p-value."""

    r: Floats
    statistic: Floats
    pval: Floats

    @classmethod
    def join(cls, parts: Iterable["Tally"]) -> "Tally":
        """Put the rows of several tallies one after another."""
        return cls(*np.hstack([(part.r, part.statistic, part.pval) for part in parts]))

    def pooled_fdr(self, null: Floats, credible: Mask | bool = True) -> Floats:
        """Return the Benjamini-Hochberg rate, with each statistic ranked in a `pooled_null`.

        Pooling resolves p-values far below 1 / permutations, without which a rare state could never be a discovery.
        Rows that are not `credible` are no discoveries.
        """
        pooled = 1 - np.searchsorted(null, _below(self.statistic)) / (len(null) + 1)
        pooled = np.where(np.isnan(self.pval), np.nan, np.where(credible, pooled, 1))
        return np.maximum(benjamini_hochberg(pooled), self.pval)


class _Null(Protocol):
    """The rearrangements that leave the data as likely as they were. The first is the observed one."""

    def squares(self, rows: Floats, column: int) -> Floats:
        """Return rows x rearrangements of the squared statistic, for one column of the phenotype."""

    def scrambled(self, rows: Floats, rng: np.random.Generator) -> Floats:
        """Rearrange each row in a way of its own."""


class _Shuffles:
    """Independent units trade phenotypes."""

    def __init__(self, design: Design, n_permutations: int, rng: np.random.Generator) -> None:
        self._design, n_units = design, len(design.basis)
        orders = np.tile(np.arange(n_units), (n_permutations + 1, 1))
        rng.permuted(orders[1:], axis=1, out=orders[1:])
        self._columns = [
            Studentiser(design.readjusted(response[orders]), design.basis)
            for response in design.responses.astype(np.float32)
        ]

    def squares(self, rows: Floats, column: int) -> Floats:
        return self._columns[column].squares(rows)

    def scrambled(self, rows: Floats, rng: np.random.Generator) -> Floats:
        return self._design.readjusted(rng.permuted(rows, axis=1))


class _Flips:
    """Each subject's score changes sign, which for a pair is to swap its samples."""

    def __init__(self, design: Design, subjects: Subjects, n_permutations: int, rng: np.random.Generator) -> None:
        self._responses, self._subjects = design.responses.astype(np.float32), subjects
        self._signs = self._random_signs(n_permutations + 1, rng)
        self._signs[0] = 1

    def squares(self, rows: Floats, column: int) -> Floats:
        scores = self._subjects.sums(rows * self._responses[column])
        scores /= np.sqrt(np.vecdot(scores, scores) + _TINY)[:, None]
        return np.square(scores @ self._signs.T)

    def scrambled(self, rows: Floats, rng: np.random.Generator) -> Floats:
        return rows * self._random_signs(len(rows), rng)[:, self._subjects.codes]

    def _random_signs(self, n_rows: int, rng: np.random.Generator) -> Floats:
        return rng.choice(np.array([-1, 1], np.float32), (n_rows, len(self._subjects.sizes)))


class PermutationTest:
    """A two-sided test of each standardised row's link to the phenotype."""

    def __init__(self, design: Design, n_permutations: int, rng: np.random.Generator) -> None:
        self.design = design
        self._step = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // n_permutations)
        self._null: _Null = (
            _Flips(design, design.clusters, n_permutations, rng)
            if design.clusters
            else _Shuffles(design, n_permutations, rng)
        )

    def statistics(self, rows: Floats) -> Floats:
        """Return rows x (the observed order, then the permutations)."""
        rows = rows.astype(np.float32, copy=False)
        largest = self._null.squares(rows, 0)
        for column in range(1, len(self.design.responses)):
            np.maximum(largest, self._null.squares(rows, column), out=largest)
        return np.sqrt(largest, out=largest)

    def tally(self, rows: Floats, varies: Mask) -> Tally:
        """Test the rows that vary. The others get NaN."""
        rows = rows if varies.all() else rows[varies]
        columns = np.full((3, len(varies)), np.nan)
        if len(rows):
            tested = np.hstack([(block[:, 0].copy(), p_values(block)) for block in self._blocks(rows)])
            columns[:, varies] = self.design.correlations(rows), *tested
        return Tally(*columns)

    def pooled_null(self, rows: Floats, rng: np.random.Generator) -> Floats:
        """Return the sorted statistics of these rows under the null.

        Neighbouring cells would repeat each other's permutations, and leave the result to the seed. So each row is
        first scrambled on its own, which makes the draws all but independent.
        """
        scrambled = self._null.scrambled(rows, rng)
        return np.sort(np.concatenate([np.empty(0, np.float32), *map(np.ravel, self._blocks(scrambled))]))

    def _blocks(self, rows: Floats) -> Iterator[Floats]:
        return (self.statistics(rows[start : start + self._step]) for start in range(0, len(rows), self._step))


def p_values(statistics: Floats) -> Floats:
    """Rank each row's first statistic. It counts as one permutation, so that no p-value is zero."""
    return (statistics >= _below(statistics[:, :1])).sum(axis=1, dtype=np.int32) / statistics.shape[1]


def _below(statistics: Floats) -> Floats:
    return statistics * (1 - _TIE) - _TIE / 10


def benjamini_hochberg(pvals: Floats) -> Floats:
    """Return the false discovery rates among the p-values that are not NaN."""
    from scipy.stats import false_discovery_control  # scipy.stats takes half a second to import

    fdr, tested = np.full(pvals.shape, np.nan), np.isfinite(pvals)
    fdr[tested] = false_discovery_control(pvals[tested])
    return fdr
