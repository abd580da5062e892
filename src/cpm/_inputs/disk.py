"""Open a reference on disk without loading its expression values."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import anndata
import h5py
import pyarrow as pa
import zarr
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.io import read_elem, sparse_dataset

from cpm._errors import InputValueError
from cpm._inputs import tenx


def open_reference(path: str | PathLike[str]) -> AnnData:
    """Open an h5ad file or a zarr store, whose `X`, layers and `raw.X` stay on disk, or load Cell Ranger's output."""
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"The reference {str(path)!r} does not exist.")
    if path.name.lower().endswith(".h5ad.gz"):
        return read_h5ad(path)
    if path.is_dir() and not any((path / name).exists() for name in (".zgroup", "zarr.json")):
        return tenx.read_folder(path)
    if not (path.is_dir() or h5py.is_hdf5(path)):
        raise InputValueError(
            f"The reference {str(path)!r} is neither an h5ad file nor a zarr store, nor Cell Ranger's folder or .h5 "
            "file. Save it as one."
        )
    # By its full path, since a cluster's workers may start in another folder.
    root: Any = zarr.open_group(path.resolve(), mode="r") if path.is_dir() else h5py.File(path, "r")
    if "obs" not in root or "var" not in root:
        if path.is_file() and (groups := tenx.matrices(root)):
            return tenx.read_h5(groups)
        raise InputValueError(f"{str(path)!r} holds no AnnData. Save the reference with write_h5ad or write_zarr.")
    if path.is_file() and "encoding-type" not in root.attrs:  # Only anndata knows its layouts before version 0.8.
        return anndata.read_h5ad(path, backed="r")
    parts: dict[str, Any] = {name: read_elem(root[name]) for name in ("obs", "var", "obsm", "uns") if name in root}
    if "raw/X" in root:
        parts["raw"] = {"X": _unread(root["raw/X"]), "var": read_elem(root["raw/var"])}
    if "layers" in root:
        parts["layers"] = {name: _unread(root["layers"][name]) for name in root["layers"]}
    return AnnData(_unread(root["X"]) if "X" in root else None, **parts)


def unpacked(path: Path) -> pa.NativeFile:
    """Open a file, through gzip if its name says so."""
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def read_h5ad(path: Path) -> AnnData:
    """Load an h5ad file whole, gzipped or not."""
    if path.suffix.lower() != ".gz":
        return anndata.read_h5ad(path)
    with unpacked(path) as stream:
        content: Any = io.BytesIO(stream.read())
    return anndata.read_h5ad(content)


def holds_open_file(adata: AnnData) -> bool:
    """Whether `adata` is backed or comes from `open_reference`. AnnData cannot copy either."""
    on_disk = h5py.Dataset | zarr.Array | CSRDataset | CSCDataset
    return adata.isbacked or any(isinstance(matrix, on_disk) for matrix in (adata.X, *adata.layers.values()))


def _unread(node: Any) -> Any:
    if node.attrs.get("encoding-type") == "null":
        return None
    return sparse_dataset(node) if isinstance(node, h5py.Group | zarr.Group) else node
