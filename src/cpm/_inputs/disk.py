"""Open a reference on disk without loading its expression values."""

from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import zarr
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.io import read_elem, sparse_dataset

from cpm._errors import InputValueError


def open_reference(path: str | PathLike[str]) -> AnnData:
    """Open an h5ad file or a zarr store. `X`, the layers and `raw.X` stay on disk."""
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"The reference {str(path)!r} does not exist.")
    if not (path.is_dir() or h5py.is_hdf5(path)):
        raise InputValueError(f"The reference {str(path)!r} is neither an h5ad file nor a zarr store. Save it as one.")
    root: Any = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
    if "obs" not in root or "var" not in root:
        raise InputValueError(f"{str(path)!r} holds no AnnData. Save the reference with write_h5ad or write_zarr.")
    parts: dict[str, Any] = {name: read_elem(root[name]) for name in ("obs", "var", "obsm", "uns") if name in root}
    if "raw/X" in root:
        parts["raw"] = {"X": _unread(root["raw/X"]), "var": read_elem(root["raw/var"])}
    if "layers" in root:
        parts["layers"] = {name: _unread(root["layers"][name]) for name in root["layers"]}
    return AnnData(_unread(root["X"]) if "X" in root else None, **parts)


def holds_open_file(adata: AnnData) -> bool:
    """Whether `adata` is backed or comes from `open_reference`. AnnData cannot copy either."""
    on_disk = h5py.Dataset | zarr.Array | CSRDataset | CSCDataset
    return adata.isbacked or any(isinstance(matrix, on_disk) for matrix in (adata.X, *adata.layers.values()))


def _unread(node: Any) -> Any:
    if node.attrs.get("encoding-type") == "null":
        return None
    return sparse_dataset(node) if isinstance(node, h5py.Group | zarr.Group) else node
