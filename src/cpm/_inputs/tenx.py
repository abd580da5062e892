"""Load the count matrices of 10x Genomics' Cell Ranger, and of programs that write its layout."""

import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.io import mmread

from cpm._errors import InputValueError
from cpm._messages import listing

# The IDs, symbols and kinds of the features, from Cell Ranger 3 on and before it.
_H5_FEATURES = ("features/id", "features/name", "features/feature_type", "genes", "gene_names")


def read_folder(folder: Path) -> AnnData:
    """Load a matrix with its barcodes and features. Each may be gzipped, or have a prefix as on GEO."""
    paths = [_one_file(folder, *names) for names in (["matrix.mtx"], ["barcodes.tsv"], ["features.tsv", "genes.tsv"])]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The default value for `spmatrix`")  # Either kind will do.
            counts = sparse.csr_matrix(mmread(paths[0]).T, dtype=np.float32)
        cells, genes = (pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False) for path in paths[1:])
    except (ValueError, EOFError) as error:
        raise InputValueError(f"A file in {folder} is damaged ({error}). Get it again.") from error
    if counts.shape != (len(cells), len(genes)):
        raise InputValueError(
            f"The matrix in {folder} has {counts.shape[0]:,} cells and {counts.shape[1]:,} features, but its lists "
            f"have {len(cells):,} and {len(genes):,}. Use the three files of one run."
        )
    return _genes_only(counts, cells[0].tolist(), genes)


def matrices(file: h5py.File) -> list[h5py.Group]:
    """Return the groups of a file that hold a feature-barcode matrix."""
    return [file[name] for name in file if f"{name}/barcodes" in file and f"{name}/indptr" in file]


def read_h5(groups: list[h5py.Group]) -> AnnData:
    """Load the only one of a file's `matrices`."""
    group = groups[0]
    if len(groups) > 1:
        raise InputValueError(
            f"{group.file.filename} has a matrix for each of {listing(other.name[1:] for other in groups)}. "
            "Name the folder of one genome, or save it as h5ad."
        )
    parts = group["data"].astype(np.float32)[:], group["indices"][:], group["indptr"][:]
    genes = pd.DataFrame(np.column_stack([group[name].asstr("utf-8")[:] for name in _H5_FEATURES if name in group]))
    return _genes_only(sparse.csr_matrix(parts, tuple(group["shape"][:][::-1])), [*group["barcodes"].asstr()[:]], genes)


def _genes_only(counts: Any, barcodes: list[str], features: pd.DataFrame) -> AnnData:
    """Leave out antibodies and peaks. The columns of `features` are IDs, and perhaps symbols and kinds."""
    if 2 in features and 0 < (is_gene := (features[2] == "Gene Expression").to_numpy()).sum() < len(features):
        counts, features = counts[:, is_gene], features[is_gene]
    var = pd.DataFrame({"gene_ids": features[0].tolist()}, index=features.get(1, features[0]).tolist())
    return AnnData(counts, pd.DataFrame(index=barcodes), var)


def _one_file(folder: Path, *endings: str) -> Path:
    found = [path for path in folder.iterdir() if path.name.removesuffix(".gz").endswith(endings)]
    # A file and its gzipped copy are one, and macOS leaves hidden twins in archives.
    named = {path.name.removesuffix(".gz"): path for path in found if not path.name.startswith(".")}
    if len(named) != 1:
        raise InputValueError(
            f"The reference {str(folder)!r} is no zarr store, and as a 10x folder it needs one {endings[0]}, but has "
            f"{listing(sorted(named))}. Name the folder of one sample, such as filtered_feature_bc_matrix."
        )
    return named.popitem()[1]
