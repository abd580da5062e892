"""Bring what an earlier release stored up to the current format."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from cpm._errors import InputValueError
from cpm._inputs.lookup import loaded

Entry: TypeAlias = Mapping[str, Any]


def _to_format_2(entry: Entry) -> Entry:
    """Spell out the constants that the density model of format 1 kept in its code, and leave empty what it lacked."""
    if entry["method"] != "density":
        return entry
    name = "model" if "model" in entry else "statistics"
    space = entry[name]["space"]
    old = {**entry[name], "space": {**space, "max_radius": 1.25, "reaches": np.full(space["radii"].shape, np.inf)}}
    if name == "statistics":
        return {**entry, name: {**old, "donor_variance": np.zeros(old["dispersions"].shape, np.float32)}}
    shared, own, rescaling = (loaded(old.pop(key)) for key in ("shared_covariance", "sample_covariance", "rescaling"))
    n_cells = np.add.reduceat(loaded(old["anchor_cells"]), loaded(old["space"]["starts"])[:-1])
    errors = {
        "shared": shared + np.diag(np.pad(4 / n_cells, (0, len(shared) - len(n_cells)))).astype(np.float32),
        "exemplars": own[None],
        "exemplar_of": np.zeros(len(rescaling), np.intp),
        "rescaling": rescaling,
        **{"roughness": 0.1, "trace": 0.003, "amplitude": 0.0, "max_log_sd": np.inf, "complete": False},
    }
    absent = dict.fromkeys(("resolution", "overlap", "unknown_excess"), np.empty(0))
    return {**entry, name: {**old, "errors": errors, **absent}}


# Step i turns format i + 1 into the next. It gets results, which have a "model", and summaries, which have
# "statistics". It returns a new mapping, since the entry is the user's, and its arrays may need `loaded`.
STEPS: list[Callable[[Entry], Entry]] = [_to_format_2]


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
