"""Choose one measure from a file that reports several."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._messages import assigned, listing
from cpm.io._vocabulary import BESIDE_MEASURES, MEASURES, QUANTIFIER_MEASURES, SAMPLE_SUMMARIES, plain

_STRANDED_SHARE = 0.8  # An unstranded library puts half of its reads on each strand.
# A separator may stand anywhere within a measure, as in raw_count. The longest measure wins.
_WORDS = "|".join(r"[\W_]?".join(word) for word in sorted(MEASURES + BESIDE_MEASURES, key=len, reverse=True))
_SUFFIXED = re.compile(rf"(?i)(?:(?P<sample>.+?)[\W_]+)??(?P<measure>{_WORDS})\W?")
_PREFIXED = re.compile(rf"(?i)(?P<measure>{_WORDS})(?:[\W_]+|(?=\d))(?P<sample>.+)")
_TXIMPORT = {"abundance", "counts", "length"}


def choose_measure(names: dict[int, str], measure: str | None, declared: set[int]) -> tuple[str | None, dict[int, str]]:
    """Return the measure, and the samples by column. The only sample of a report gets no name."""
    given = {i: name for i, name in names.items() if i in declared and len(names) > 1 and measure is None}
    parts = {position: _split(name) for position, name in names.items() if position not in given}
    counts = Counter(plain(kind) for _, kind in parts.values())
    if any(
        not sample and plain(kind) in QUANTIFIER_MEASURES and counts[plain(kind)] == 1
        for sample, kind in parts.values()
    ):
        parts = {position: ("", names[position]) for position in parts}
    measured = {position: (sample, plain(kind)) for position, (sample, kind) in parts.items() if kind}
    samples = {sample for sample, _ in measured.values()}
    unmeasured = [names[i] for i in parts if i not in measured and plain(names[i]) not in SAMPLE_SUMMARIES]
    is_paired = samples == set(unmeasured) and any(kind in MEASURES for kind in counts)
    if not (measured and (measure or is_paired or len(samples) < len(measured) or (len(names) == 1 and "" in samples))):
        if measure is not None:
            raise InputValueError(
                f"its columns ({listing(names.values())}) are samples, not measures. Leave out {assigned('measure')}."
            )
        return None, names
    if unmeasured:
        raise InputValueError(
            f"columns {listing(names[position] for position in measured)} name a measure, and {listing(unmeasured)} "
            f"do not. Name the samples in {assigned('samples')}, or the other columns in {assigned('annotations')}."
        )

    spelled = {plain(kind): kind for _, kind in parts.values() if kind}
    offered = [kind for kind in (MEASURES if measure is None else [plain(measure)]) if kind in spelled]
    if not offered:
        raise InputValueError(
            f"it has no measure {measure or 'of expression'!r}. "
            f"Pass {assigned('measure')} one of {listing(spelled.values(), 12)}."
        )
    wanted = max(offered, key=counts.__getitem__)
    chosen = {position: sample for position, (sample, kind) in measured.items() if kind == wanted}
    if len(set(chosen.values())) < len(chosen):
        raise InputValueError(
            f"it has several columns of {spelled[wanted]!r} that do not name their samples. Name them as in "
            f"'A_{spelled[wanted]}', or pass the file of each sample."
        )
    if lacking := samples - set(chosen.values()):
        raise InputValueError(
            f"it has no {spelled[wanted]!r} for {listing(sorted(lacking))}. Pass a {assigned('measure')} that all "
            f"samples have, or name the columns that are not samples in {assigned('annotations')}."
        )
    if spelled.keys() != _TXIMPORT and (given or list(chosen.values()) != [""]):
        chosen = {position: names[position] for position in chosen}
    return spelled[wanted], dict(sorted((chosen | given).items()))


def library_strand(columns: dict[str, pa.ChunkedArray]) -> str | None:
    """Return which of STAR's two stranded columns holds nearly all reads, if one does."""
    totals = {name: pc.sum(cells).as_py() or 0 for name, cells in columns.items()}
    stranded = (name for name, total in totals.items() if total > _STRANDED_SHARE * sum(totals.values()))
    return next(stranded, None) if len(totals) == 2 else None


def _split(name: str) -> tuple[str, str]:
    """Return the sample and the measure of a column such as A_count, counts.A or TPM."""
    found = _SUFFIXED.fullmatch(name) or _PREFIXED.fullmatch(name)
    return (found["sample"] or "", found["measure"]) if found else (name, "")
