"""Read any kind of matrix in row blocks, here or on a cluster's workers."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from cpm._inputs.lookup import loaded
from cpm._inputs.strips import Strips

BLOCK_VALUES = 2**23


class _StoredRows:
    """Rows of an HDF5 or zarr node. An open HDF5 file cannot travel to a worker, so it goes by name."""

    def __init__(self, node: Any, rows: slice, n_columns: int) -> None:
        self.node, self.rows, self.n_columns = node, rows, n_columns

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.node, h5py.HLObject):
            return _StoredRows, ((Path(self.node.file.filename).resolve(), self.node.name), self.rows, self.n_columns)
        return _StoredRows, (self.node, self.rows, self.n_columns)

    def read(self, buffers: dict[str, Any]) -> Any:
        # Opened here, because an error while a task is unpickled would never reach the caller.
        if isinstance(self.node, tuple):
            with h5py.File(self.node[0], "r") as file:
                return _StoredRows(file[self.node[1]], self.rows, self.n_columns).read(buffers)
        if hasattr(self.node, "shape"):
            return self.node[self.rows]
        # Three plain reads take a third of the time of anndata's general slicing.
        indptr = _read_range(self.node, "indptr", self.rows.start, self.rows.stop + 1, buffers)
        # The values come last, so that they are still in the cache when they are checked.
        indices, data = (_read_range(self.node, name, indptr[0], indptr[-1], buffers) for name in ("indices", "data"))
        return _csr(data, indices, indptr, self.n_columns)


def _by_columns(matrix: Any) -> bool:
    """Whether any one row can only be had by reading everything."""
    return isinstance(matrix, CSCDataset) or (
        hasattr(matrix, "dask") and matrix.numblocks[0] == 1 < matrix.numblocks[1]
    )


def _column_strips(matrix: Any) -> Iterator[Any]:
    if hasattr(matrix, "dask"):
        return (loaded(matrix.blocks[0, number]) for number in range(matrix.numblocks[1]))
    indptr = matrix.group["indptr"][:]
    starts = np.unique([0, *np.searchsorted(indptr, np.arange(0, indptr[-1], BLOCK_VALUES), side="right") - 1])
    edges = pairwise([*starts.tolist(), matrix.shape[1]])
    # The columns of a CSC matrix lie as the rows of a CSR one do.
    return (_StoredRows(matrix.group, slice(*edge), matrix.shape[0]).read({}).T for edge in edges)


def _read_range(group: Any, name: str, start: int, stop: int, buffers: dict[str, Any]) -> Any:
    if not isinstance(group, h5py.Group) or start == stop:
        return group[name][start:stop]
    # Each chunk is read once, so HDF5's cache would only copy it once more.
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    access.set_chunk_cache(0, 0, 1)
    array = h5py.Dataset(h5py.h5d.open(group.id, name.encode(), access))
    # Fresh memory for every block would cost as much as reading it.
    if len(buffers.get(array.name, ())) < stop - start:
        buffers[array.name] = np.empty((stop - start) * 9 // 8, array.dtype)
    values = buffers[array.name][: stop - start]
    array.read_direct(values, np.s_[start:stop])
    return values


def _csr(data: Any, indices: Any, indptr: Any, n_columns: int) -> sparse.csr_array:
    """Wrap a run of rows. SciPy's constructor would copy views of a much larger array."""
    block = sparse.csr_array((len(indptr) - 1, int(n_columns)), dtype=np.float32)
    block.data, block.indices = data, indices if indices.dtype in (np.int32, np.int64) else indices.astype(np.int32)
    block.indptr = (indptr - indptr[0]).astype(block.indices.dtype)
    return block


def compressed(block: np.ndarray) -> sparse.csr_array:
    """Return the values that are not zero, several times as fast as SciPy's constructor."""
    entries, starts = np.flatnonzero(block != 0), np.arange(len(block) + 1) * block.shape[1]
    indptr = np.searchsorted(entries, starts)
    columns = entries - np.repeat(starts[:-1], np.diff(indptr))
    return _csr(block.take(entries), columns.astype(np.int32), indptr, block.shape[1])


def by_rows(matrix: Any) -> Any:
    """Return the matrix in a form whose rows are cheap to slice."""
    if _by_columns(matrix):
        return Strips(_column_strips(matrix), matrix.shape)
    return matrix.tocsr() if sparse.issparse(matrix) else matrix


def stored_values(matrix: Any) -> float:
    """Return how many values a pass over the matrix reads, or a guess where only computing it would tell."""
    if sparse.issparse(matrix) or isinstance(matrix, Strips):
        return matrix.nnz
    if hasattr(matrix, "group"):
        return matrix.group["data"].shape[0]
    lazily_sparse = sparse.issparse(getattr(matrix, "_meta", None))
    return matrix.shape[0] * matrix.shape[1] * (0.1 if lazily_sparse else 1)


def in_this_process(matrix: Any) -> bool:
    """Whether the values are ours alone: in memory, in a temporary file, or in one that is locked for writing."""
    node = getattr(matrix, "group", matrix)
    is_locked = isinstance(node, h5py.HLObject) and node.file.mode != "r"
    return is_locked or sparse.issparse(matrix) or isinstance(matrix, np.ndarray | Strips)


def row_blocks(matrix: Any) -> list[slice]:
    """Cut the rows into blocks of bounded size. A Dask chunk is never cut, since each part would compute it again."""
    n_rows = matrix.shape[0]
    step = max(1, int(BLOCK_VALUES * n_rows / max(stored_values(matrix), 1)))
    starts = np.arange(0, n_rows, step)
    if hasattr(matrix, "dask"):
        chunk_starts = np.cumsum([0, *matrix.chunks[0][:-1]])
        starts = np.unique(chunk_starts[np.searchsorted(chunk_starts, starts, side="right") - 1])
    return [slice(start, stop) for start, stop in pairwise([*starts.tolist(), n_rows])]


def point_at(matrix: Any, rows: slice) -> Any:
    """Refer to some rows without reading or copying them."""
    if sparse.issparse(matrix):
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        return _csr(
            matrix.data[indptr[0] : indptr[-1]], matrix.indices[indptr[0] : indptr[-1]], indptr, matrix.shape[1]
        )
    if isinstance(matrix, np.ndarray) or hasattr(matrix, "dask"):
        return matrix[rows]
    if isinstance(matrix, Strips):
        return partial(matrix.read, rows)
    return _StoredRows(matrix.group if isinstance(matrix, CSRDataset) else matrix, rows, matrix.shape[1])


def load(pointer: Any, buffers: dict[str, Any] | None = None) -> Any:
    """Read what `point_at` refers to, as it is stored. A later call with the same `buffers` may overwrite it."""
    if isinstance(pointer, _StoredRows):
        return pointer.read({} if buffers is None else buffers)
    return pointer() if isinstance(pointer, partial) else loaded(pointer)


def load_sparse(pointer: Any, buffers: dict[str, Any] | None = None) -> sparse.csr_array:
    """Read what `point_at` refers to as float32 rows, which may share memory with the source."""
    block = load(pointer, buffers)
    if not sparse.issparse(block):
        return compressed(np.asarray(block, np.float32))
    block = block.tocsr()
    return _csr(block.data.astype(np.float32, copy=False), block.indices, block.indptr, block.shape[1])


def peek(matrix: Any) -> tuple[slice, sparse.csr_array]:
    """Return the first rows that hold values: enough to tell what kind of values the matrix has."""
    step, matrix = max(3, min(256, 2**22 // max(matrix.shape[1], 1))), by_rows(matrix)
    for start in range(0, matrix.shape[0], step):
        rows = slice(start, min(start + step, matrix.shape[0]))
        block = load_sparse(point_at(matrix, rows))
        if block.data.any():
            break
    # The full pass names the cells that hold values which are not finite.
    return rows, sparse.csr_array(
        (np.nan_to_num(block.data, posinf=0, neginf=0), block.indices, block.indptr), block.shape
    )
