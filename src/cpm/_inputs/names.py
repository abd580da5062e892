"""Which names h5ad and zarr can save."""

from typing import Any

import numpy as np
import pandas as pd


def storable_name(name: Any) -> bool:
    """Whether h5ad and zarr can both hold a column or a key of this name."""
    return (
        isinstance(name, str)
        and name.isprintable()
        and name.strip(".") != ""
        and name == name.strip()
        and len(name.encode()) <= 200
        and not {"/", "\\"} & set(name)
        and not name.startswith(("__", ".z"))
        and name not in ("_index", "zarr.json")
    )


def repaired_name(name: str, fallback: str) -> str:
    """Return `name` if it can be saved, and otherwise one like it, or else `fallback`."""
    repaired = "".join(letter if storable_name(f"a{letter}a") else "_" for letter in name.strip())
    return repaired if storable_name(repaired) else fallback


def storable_columns(names: pd.Index) -> bool:
    """Whether a table with these column names can be saved."""
    # Zarr makes a folder of each column, and some file systems ignore case.
    return all(storable_name(name) for name in names.tolist()) and len(
        {name.casefold() for name in names.tolist()}
    ) == len(names)


def storable_index(names: pd.Index) -> pd.Index:
    """Keep numbers and text as given. Anything else cannot be saved, and becomes text."""
    values = np.asarray(names.to_flat_index())
    return pd.Index(values if values.dtype.kind in "biuf" else np.fromiter(map(str, names.tolist()), object))
