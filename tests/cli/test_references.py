"""References in other forms than a current h5ad file."""

import gzip

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import mmwrite

import cpm

pytestmark = pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
OPTIONS = "--groupby type --use-rep time -o out"


@pytest.fixture(scope="module")
def expected(data):
    return cpm.tl.deconvolve(data[0], data[1].T, groupby="type", use_rep="time", copy=True).obsm["cpm"]


def assert_saved(expected):
    np.testing.assert_allclose(cpm.get.abundance(ad.read_h5ad("out/result.h5ad"))[: len(expected)], expected, rtol=1e-3)


def as_sequenced(cells):
    """Features x barcodes, with an antibody and a barcode that has no label."""
    counts = sparse.csc_matrix(np.pad(cells.X.toarray().T, (0, 1), constant_values=500), dtype=np.int32)
    names = [*cells.var_names, "G1"]
    features = {"id": [f"ID{row}" for row in range(len(names))], "name": names}
    features["feature_type"] = ["Gene Expression"] * cells.n_vars + ["Antibody Capture"]
    return counts, pd.DataFrame(features), pd.Series([*cells.obs_names, "empty"]) + "-1"


def write_folder(cells, folder, prefix="", ending=""):
    counts, features, barcodes = as_sequenced(cells)
    folder.mkdir()
    with (gzip.open if ending else open)(folder / f"{prefix}matrix.mtx{ending}", "wb") as file:
        mmwrite(file, counts)
    for name, table in {"features": features, "barcodes": barcodes}.items():
        table.to_csv(folder / f"{prefix}{name}.tsv{ending}", sep="\t", header=False, index=False)


def write_h5(cells, path):
    counts, features, barcodes = as_sequenced(cells)
    with h5py.File(path, "w") as file:
        file.update({f"matrix/{name}": getattr(counts, name) for name in ("data", "indices", "indptr", "shape")})
        file["matrix/barcodes"] = np.array(barcodes.tolist(), "S")
        for name, values in features.assign(genome="x").items():
            file[f"matrix/features/{name}"] = np.array(values.tolist(), "S")


def write_h5_of_version_2(cells, path):
    counts, features, barcodes = as_sequenced(cells)
    counts, names = (
        counts[:-1],
        {"barcodes": barcodes, "genes": features["id"][:-1], "gene_names": features["name"][:-1]},
    )
    with h5py.File(path, "w") as file:
        file.update({f"hg19/{name}": getattr(counts, name) for name in ("data", "indices", "indptr", "shape")})
        file.update({f"hg19/{name}": np.array(values.tolist(), "S") for name, values in names.items()})


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        (write_folder, "-1"),
        (lambda *given: write_folder(*given, "GSM1_", ".gz"), ""),
        (write_h5, "-1"),
        (write_h5_of_version_2, ""),
    ],
)
@pytest.mark.usefixtures("undrawn")
def test_cell_ranger_with_labels(run, folder, data, expected, write, suffix):
    write(data[0], folder / "counted")
    data[0].obs.add_suffix(suffix, axis=0)[::-1].to_csv("labels.csv")
    assert run(f"deconvolve counted bulk.csv --cell-metadata labels.csv {OPTIONS}")[0] == 0
    assert_saved(expected)


def test_a_folder_that_lacks_a_file_or_mixes_runs(run, folder, data):
    write_folder(data[0], folder / "counted")
    (folder / "counted/barcodes.tsv").write_text("one\n")
    assert "three files of one run" in run(f"deconvolve counted bulk.csv {OPTIONS}")[2][0]
    (folder / "counted/barcodes.tsv").unlink()
    assert "needs one barcodes.tsv" in run(f"deconvolve counted bulk.csv {OPTIONS}")[2][0]


def write_old_layout(cells, path):
    """As anndata 0.6 did: tables as records, categories in uns, and raw under names with dots."""
    obs = [np.array(cells.obs_names.tolist(), "S"), cells.obs["type"].cat.codes, cells.obs["time"]]
    var = np.rec.fromarrays([np.array(cells.var_names.tolist(), "S")], names="index")
    with h5py.File(path, "w") as file:
        file.update({"obs": np.rec.fromarrays(obs, names="index,type,time"), "var": var, "raw.var": var})
        file["obsm"] = np.rec.fromarrays([cells.obsm["X_state"]], dtype=[("X_state", float, 2)])
        file["uns/type_categories"] = np.array(cells.obs["type"].cat.categories.tolist(), "S")
        for name in ("X", "raw.X"):
            file.update({f"{name}/{part}": getattr(cells.X, part) for part in ("data", "indices", "indptr")})
            file[name].attrs.update({"h5sparse_format": "csr", "h5sparse_shape": cells.shape})


@pytest.mark.parametrize("option", ["", "--use-raw"])
@pytest.mark.usefixtures("undrawn")
def test_an_h5ad_of_the_old_layout(run, data, expected, option):
    write_old_layout(data[0], "old.h5ad")
    assert run(f"deconvolve old.h5ad bulk.csv {OPTIONS} {option}")[::2] == (0, [])
    assert_saved(expected)


def test_a_gzipped_h5ad_a_gene_map_and_types_alone(run, folder, data):
    (folder / "cells.h5ad.gz").write_bytes(gzip.compress((folder / "cells.h5ad").read_bytes()))
    data[1].add_prefix("probe_", axis=0).to_csv("bulk.csv")
    pd.Series(data[1].index, "probe_" + data[1].index).to_csv("probes.csv", header=False)
    assert run("deconvolve cells.h5ad.gz bulk.csv --gene-map probes.csv --groupby type -o out")[::2] == (0, [])
    assert_saved(cpm.tl.deconvolve(data[0], data[1].T, groupby="type", copy=True).obsm["cpm"])
    assert {path.name for path in (folder / "out").glob("*.csv")} == {
        "fractions.csv",
        "samples.csv",
        "intervals.csv",
        "resolution.csv",
        "unknown_genes.csv",
    }
