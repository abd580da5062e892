"""Where results and summarised references live in an AnnData. No other module knows the layout."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import reduce
from itertools import product
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from cpm._errors import InputKeyError, InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.disk import holds_open_file
from cpm._inputs.lookup import loaded
from cpm._inputs.names import repaired_name, storable_columns, storable_index, storable_name
from cpm._messages import assigned, listing, spelled, warn
from cpm._methods.estimators import Summary, estimator
from cpm._methods.reference import SavedReference
from cpm._results.migrations import current_format, up_to_date
from cpm._results.result import Result

SUMMARY_KEY = "cpm_reference"
ASSOCIATIONS = "associations"
STATISTICS = ("r", "pval", "fdr")
# Wider tables are slow to save to zarr, and from about 4,000 columns they cannot be saved to h5ad.
MAX_TABLE_COLUMNS = 1000


def check_writable(adata: AnnData, copy: bool) -> None:
    """Refuse, before any work, an object that could not take a result."""
    if (copy and not adata.is_view and holds_open_file(adata)) or (adata.isbacked and adata.is_view):
        raise InputValueError(
            "A backed AnnData cannot be copied, and its views cannot hold a result. Pass the whole object with "
            "copy=False (its file is not changed), or open the file with anndata.experimental.read_lazy."
        )


def check_key(adata: AnnData, key: Any) -> None:
    """Refuse a key that cannot be saved, or that would overwrite anything but an earlier result."""
    if not storable_name(key) or key == SUMMARY_KEY:
        raise InputValueError(f"{assigned('key_added', key)} cannot be saved. Use a plain name, such as 'cpm'.")
    if not _is_ours(adata, key) and (key in adata.uns or key in adata.obsm or _position_key(key) in adata.obsm):
        raise InputValueError(
            f"adata already has an entry {key!r} that is not a cpm result. Choose another {spelled('key_added')}."
        )


def write_result(adata: AnnData, key: str, result: Result, max_map_bytes: float, n_threads: int = 1) -> None:
    """Store the model, and the map unless it is too large."""
    names = result.samples.index
    n_bytes = 4 * adata.n_obs * len(names)
    table: Any = None
    if n_bytes > max_map_bytes:
        warn(
            f"The map would take {n_bytes / 1e9:,.2f} GB, more than {spelled('max_map_bytes')}, so adata.obsm[{key!r}] "
            "is not "
            "written. cpm.get, cpm.tl and cpm.pl work from the stored model."
        )
    else:
        is_frame = len(names) <= MAX_TABLE_COLUMNS and storable_columns(names)
        # A DataFrame is read and saved column by column, and an array row by row.
        table = result.values(np.arange(len(names)), n_threads=n_threads, by_sample=is_frame)
        if is_frame:
            table = pd.DataFrame(table, adata.obs_names, names, copy=False)
    entry = {
        **_header(result.method, result.cells, result.params, result.inputs),
        "unit": result.unit,
        "samples": result.samples,
        "annotations": _storable_table(result.annotations),
        "genes": result.genes,
        "model": _arrays(result.model),
    }
    # Correlations with the map that this one replaces would pass for current ones.
    outdated = set(map("_".join, product(adata.uns.get(key, {}).get(ASSOCIATIONS, {}), STATISTICS)))
    _write(adata, key, entry, result.cells)
    if outdated:
        obs: Any = adata.obs  # may be lazy, and then cannot delete a column
        adata.obs = obs[[name for name in obs.columns if name not in outdated]].copy()
    adata.obsm.pop(key, None)
    if table is not None:
        adata.obsm[key] = table


def read_result(adata: AnnData, key: str) -> Result:
    """Return the result under `key`, on the cells that `adata` now holds."""
    if not _is_ours(adata, key) or "model" not in adata.uns[key]:
        others = [name for name in adata.uns if _is_ours(adata, name) and name != SUMMARY_KEY]
        advice = f"Set key to one of {listing(others)}." if others else "Run cpm.tl.deconvolve first."
        raise InputKeyError(f"adata has no cpm result under {key!r}. {advice}")
    stored, cells = _open(adata, key)
    return Result(
        stored["method"],
        _record(estimator(stored["method"]).Model, stored["model"]),
        cells,
        loaded(stored["samples"]),
        loaded(stored["annotations"]),
        loaded(stored["genes"]),
        _plain(stored["params"]),
        _plain(stored["inputs"]),
    )


def read_studies(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return the stored studies of the result under `key`, by name."""
    return up_to_date(adata.uns[key], key).get(ASSOCIATIONS, {})


def write_study(adata: AnnData, key: str, name: str, study: dict[str, Any]) -> None:
    """Add a study to a result, which is brought up to date so that it holds one format."""
    entry = up_to_date(adata.uns[key], key)
    # New dictionaries, because a subset may share the old ones with its parent.
    adata.uns[key] = {**entry, ASSOCIATIONS: {**entry.get(ASSOCIATIONS, {}), name: study}}


def write_summary(adata: AnnData, summary: Summary, var: pd.DataFrame) -> None:
    """Store a summarised reference, whose genes are those of `var`."""
    label = var.index.name if storable_name(var.index.name) and var.index.name not in var.columns else None
    entry = {
        **_header(summary.method, summary.cells, summary.params, summary.inputs),
        "n_obs": adata.n_obs,
        # Any column may be the one that matches a bulk's genes, and the index's name tells what its numbers are.
        "var": _storable_table(var.rename(columns=lambda name: repaired_name(str(name), "names"))).rename_axis(label),
        "statistics": _arrays(summary.statistics),
        # As text, because the names of cell types cannot be keys in a file.
        "settings": json.dumps(summary.settings, default=lambda number: number.item()),
    }
    _write(adata, SUMMARY_KEY, entry, summary.cells)


def read_summary(adata: AnnData) -> SavedReference | None:
    """Return the summarised reference that `adata` is, or None for anything else."""
    if not (isinstance(adata, AnnData) and _is_ours(adata, SUMMARY_KEY)):
        return None
    stored, cells = _open(adata, SUMMARY_KEY)
    if adata.n_obs != stored["n_obs"]:
        raise InputValueError("This summarised reference has been subset. Subset the cells first, then summarise them.")
    statistics = _record(estimator(stored["method"]).Statistics, stored["statistics"])
    params, inputs, settings = _plain(stored["params"]), _plain(stored["inputs"]), json.loads(stored["settings"])
    return SavedReference(Summary(stored["method"], statistics, cells, params, inputs, settings), loaded(stored["var"]))


def _position_key(key: str) -> str:
    return f"{key}_position"


def _is_ours(adata: AnnData, key: str) -> bool:
    return isinstance(adata.uns.get(key), Mapping) and "format_version" in adata.uns[key]


def _header(method: str, cells: Cells, params: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    return {
        "format_version": current_format(),
        "method": method,
        "params": {name: value for name, value in params.items() if value is not None},
        "inputs": inputs,
        "groups": storable_index(cells.groups).to_numpy(copy=True),
    }


def _write(adata: AnnData, key: str, entry: dict[str, Any], cells: Cells) -> None:
    # The cells carry a checksum of all that was fitted, small enough for a float32, to show whose they are.
    fitted = {name: entry[name] for name in ("groups", "model", "statistics", "samples") if name in entry}
    entry = {**entry, "stamp": _checksum({"types": cells.types, "positions": cells.positions, **fitted}) % 2**24}
    # A copy, so that recomputing the embedding or relabelling the cells cannot silently change the result.
    adata.obsm[_position_key(key)] = cells.pack(entry["stamp"])
    # A new mapping, because `AnnData(..., uns=other.uns)` shares the old one with another object.
    adata.uns = {**adata.uns, key: entry}


def _open(adata: AnnData, key: str) -> tuple[Mapping[str, Any], Cells]:
    stored = adata.uns[key]
    if _position_key(key) not in adata.obsm:
        raise InputKeyError(f"adata.obsm[{_position_key(key)!r}] is part of the result, but is gone. Run cpm again.")
    cells = None
    if "stamp" in stored:  # A concatenation that keeps what its parts agree on leaves none.
        stored = up_to_date(stored, key)
        groups = pd.Index(loaded(stored["groups"]).tolist())
        cells = Cells.unpack(np.asarray(loaded(adata.obsm[_position_key(key)])), groups, int(loaded(stored["stamp"])))
    if cells is None:
        raise InputValueError(
            f"adata.uns[{key!r}] was not fitted on these cells, as happens when objects with separate results are "
            "concatenated. Run cpm again."
        )
    return stored, cells


def _checksum(value: Any, start: int = 0) -> int:
    if isinstance(value, pd.DataFrame):
        value = {"index": value.index, **dict(value.items())}
    if isinstance(value, Mapping):
        return reduce(lambda checksum, part: _checksum(part, checksum), value.values(), start)
    array = np.ascontiguousarray(value.data if sparse.issparse(value) else value)
    return crc32(repr(array.tolist()).encode() if array.dtype == object else array.ravel().view(np.uint8).data, start)


def _arrays(record: Any) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {name: _arrays(value) if is_dataclass(value) else value for name, value in values.items()}


def _record(kind: Any, stored: Mapping[str, Any]) -> Any:
    """Undo `_arrays`."""
    values = {field: stored[field.name] for field in fields(kind)}
    return kind(
        *(_record(field.type, value) if is_dataclass(field.type) else loaded(value) for field, value in values.items())
    )


def _plain(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) if isinstance(value, Mapping) else loaded(value) for name, value in stored.items()}


def _storable_table(table: pd.DataFrame) -> pd.DataFrame:
    """Copy the columns that can be saved, with anything but plain numbers as categories."""
    columns: dict[str, Any] = {}
    for name, values in list(table.items())[:MAX_TABLE_COLUMNS]:
        if not storable_name(name) or str(name).casefold() in map(str.casefold, columns):
            continue
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            columns[str(name)] = values.to_numpy(copy=True)
            continue
        labels = values.array if isinstance(values.dtype, pd.CategoricalDtype) else values.map(_hashable).to_numpy()
        labels = pd.Categorical(labels)
        categories = storable_index(labels.categories)
        if categories.is_unique and len(categories):
            columns[str(name)] = pd.Categorical.from_codes(labels.codes, categories)
    return pd.DataFrame(columns, index=storable_index(table.index))


def _hashable(value: Any) -> Any:
    return value if pd.api.types.is_scalar(value) else str(value)
