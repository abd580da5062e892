"""Make sure that a cluster's workers see the files behind a lazy array. zarr reads a missing chunk as zeros."""

import gc
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import h5py
from zarr.storage import LocalStore

from cpm._errors import InputValueError
from cpm._parallel import active_client


def shared_files(*values: Any) -> list[Path]:
    """Return the files and stores that these values would be read from on a cluster, once every worker sees them."""
    if (client := active_client()) is None:
        return []
    if paths := sorted(_paths_within(values)):
        client.run(require_files, paths)
    return paths


def require_files(paths: Iterable[Path]) -> None:
    """Refuse to read where a file or a store is not there. An empty folder is a drive that is not mounted."""
    for path in paths:
        if not (path.is_file() or (path.is_dir() and any(path.iterdir()))):
            raise InputValueError(
                f"A Dask worker cannot see {path}. Put it on storage that all workers share, and open it by its "
                "full path; or close the client."
            )


def _paths_within(values: Iterable[Any]) -> set[Path]:
    """Follow references, since Dask has no way to ask a graph what it reads."""
    paths, seen, pending = set(), set(), list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, LocalStore):
            paths.add(Path(value.root))
        elif isinstance(value, h5py.HLObject):
            paths.add(Path(value.file.filename).resolve())
        elif id(value) not in seen and not _leads_elsewhere(value):
            seen.add(id(value))
            pending += gc.get_referents(value)
    return paths


def _leads_elsewhere(value: Any) -> bool:
    return isinstance(value, type | ModuleType | FunctionType) or str(type(value).__module__).startswith("distributed")
