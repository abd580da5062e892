"""Where a type's cells lie in each sample, and what groups of cells express."""

from functools import partial

import numpy as np

from cpm._model import CellGroups, FractionModel
from cpm._results.grouping import Grouping
from cpm._results.result import Result
from cpm._results.trajectory import Trajectory
from cpm._results.within import EACH_TYPE, read_within
from cpm._stats.groups import membership
from cpm._types import Floats, Ints

_PROFILED_VALUES = 2**24
_MAX_PROFILED_SAMPLES = 32


def type_codes(path: Trajectory) -> Ints:
    """Return each cell's place among the trajectory's types, or -1."""
    codes = np.full(len(path.positions), -1)
    for code, rows in enumerate(path.members):
        codes[rows] = code
    return codes


def mean_states(result: Result, path: Trajectory, samples: Ints) -> Floats:
    """Return types x samples: the mean position of the type's cells, weighted by their fractions."""
    codes, (totals, moments) = type_codes(path), np.zeros((2, len(path.types), len(samples)))
    for rows, values in read_within(result, EACH_TYPE).blocks(samples, np.flatnonzero(codes >= 0), raw=True):
        present, members = membership(codes[rows])
        totals[present] += members @ values
        moments[present] += (members * path.positions[rows]) @ values
    return moments / np.where(totals > 0, totals, np.nan)


def mean_profiles(result: Result, model: FractionModel, groups: Grouping, samples: Ints) -> tuple[Floats, Floats]:
    """Return groups x genes of expression per cell, and the groups' mean fractions, over some of these samples.

    No group is empty. Any cells outside them, or dropped from the reference since the fit, make a last group.
    """
    n_groups, genes = len(groups.labels), np.arange(len(result.genes))
    samples = spread_over(samples, np.clip(_PROFILED_VALUES // (n_groups * len(genes)), 2, _MAX_PROFILED_SAMPLES))
    cells = CellGroups(result.cells.types, result.cells.positions, groups.codes, n_groups)
    fractions, parts, _ = model.group_expression(cells, partial(result.sums, samples=samples), samples, genes)
    fractions = np.maximum(fractions.mean(axis=0, dtype=np.float64), 1e-300)
    return parts.mean(axis=0, dtype=np.float64) / fractions[:, None], fractions


def spread_over(items: Ints, n_items: int) -> Ints:
    """Pick up to so many items at even steps."""
    return items[np.linspace(0, len(items) - 1, min(n_items, len(items))).round().astype(np.intp)]
