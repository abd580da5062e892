"""Arrange samples along an axis by one of the bulk's annotations."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axis import Axis

from cpm._inputs.lookup import column, encode
from cpm._results.result import FOLD_CHANGE, Result
from cpm._stats.groups import membership
from cpm._types import Floats, Ints
from cpm.pl._text import name_ticks, wrapped

MAX_NAMED = 50
_MAX_NUMERIC_LEVELS = 6
_MAX_NUMERIC_GROUPS = 12
_N_RANGES = 3


@dataclass(frozen=True)
class SampleAxis:
    """Samples in drawing order: their positions in the result, their names, and the annotation that sorted them."""

    positions: Ints
    names: pd.Index
    annotation: pd.Series | None

    @classmethod
    def arrange(cls, result: Result, samples: Ints, by: str | None) -> "SampleAxis":
        """Sort by the annotation `by`, with missing values last."""
        if by is None:
            return cls(samples, result.samples.index[samples], None)
        values = annotation(result, by).iloc[samples]
        order = values.reset_index(drop=True).sort_values(kind="stable").index.to_numpy()
        return cls(samples[order], result.samples.index[samples[order]], values.iloc[order])

    @property
    def is_continuous(self) -> bool:
        """Whether the annotation is a measurement, and not a few groups."""
        values = self.annotation
        return values is not None and values.dtype.kind in "iuf" and values.nunique() > _MAX_NUMERIC_LEVELS

    def groups(self) -> tuple[Ints, list[object]]:
        """Return each sample's group and the groups' names. Missing values make a last group."""
        codes, labels = encode(self.annotation)
        return np.where(codes < 0, len(labels), codes), [*labels, *["missing"] * bool((codes < 0).any())]

    def boundaries(self) -> Ints:
        """Return where one group ends and the next starts, if there are few enough groups to mark."""
        if self.annotation is None or self.is_continuous or self.annotation.nunique() > MAX_NAMED:
            return np.array([], np.intp)
        return np.flatnonzero(np.diff(self.groups()[0])) + 1

    def mark(self, axis: Axis) -> None:
        """Label an axis on which sample i spans i to i + 1."""
        n_samples = len(self.names)
        if self.annotation is None:
            named = n_samples <= MAX_NAMED
            name_ticks(axis, np.arange(n_samples * named) + 0.5, self.names if named else [])
            axis.set_label_text("Sample" if named else f"{n_samples:,} samples")
            return
        if len(cuts := self.boundaries()):
            edges = np.array([0, *cuts, n_samples])
            name_ticks(axis, (edges[:-1] + edges[1:]) / 2, self.groups()[1])
        else:
            shown = np.unique(np.linspace(0, n_samples - 1, 6).round().astype(int))
            values = self.annotation.iloc[shown].tolist()
            name_ticks(axis, shown + 0.5, [float(f"{v:.3g}") if isinstance(v, float) else v for v in values])
        axis.set_label_text(wrapped(f"Samples by {self.annotation.name}"))


def few_groups(values: pd.Series) -> tuple[Ints, list[object]]:
    """Return each sample's group (-1: none) and the groups' names. A measurement is cut into thirds by rank."""
    if values.dtype.kind not in "iuf" or values.nunique() <= _MAX_NUMERIC_GROUPS:
        codes, labels = encode(values)
        return codes, list(labels)
    # Ties share the lowest rank, so that many zeros make one group.
    codes, _ = encode((values.rank(method="min") - 1) * _N_RANGES // values.count())
    parts = (values[codes == code] for code in range(codes.max() + 1))
    return codes, [f"{values.name} {part.min():.4g} to {part.max():.4g}" for part in parts]


def group_means(values: Floats, groups: Ints, unit: str) -> Floats:
    """Average rows x samples over each group of samples. Fold changes average as ratios, as the controls' do."""
    members = membership(groups)[1].T.toarray().astype(values.dtype)
    weights = members / members.sum(axis=0)
    return np.log2(np.exp2(values) @ weights) if unit == FOLD_CHANGE else values @ weights


def annotation(result: Result, name: str) -> pd.Series:
    """Return a column that `bulk.obs` had when the map was fitted."""
    return column(result.annotations, name, "bulk.obs, as it was when cpm.tl.deconvolve ran")
