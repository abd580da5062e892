"""Read rows of a matrix that is stored by columns, through a temporary file and in bounded memory."""

import os
import weakref
from collections.abc import Iterable
from tempfile import TemporaryFile
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse

_PARTS: dict[str, np.dtype] = {
    "indptr": np.dtype(np.int64),
    "indices": np.dtype(np.int32),
    "data": np.dtype(np.float32),
}


class Strips:
    """Consecutive strips of columns, each saved by rows, so that a run of rows is one range of every strip."""

    def __init__(self, strips: Iterable[Any], shape: tuple[int, int]) -> None:
        self.shape, self.nnz = shape, 0
        self._file, self._lock = TemporaryFile(), Lock()  # noqa: SIM115  It lives as long as this object.
        weakref.finalize(self, self._file.close)
        self._offsets: list[dict[str, int]] = []
        first_column = 0
        for strip in map(sparse.csr_array, strips):
            parts = {"indptr": strip.indptr, "indices": strip.indices + first_column, "data": strip.data}
            self._offsets.append({name: self._append(values, _PARTS[name]) for name, values in parts.items()})
            self.nnz, first_column = self.nnz + strip.nnz, first_column + strip.shape[1]

    def read(self, rows: slice) -> sparse.csr_array:
        """Load a run of rows."""
        numbers = np.arange(rows.stop - rows.start, dtype=np.int32)
        parts = []
        for offsets in self._offsets:
            indptr = self._read(offsets, "indptr", rows.start, rows.stop + 1)
            stored = (self._read(offsets, name, indptr[0], indptr[-1]) for name in ("data", "indices"))
            parts.append((*stored, numbers.repeat(np.diff(indptr))))
        data, columns, own_rows = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((data, (own_rows, columns)), (len(numbers), self.shape[1]))

    def __getitem__(self, chosen: Any) -> sparse.csr_array:
        """Load the rows at some ascending positions."""
        # As many runs as there are strips, so that a run is about as large as a strip.
        run_of = chosen * len(self._offsets) // self.shape[0]
        runs = np.split(chosen, np.flatnonzero(np.diff(run_of)) + 1)
        return sparse.vstack([self.read(slice(run[0], run[-1] + 1))[run - run[0]] for run in runs], format="csr")

    def _append(self, values: Any, dtype: np.dtype) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(values, dtype).data)
        return offset

    def _read(self, offsets: dict[str, int], name: str, start: int, stop: int) -> Any:
        size = _PARTS[name].itemsize
        with self._lock:
            self._file.seek(offsets[name] + size * int(start))
            return np.frombuffer(self._file.read(size * int(stop - start)), _PARTS[name])
