"""Load the count matrices of 10x Genomics' Cell Ranger, and of programs that write its layout."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.io import mmread

from cpm._errors import InputValueError
from cpm._messages import listing


def read_folder(folder: Path) -> AnnData:
    """Load a matrix with its barcodes and features. Each may be gzipped, or have a prefix as on GEO."""
    paths = [_one_file(folder, *names) for names in (["matrix.mtx"], ["barcodes.tsv"], ["features.tsv", "genes.tsv"])]
    try:
        counts = sparse.csr_matrix(mmread(paths[0]).T, dtype=np.float32)
        cells, genes = (pd.read_csv(path, sep="\t", header=None, dtype=str, na_filter=False) for path in paths[1:])
    except (ValueError, EOFError) as error:
        raise InputValueError(f"A file in {folder} is damaged ({error}). Get it again.") from error
    if counts.shape != (len(cells), len(genes)):
        raise InputValueError(
            f"The matrix in {folder} has {counts.shape[0]:,} cells and {counts.shape[1]:,} features, but its lists "
            f"have {len(cells):,} and {len(genes):,}. Use the three files of one run."
        )
    if 2 in genes:  # Antibodies and peaks are no RNA.
        is_gene = (genes[2] == "Gene Expression").to_numpy()
        counts, genes = counts[:, is_gene], genes[is_gene]
    var = pd.DataFrame({"gene_ids": genes[0].tolist()}, index=genes.get(1, genes[0]).tolist())
    return AnnData(counts, pd.DataFrame(index=cells[0].tolist()), var)


def read_h5(path: Path) -> AnnData:
    """Load the genes of a feature-barcode matrix."""
    import scanpy

    try:
        return scanpy.read_10x_h5(path)
    except (ValueError, KeyError) as error:
        raise InputValueError(
            f"Cannot read {path} as one matrix from Cell Ranger ({error}). Save it as h5ad."
        ) from error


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
