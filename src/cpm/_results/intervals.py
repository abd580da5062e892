"""Lower and upper bounds for groups of a result's cells."""

import numpy as np

from cpm._errors import InputValueError
from cpm._limits import check_size
from cpm._model import CellGroups, ScoreModel
from cpm._parallel import progress
from cpm._results.result import FRACTION, Result
from cpm._stats.groups import in_order
from cpm._types import Floats, Ints

_BLOCK_VALUES = 2**22
_BLOCK_SAMPLES = 256


def bounds(result: Result, groups: Ints, n_groups: int, samples: Ints, level: float, unit: str) -> Floats:
    """Return 2 x groups x samples in `unit`. Cells of group -1 are in none, and an empty group is NaN."""
    if not isinstance(level, float) or not 0 < level < 1:
        raise InputValueError(f"level must be a probability between 0 and 1, such as 0.9, not {level!r}.")
    check_size(16 * n_groups * len(samples), "A table of these bounds", "Ask for part of it with cells= or samples=.")
    rows = np.flatnonzero((groups >= 0) & result.cells.used)
    # Groups of one type go together, so that a block involves few types' parameters.
    rows = rows[in_order(result.cells.types[rows])]
    filled = groups[rows][np.sort(np.unique(groups[rows], return_index=True)[1])]
    ranks = np.empty(n_groups, np.intp)
    ranks[filled] = np.arange(len(filled))
    rows = rows[in_order(ranks[groups[rows]])]
    row_ranks = ranks[groups[rows]]

    width = min(len(samples), _BLOCK_SAMPLES) + len(result.controls)
    step = max(1, _BLOCK_VALUES // (width * 16 * len(result.cells.groups)))
    table = np.full((2, n_groups, len(samples)), np.nan)
    for first in progress(range(0, len(filled), step), "Computing intervals"):
        part = slice(*np.searchsorted(row_ranks, [first, first + step]))
        for start in range(0, len(samples), _BLOCK_SAMPLES):
            columns = slice(start, start + _BLOCK_SAMPLES)
            block = _block(result, rows[part], row_ranks[part] - first, samples[columns], level, unit)
            table[:, filled[first : first + step], columns] = block
    return table


def _block(result: Result, rows: Ints, groups: Ints, samples: Ints, level: float, unit: str) -> Floats:
    cells = CellGroups(result.cells.types[rows], result.cells.positions[rows], groups, int(groups.max()) + 1)
    if isinstance(result.model, ScoreModel):
        return result.model.score_bounds(cells, samples, level)
    if unit == FRACTION:
        return result.model.fraction_bounds(cells, samples, level)
    return result.model.fold_change_bounds(cells, samples, result.controls, level)
