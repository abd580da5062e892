"""What reading chose, converted and dropped."""

from collections.abc import Iterable, Mapping

from cpm._messages import assigned, listing, logger, warn

_LOGGED = {
    "sheet": "Read the sheet {}.",
    "measure": "Read the measure {}.",
    "pivoted": "Pivoted a long table, whose genes and samples are in the columns {}.",
    "number_format": "Read numbers written with {}.",
    "skipped_lines": "Skipped lines around the table: {}.",
    "annotation_columns": "Put annotation columns in var: {}.",
    "summary_rows": "Dropped summary rows: {}.",
    "empty_rows": "Dropped rows that have no values: {}.",
    "unnamed_rows": "Dropped rows that have no gene name, at these positions in the table: {}.",
    "trimmed_names": "Removed spaces around names: {}.",
    "renamed_columns": "Renamed annotation columns that could not be saved: {}.",
    "dropped_genes": "Dropped genes that lack a value in some sample: {}.",
    "zeroed_genes": "Set missing values to zero in genes: {}.",
    "unused_metadata": "Left out rows of the metadata that match nothing: {}.",
    "cells_without_metadata": "The metadata has no row for cells {}.",
}
_WARNED = {
    "empty_columns": "Dropped columns that have no values: {}. If they are samples, export the table again.",
    "date_genes": (
        "A spreadsheet has turned gene symbols into dates: {}. They will match no gene; "
        "use the original file or gene IDs to keep them."
    ),
    "stranded_first": "The library is stranded in {}. Pass {measure} to leave out antisense reads.",
    "stranded_second": "The library is stranded in {}. Pass {measure} to leave out antisense reads.",
    "samples_without_metadata": "The metadata has no row for samples {}. Check how their names are spelled.",
}


def described(record: Mapping[str, Iterable[object]]) -> list[str]:
    """Say again what `Record.report` returned."""
    return [_sentence(kind, items) for kind, items in record.items() if kind in _LOGGED | _WARNED]


def _sentence(kind: str, items: Iterable[object]) -> str:
    return (_LOGGED | _WARNED)[kind].format(listing(items), measure=assigned("measure", kind))


class Record:
    """Collects items by kind over all files, so that a thousand files give one message of each kind."""

    def __init__(self) -> None:
        self._items: dict[str, dict[str, None]] = {}

    def add(self, kind: str, items: Iterable[object]) -> None:
        """Note items under one of the kinds above."""
        for item in items:
            self._items.setdefault(kind, {})[str(item).replace("\0", "")] = None  # h5ad cannot hold a NUL

    def report(self) -> dict[str, list[str]]:
        """Log or warn about each kind, and return them all in a form that `uns` can save."""
        for kind, items in self._items.items():
            (warn if kind in _WARNED else logger.info)(_sentence(kind, items))
        return {kind: list(items) for kind, items in self._items.items()}
