"""Choose one measure from a file that reports several."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._messages import assigned, listing
from cpm.io._vocabulary import MEASURES, QUANTIFIER_MEASURES, plain

_STRANDED_SHARE = 0.8  # An unstranded library puts half of its reads on each strand.
_MEASURE = rf"(?P<measure>{'|'.join(MEASURES)})"
_SUFFIXED = re.compile(rf"(?i)(?P<sample>.+?)[_. -]{_MEASURE}")
_PREFIXED = re.compile(rf"(?i){_MEASURE}[_. -](?P<sample>.+)")


def choose_measure(names: dict[int, str], measure: str | None) -> tuple[str | None, dict[int, str]]:
    """Return the measure and its columns. A column that is named after the measure gets no sample name."""
    plains = {plain(name): position for position, name in names.items()}
    if plains.keys() & set(QUANTIFIER_MEASURES) or len(plains.keys() & set(MEASURES)) >= min(2, len(names)):
        by_measure = {name: {position: ""} for position, name in names.items()}
    else:
        by_measure = _by_affix(names)
    if not by_measure:
        if measure is not None:
            raise InputValueError(
                f"its columns ({listing(names.values())}) are samples, not measures. Leave out {assigned('measure')}."
            )
        return None, names
    spelled = {plain(name): name for name in by_measure}
    for wanted in MEASURES if measure is None else [plain(measure)]:
        if wanted in spelled:
            return spelled[wanted], by_measure[spelled[wanted]]
    raise InputValueError(
        f"it has no measure {measure!r}. Pass {assigned('measure')} one of {listing(by_measure, 12)}."
    )


def library_strand(columns: dict[str, pa.ChunkedArray]) -> str | None:
    """Return the STAR column that holds nearly all reads, if one does."""
    totals = {name: pc.sum(columns[name]).as_py() for name in ("stranded_first", "stranded_second") if name in columns}
    if len(totals) < 2 or None in totals.values():
        return None
    return next((name for name, total in totals.items() if total > _STRANDED_SHARE * sum(totals.values())), None)


def _by_affix(names: dict[int, str]) -> dict[str, dict[int, str]]:
    """Group columns such as A_count, B_count, A_fpkm and B_fpkm, in which each sample appears once for each measure."""
    groups: dict[str, dict[int, str]] = {}
    samples = set()
    for position, name in names.items():
        match = _SUFFIXED.fullmatch(name) or _PREFIXED.fullmatch(name)
        if not match:
            return {}
        samples.add(match["sample"])
        groups.setdefault(match["measure"], {})[position] = name
    return groups if len(samples) < len(names) and len(groups) > 1 else {}
