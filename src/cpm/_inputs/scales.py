"""Recognise whether values are linear or logged, and undo the log."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cpm._errors import InputValueError
from cpm._messages import assigned, listing, spelled
from cpm._types import Floats, Ints, Mask

# No real value is this large on a log scale.
MAX_LOGGED = 50
# With totals this small, log1p changes almost nothing.
MAX_SHARE_TOTAL = 1.5
# Fewer rows than this may show a pattern by chance.
MIN_WITNESSES = 3
_PROBED_ROWS, _PROBED_VALUES = 64, 256


@dataclass(frozen=True)
class Scale:
    """Values are log(x + pseudocount) / log(base), or x itself where `log_base` is 0."""

    name: str
    log_base: float = 0.0
    pseudocount: float = 1.0

    @property
    def signed(self) -> bool:
        """Whether negative values are valid."""
        return self.pseudocount < 1

    def undo(self, values: Floats) -> Floats:
        """Return linear values."""
        if not self.log_base:
            return values
        logs = values.astype(np.float64) * self.log_base
        linear = np.expm1(logs) if self.pseudocount == 1 else np.exp(logs) - self.pseudocount
        if self.signed:
            # Files round the log of the pseudocount, which must still come back as zero.
            linear[linear < 1e-3 * self.pseudocount] = 0
        return linear.astype(np.float32)


LINEAR = Scale("linear")
LOG2_RATIO = Scale("log2ratio", np.log(2), 0.0)
_XENA = Scale("log2p0.001", np.log(2), 0.001)
CELL_SCALES = {scale.name: scale for scale in (LINEAR, Scale("log1p", 1.0), Scale("log2p1", np.log(2)))}
BULK_SCALES = CELL_SCALES | {scale.name: scale for scale in (_XENA, Scale("log2", np.log(2), 0.0), LOG2_RATIO)}


@dataclass(frozen=True)
class Probe:
    """The three lowest values in rows from all over a block.

    Those of a single cell are its counts of 1, 2 and 3. They keep these ratios through normalising and through
    subsetting of genes, so they show each row's own scale. Rows that never were counts show nothing.
    """

    rows: Ints
    levels: Floats

    @classmethod
    def of(cls, block: sparse.csr_array) -> "Probe":
        """Look at a bounded number of values, however large the block."""
        rows = np.arange(0, block.shape[0], -(-block.shape[0] // _PROBED_ROWS))
        entries = block.indptr[rows, None] + np.arange(_PROBED_VALUES)
        inside = entries < block.indptr[rows + 1, None]
        values = np.zeros(entries.shape, np.float32)
        values[inside] = block.data[entries[inside]]
        levels = np.zeros((len(rows), 4), np.float32)
        for rank in range(3):
            levels[:, rank + 1] = np.where(values > levels[:, rank, None], values, np.inf).min(axis=1)
        # Continuous values have no ties, and rounded ones also go 0.1, 0.2, 0.3.
        telling = ((values == levels[:, 1:2]).sum(axis=1) > 1) & (levels[:, 1] > 0.11) & np.isfinite(levels[:, 3])
        return cls(rows[telling], levels[telling, 1:])

    def fits(self, scale: Scale) -> Mask:
        """Which of `rows` were counts before they were normalised and put on this scale."""
        linear = self.undo(scale).levels
        return np.abs(linear / linear[:, :1] / [1, 2, 3] - 1).max(axis=1) < 0.005

    def shows(self, scale: Scale) -> bool:
        """Whether enough rows fit this scale to rule out chance."""
        return bool(self.fits(scale).sum() >= MIN_WITNESSES)

    def undo(self, scale: Scale) -> "Probe":
        """Return the probe of the linear values."""
        ceiling = MAX_LOGGED / scale.log_base if scale.log_base else np.inf
        return Probe(self.rows, scale.undo(np.minimum(self.levels, ceiling)))

    def steps(self, scale: Scale) -> tuple[Ints, Floats]:
        """Return the rows that fit this scale, and the linear value of one count in each."""
        fits = self.fits(scale)
        return self.rows[fits], self.undo(scale).levels[fits, 0]


def whole(values: Floats) -> bool:
    """Whether these are integers, up to the rounding of a log and its inverse."""
    return bool(integers(values).all())


def integers(values: Floats) -> Mask:
    """Which values are `whole`."""
    return np.abs(values - np.rint(values)) <= 1e-5 * np.abs(values)


def row_totals(rows: sparse.csr_array, scale: Scale = LINEAR) -> Floats:
    """Return each row's total on the linear scale."""
    return sparse.csr_array((scale.undo(rows.data).astype(np.float64), rows.indices, rows.indptr), rows.shape).sum(1)


def constant(totals: Floats) -> bool:
    """Whether several rows were normalised to one total."""
    totals = totals[totals > 0]
    return len(totals) > 1 and bool(np.ptp(totals) < 1e-4 * totals.mean())


def normalised(steps: Floats, batches: Ints) -> Mask:
    """Which cells were scaled one by one: a count is worth more in them than in others of their batch, or less."""
    # Aligners that share a read between genes leave halves and thirds.
    of_counts = integers(steps) | integers(1 / steps)
    varied = [batch for batch in np.unique(batches) if not constant(steps[batches == batch])]
    scaled = ~of_counts & np.isin(batches, varied) & (np.bincount(batches)[batches] > 1)
    return scaled & (scaled.sum() >= MIN_WITNESSES)


def resolve_scale(
    rows: sparse.csr_array,
    declared: str,
    uns: Mapping[str, Any],
    others: Iterable[sparse.csr_array],
    *,
    options: dict[str, Scale],
    argument: str,
) -> Scale:
    """Return the scale of some finite rows: the declared one unless they contradict it, or else a certain one.

    `others` are the first rows of the object's other layers, which `uns` might describe instead.
    """
    if declared != "auto" and declared not in options:
        raise InputValueError(
            f"{spelled(argument)} must be one of {listing(['auto', *options], 10)}, not {declared!r}."
        )
    low, high = rows.data.min(initial=0), rows.data.max(initial=0)
    span = f"run from {low:.4g} to {high:.4g}"
    evident = _evident(rows) if low >= 0 else None
    if declared == "auto":
        if scale := evident or (_recorded(uns, rows, others) if low >= 0 else None):
            return scale
        likely = likely_scale(rows)
        raise InputValueError(
            f"The values {span} and are not counts, so their scale is not certain. "
            f"Set {spelled(argument)} to one of {listing(options)}."
            + (f" They look like {likely.name!r}." if likely else "")
        )
    scale = options[declared]
    if scale is LOG2_RATIO:
        contradicted = max(high, -low) > MAX_LOGGED or (low >= 0 and high > 0) or _piled_at(rows.data, _XENA)
    elif scale.signed:
        contradicted = high > MAX_LOGGED or low < np.log2(max(scale.pseudocount, 1e-30)) - 0.01
    else:
        barely_differ = row_totals(rows).max() <= MAX_SHARE_TOTAL
        contradicted = low < 0 or (evident not in (None, scale) and not barely_differ)
    if contradicted:
        hint = f" and look like {evident.name!r}" if evident else ""
        raise InputValueError(
            f"{assigned(argument, declared)} contradicts the values, which {span}{hint}. "
            f"Set {spelled(argument)} to another of {listing(options)}."
        )
    return scale


def likely_scale(rows: sparse.csr_array) -> Scale | None:
    """Return the scale on which rows of single cells are multiples of one count, if there is one."""
    return next(filter(Probe.of(rows).shows, CELL_SCALES.values()), None)


def _evident(rows: sparse.csr_array) -> Scale | None:
    if rows.data.max(initial=0) > MAX_LOGGED or whole(rows.data) or row_totals(rows).max() <= MAX_SHARE_TOTAL:
        return LINEAR
    fitting = [scale for scale in CELL_SCALES.values() if constant(row_totals(rows, scale))]
    return fitting[0] if len(fitting) == 1 else None


def _recorded(uns: Mapping[str, Any], rows: sparse.csr_array, others: Iterable[sparse.csr_array]) -> Scale | None:
    """Return the scale that `scanpy.pp.log1p` noted, unless the note may be about another matrix."""
    if "log1p" not in uns:
        return None
    base = uns["log1p"].get("base") if isinstance(uns["log1p"], Mapping) else None
    scale = CELL_SCALES["log1p"] if base is None else Scale(f"log{base:g}p1", float(np.log(base)))
    if Probe.of(rows).shows(scale):
        return scale
    doubtful = (
        likely_scale(rows)
        or rows.data.max() * scale.log_base > MAX_LOGGED
        or any(_may_be_logged(other) and not np.array_equal(other.data[:100], rows.data[:100]) for other in others)
    )
    return None if doubtful else scale


def _may_be_logged(rows: sparse.csr_array) -> bool:
    return bool(np.isfinite(rows.data).all() and rows.data.min(initial=0) >= 0 and _evident(rows) is not LINEAR)


def _piled_at(values: Floats, scale: Scale) -> bool:
    """Whether many values sit at the log of this scale's pseudocount."""
    return bool(np.mean(np.abs(values - np.log2(scale.pseudocount)) < 1e-3) > 0.01) if len(values) else False
