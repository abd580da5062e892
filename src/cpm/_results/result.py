"""A fitted model on the cells of one AnnData: the one place where models become values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cpm._errors import InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.lookup import select
from cpm._limits import check_size
from cpm._messages import listing
from cpm._model import FractionModel, Resolution, ScoreModel, log2_fold_change
from cpm._parallel import Workers, progress
from cpm._stats.groups import in_order
from cpm._stats.rows import add_rows, set_columns
from cpm._types import Floats, Ints, Selection

FRACTION, FOLD_CHANGE, SCORE = "fraction", "log2 fold change", "score"
_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Result:
    """What `tl.deconvolve` found. Methods take samples and cells as positions, from `select_samples` and `cells`."""

    method: str
    model: FractionModel | ScoreModel
    cells: Cells
    samples: pd.DataFrame  # whether each sample is a control, and how well it fits
    annotations: pd.DataFrame  # the bulk's own columns
    genes: pd.DataFrame
    params: dict[str, Any]
    inputs: dict[str, Any]

    @property
    def controls(self) -> Ints:
        """The positions of the control samples."""
        return np.flatnonzero(self.samples["control"])

    @cached_property
    def has_fractions(self) -> bool:
        """Whether the model knows absolute fractions, which it cannot if it was given ratios."""
        return isinstance(self.model, FractionModel) and self.inputs["bulk_scale"] != "log2ratio"

    @cached_property
    def unit(self) -> str:
        """What one entry of the map means."""
        if isinstance(self.model, ScoreModel):
            return SCORE
        return FRACTION if self.has_fractions and not len(self.controls) else FOLD_CHANGE

    @property
    def type_scores(self) -> Floats | None:
        """Samples x types, if the model scored whole types."""
        return self.model.scores_of_types() if isinstance(self.model, ScoreModel) else None

    @property
    def resolution(self) -> Resolution | None:
        """What the bulk can tell of each type, if the model says."""
        return self.model.type_resolution() if isinstance(self.model, FractionModel) else None

    @property
    def flat_types(self) -> pd.Index:
        """The types whose shapes are mostly the prior's."""
        return self.cells.groups[:0] if self.resolution is None else self.cells.groups[self.resolution.flat]

    def require_fractions(self, caller: str) -> FractionModel:
        """Return the model to a call that needs fractions, or refuse the call."""
        if not isinstance(self.model, FractionModel):
            raise InputValueError(
                f"{caller} needs fractions, but method={self.method!r} gives scores. Use method='density'."
            )
        if not self.has_fractions:
            raise InputValueError(
                f"{caller} needs fractions, which log2 ratios do not give. Deconvolve the bulk's counts."
            )
        return self.model

    def select_samples(self, selection: Selection | None) -> Ints:
        """Turn names, a mask or `{column: value}` of the bulk's annotations into positions."""
        return select(self.samples.index, selection, "samples", self.annotations)

    def select_types(self, selection: Any, argument: str = "groups") -> Ints:
        """Turn one or more names of cell types into their indices."""
        return select(self.cells.groups, selection, f"cell types ({argument})")

    def select_type(self, name: Any) -> int:
        """Return the index of one cell type, which need not be named where there is only one."""
        types = self.select_types(name, "group")
        if len(types) != 1:
            raise InputValueError(
                f"Positions compare only within a type. Set group to one of {listing(self.cells.groups)}."
            )
        return int(types[0])

    def blocks(
        self, samples: Ints, rows: Ints | None = None, *, cells: Cells | None = None, raw: bool = False
    ) -> Iterator[tuple[Ints, Floats]]:
        """Yield row numbers and their rows of the map, for those of `rows` that are not left out.

        `cells` replaces the reference's own cells. With `raw`, values are not compared with the controls.
        """
        cells = cells or self.cells
        for part in progress(self._parts(samples, rows, cells), "Evaluating the map"):
            yield part, self._evaluate(part, samples, cells, raw=raw)

    def _parts(self, samples: Ints, rows: Ints | None, cells: Cells, *, by_type: bool = True) -> list[Ints]:
        rows = np.flatnonzero(cells.used) if rows is None else rows[cells.used[rows]]
        if by_type:
            rows = rows[in_order(cells.types[rows])]
        # A model works on one type at a time, which is slow for a few cells.
        fewest = 64 if by_type else 128 * len(cells.groups)
        step = max(fewest, _BLOCK_VALUES // max(len(self.with_controls(samples)), 64))
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def _evaluate(self, rows: Ints, samples: Ints, cells: Cells, *, raw: bool = False) -> Floats:
        values = self.model.evaluate(
            cells.types[rows], cells.positions[rows], samples if raw else self.with_controls(samples)
        )
        return values if raw else self.in_unit(values, np.ones(len(rows)))

    def values(
        self,
        samples: Ints,
        rows: Ints | None = None,
        *,
        cells: Cells | None = None,
        n_threads: int = 1,
        by_sample: bool = False,
    ) -> Floats:
        """Return rows x samples of the map, with NaN for cells that are left out.

        With `by_sample`, each sample's values lie together in memory.
        """
        cells = cells or self.cells
        if rows is not None:
            cells = Cells(cells.types[rows], cells.positions[rows], cells.groups)
        check_size(
            4 * len(cells.types) * len(samples),
            f"A table of {len(cells.types):,} cells and {len(samples):,} samples",
            "Ask for part of it with cells= or samples=, or for a summary with cpm.get.bins or cpm.get.fractions.",
        )
        table = np.empty((len(cells.types), len(samples)), np.float32, "F" if by_sample else "C")
        table[~cells.used] = np.nan

        def fill(part: Ints) -> None:
            if by_sample:
                set_columns(table.T, part, self._evaluate(part, samples, cells))
            else:
                table[part] = self._evaluate(part, samples, cells)

        parts = self._parts(samples, None, cells, by_type=not by_sample)
        list(Workers(n_threads).map(fill, parts, description="Evaluating the map"))
        return table

    def sums(self, groups: Ints, n_groups: int, samples: Ints) -> Floats:
        """Return groups x samples: the model's raw values, summed over each group's cells (code -1: in no group)."""
        if groups is self.cells.types and isinstance(self.model, FractionModel) and self._holds_all_cells(self.model):
            return self.model.type_fractions(samples).T.copy()
        totals = np.zeros((n_groups, len(samples)))
        for part, values in self.blocks(samples, np.flatnonzero(groups >= 0), raw=True):
            add_rows(totals, groups[part].astype(np.intp), values)
        return totals

    def aggregate(self, groups: Ints, n_groups: int, samples: Ints) -> Floats:
        """Return groups x samples in the map's unit: fractions add up, and scores average. An empty group is NaN."""
        sizes = self.sizes(groups, n_groups)
        return self.in_unit(self.sums(groups, n_groups, self.with_controls(samples)), sizes)

    def sizes(self, groups: Ints, n_groups: int) -> Floats:
        """Return the number of mapped cells in each group, with NaN for none."""
        counts = np.bincount(groups[(groups >= 0) & self.cells.used], minlength=n_groups)
        return np.where(counts > 0, counts, np.nan)

    def _holds_all_cells(self, model: FractionModel) -> bool:
        counts = np.bincount(self.cells.types[self.cells.used], minlength=len(self.cells.groups))
        return np.array_equal(counts, model.cells_per_type())

    def with_controls(self, samples: Ints) -> Ints:
        """Append the controls, where the unit compares with them."""
        return np.concatenate([samples, self.controls]) if self.unit == FOLD_CHANGE else samples

    def in_unit(self, totals: Floats, sizes: Floats) -> Floats:
        """Convert raw sums over `sizes` cells, whose last columns are those that `with_controls` added."""
        totals[np.isnan(sizes)] = np.nan
        sizes = sizes.astype(totals.dtype)
        if self.unit == FRACTION:
            return totals
        if isinstance(self.model, ScoreModel):
            return totals / sizes[:, None]
        return log2_fold_change(totals, len(self.controls), sizes / int(self.model.cells_per_type().sum()))
