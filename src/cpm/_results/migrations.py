"""Bring what an earlier release stored up to the current format."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from cpm._errors import InputValueError
from cpm._inputs.lookup import loaded

Entry: TypeAlias = Mapping[str, Any]

# Step i turns format i + 1 into the next. It gets results, which have a "model", and summaries, which have
# "statistics". It returns a new mapping, since the entry is the user's, and its arrays may need `loaded`.
STEPS: list[Callable[[Entry], Entry]] = []


def current_format() -> int:
    """Return the format that is written."""
    return len(STEPS) + 1


def up_to_date(entry: Entry, key: str) -> Entry:
    """Return `uns[key]` in the current format."""
    version = int(loaded(entry["format_version"]))
    if version > current_format():
        raise InputValueError(f"adata.uns[{key!r}] was written by a newer cpm. Upgrade cpm to read it.")
    for step in STEPS[version - 1 :]:
        entry = step(entry)
    return {**entry, "format_version": current_format()}
