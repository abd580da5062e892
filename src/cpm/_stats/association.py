"""Summaries of correlations with a phenotype: of single rows, over groups of rows, and along a trajectory.

A row's correlation is linear in the phenotype once the row is standardised. So a mean or a slope of correlations
is the correlation of one combined row, up to a factor, and takes the same permutation test as any other row.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpm._stats.correlation import Bootstrap
from cpm._stats.groups import membership
from cpm._stats.permutation import PermutationTest, Tally, benjamini_hochberg, p_values
from cpm._types import Floats, Ints

# Row numbers, and those rows x samples.
Blocks = Iterable[tuple[Ints, Floats]]
Columns = dict[str, NDArray[Any]]
# Standardised rows that differ by less than this are copies of each other, up to rounding.
_SAME = 1e-4


def of_rows(values: Floats, test: PermutationTest, bootstrap: Bootstrap) -> Columns:
    """Return each row's correlation, with its tests and its bootstrap."""
    rows, varies = test.design.standardize(values)
    tally = test.tally(rows, varies)
    resampled = bootstrap.correlations(rows)
    return {"r": tally.r, **_significance(tally), **bootstrap.summarize(tally.r, resampled)}


def of_groups(blocks: Blocks, groups: Ints, n_groups: int, test: PermutationTest, bootstrap: Bootstrap) -> Columns:
    """Return the mean and sd of the correlations in each group of rows, with the mean's tests and bootstrap."""
    design = test.design
    sums, moments = np.zeros((n_groups, len(design.basis))), np.zeros((n_groups, 3))
    resampled_sums, resampled_counts = np.zeros((2, n_groups, bootstrap.size))
    for numbers, values in blocks:
        rows, varies = design.standardize(values)
        present, members = membership(groups[numbers])
        own, resampled = design.correlations(rows).astype(np.float64), bootstrap.correlations(rows)
        sums[present] += members @ rows
        moments[present] += members @ np.column_stack([varies, own, own**2])
        resampled_sums[present] += members @ np.nan_to_num(resampled)
        resampled_counts[present] += members @ np.isfinite(resampled)
    counts, totals, squares = moments.T
    r = _ratio(totals, counts)
    sd = np.sqrt(_ratio(np.maximum(squares - counts * r**2, 0), counts - 1))
    tally = _test_combined(sums, counts, test)
    summary = bootstrap.summarize(r, _ratio(resampled_sums, resampled_counts))
    return {"r": r, "sd": sd, **_significance(tally), **summary, "n_cells": counts.astype(int)}


def trends(blocks: Blocks, groups: Ints, n_groups: int, positions: Floats, test: PermutationTest) -> Columns:
    """Return the least-squares slope of the rows' correlations on their positions in each group, with its tests."""
    design = test.design
    sums, weighted = np.zeros((2, n_groups, len(design.basis)))
    r, positions = np.full(len(groups), np.nan), positions.astype(np.float64)
    for numbers, values in blocks:
        rows, varies = design.standardize(values)
        present, members = membership(groups[numbers])
        sums[present] += members @ rows
        weighted[present] += (members * positions[numbers]) @ rows
        r[numbers[varies]] = design.correlations(rows)[varies]
    tested = np.isfinite(r)
    groups, positions, r = groups[tested], positions[tested], r[tested]

    def total(values: Floats) -> Floats:
        return np.bincount(groups, values, n_groups).astype(np.float64)

    counts = np.bincount(groups, minlength=n_groups)
    centres = total(positions) / np.maximum(counts, 1)
    offsets, deviations = positions - centres[groups], r - _ratio(total(r), counts)[groups]
    spread = total(offsets**2)
    spread[spread <= 1e-24 * total(positions**2)] = np.nan
    tally = _test_combined(weighted - centres[:, None] * sums, np.sqrt(counts * spread), test)
    covariance = np.where(np.isfinite(tally.r) & (not design.is_omnibus), total(offsets * deviations), np.nan)
    return {
        "slope": covariance / spread,
        "trend_r": _ratio(covariance, np.sqrt(spread * total(deviations**2))),
        **_significance(tally),
        "n_cells": counts,
    }


def of_any_row(values: Floats, test: PermutationTest) -> tuple[float, int]:
    """Return the p-value of the strongest row among the strongest of each permutation, and which row it is."""
    rows, varies = test.design.standardize(values)
    if not varies.any():
        return np.nan, 0
    statistics = test.statistics(rows)
    return float(p_values(statistics.max(axis=0, keepdims=True))[0]), int(statistics[:, 0].argmax())


def _significance(tally: Tally) -> Columns:
    return {"pval": tally.pval, "fdr": benjamini_hochberg(tally.pval)}


def _test_combined(rows: Floats, weights: Floats, test: PermutationTest) -> Tally:
    """Test weighted sums of standardised rows, unless they cancel to nothing beside their total `weights`."""
    lengths = np.linalg.norm(rows, axis=1)
    return test.tally(_ratio(rows, lengths[:, None]), lengths > _SAME * weights)


def _ratio(above: Floats, below: Floats | Ints) -> Floats:
    return above / np.where(below > 0, below, np.nan)
