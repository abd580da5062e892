"""Turn the shell's words into the values and selections that the Python calls take."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from cpm._errors import InputValueError
from cpm._messages import assigned, listing


def sample_selection(words: list[str], obs: pd.DataFrame, option: str) -> list[str] | dict[str, list[Any]]:
    """Read sample names, or conditions on the metadata such as `treatment=pbs`."""
    conditions = [word for word in words if "=" in word and word not in obs.index]
    if not conditions:
        return words
    if len(conditions) < len(words):
        raise InputValueError(
            f"{assigned(option)} takes sample names or conditions such as treatment=pbs, not both: {listing(words)}."
        )
    if not len(obs.columns):
        raise InputValueError(
            f"The samples have no metadata in which to find {conditions[0]!r}. "
            f"Pass a table with {assigned('metadata')}."
        )
    wanted: dict[str, list[Any]] = {}
    for condition in conditions:
        column, _, text = condition.partition("=")
        wanted.setdefault(column, []).append(as_typed(text, obs.get(column, [])))
    return wanted


def as_typed(word: str, values: Iterable[Any]) -> Any:
    """Find the value that a word spells, because the shell has only text and a column may hold 0.0 or True."""
    spelled = (value for value in set(values) if word in (str(value), isinstance(value, float) and f"{value:g}"))
    return next(spelled, word)
