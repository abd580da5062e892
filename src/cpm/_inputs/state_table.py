"""Check a table of samples x states that the user gives."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import numeric
from cpm._messages import listing, logger
from cpm._types import Floats


class StateTable(NamedTuple):
    """The samples that have values, and what `cpm.get` noted on the table, if it came from there."""

    values: Floats
    samples: pd.Index
    names: pd.Index
    unit: str | None
    controls: list[str]


def read_states(table: Any) -> StateTable:
    """Read a DataFrame or a Series, without the samples that are NaN throughout."""
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputTypeError(f"table must be a DataFrame indexed by sample name, not {type(table).__name__}.")
    notes, table = table.attrs, pd.DataFrame(table)
    values = numeric(table, "table")
    measured = ~np.isnan(values).all(axis=1)
    if not measured.any():
        raise InputValueError("The table holds no values. It needs a row for each sample and a column for each state.")
    if not measured.all():
        logger.warning("Left out samples without any value: %s.", listing(table.index[~measured]))
    return StateTable(
        values[measured], table.index[measured], table.columns, notes.get("unit"), notes.get("controls", [])
    )
