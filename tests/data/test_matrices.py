"""Every way of holding the same numbers gives the same map."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpm
from cpm._inputs import blocks
from cpm._inputs.disk import open_reference
from data.study import (
    FRACTIONS,
    assert_refused,
    assert_same_map,
    assert_unchanged,
    bulk,
    cells,
    fit,
    normalised,
    plain_map,
)

pytestmark = pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")


def holding(convert):
    return lambda adata, _: ad.AnnData(convert(adata.X), adata.obs, adata.var, obsm=dict(adata.obsm))


def saved(convert, suffix, read):
    def store(adata, folder):
        path = folder / f"{adata.n_obs}.{suffix}"
        getattr(holding(convert)(adata, folder), f"write_{suffix}")(path)
        return read(path)

    return store


def unsorted(values):
    flipped = sparse.csr_matrix(values[:, ::-1].astype(np.int32))
    return sparse.csr_matrix((flipped.data, values.shape[1] - 1 - flipped.indices, flipped.indptr), values.shape)


def view(adata, _):
    return ad.concat([adata, adata], keys=["", "x"], index_unique="")[: adata.n_obs]


def backed(path):
    return ad.read_h5ad(path, backed="r")


LAYOUTS = {"dense": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}
READERS = [
    ("h5ad", backed),
    *((suffix, read) for suffix in ("h5ad", "zarr") for read in (ad.experimental.read_lazy, open_reference)),
]
IN_MEMORY = {
    "csr": holding(sparse.csr_matrix),
    "csc": holding(sparse.csc_array),
    "unsorted": holding(unsorted),
    "int64": holding(lambda values: values.astype(np.int64)),
    "uint16": holding(lambda values: sparse.csr_array(values.astype(np.uint16))),
    "fortran": holding(lambda values: np.asfortranarray(values, np.float64)),
    "view": view,
    "dask": holding(lambda values: da.from_array(values, (50, 100))),
    "dask-csr": holding(lambda values: da.from_array(values, (50, -1)).map_blocks(sparse.csr_matrix)),
}
STORES = IN_MEMORY | {
    f"{read.__name__}-{suffix}-{name}": saved(layout, suffix, read)
    for suffix, read in READERS
    for name, layout in LAYOUTS.items()
}


def test_the_plain_study_is_recovered():
    np.testing.assert_allclose(cpm.get.fractions(fit("density")), FRACTIONS, atol=0.03)


@pytest.mark.parametrize("store", STORES)
def test_storage_changes_nothing(store, tmp_path, monkeypatch):
    adata, samples = STORES[store](cells(), tmp_path), STORES[store](bulk(), tmp_path)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 10_000)
    for method in ("density", "svr"):
        assert_same_map(fit(method, adata, samples))


@pytest.mark.parametrize(("suffix", "read"), READERS)
def test_raw_and_layers_on_disk(suffix, read, tmp_path):
    adata = cells()
    adata.layers["counts"] = sparse.csr_matrix(adata.X)
    adata.raw = ad.AnnData(sparse.csr_matrix(np.log2(1 + normalised(adata.X))), var=adata.var)
    adata.X = adata.X - 1
    getattr(adata, f"write_{suffix}")(tmp_path / f"cells.{suffix}")
    opened = read(tmp_path / f"cells.{suffix}")
    assert_same_map(fit("density", opened, use_raw=True))
    assert_same_map(fit("svr", opened, layer="counts"))
    summary = cpm.tl.summarize(opened, use_rep="X_state", groupby="cell_type", layer="counts")
    assert_same_map(fit("density", summary))


@pytest.mark.parametrize(("suffix", "read"), READERS)
def test_copy_of_a_reference_on_disk(suffix, read, tmp_path):
    adata = saved(sparse.csr_matrix, suffix, read)(cells(), tmp_path)
    options = {"use_rep": "X_state", "groupby": "cell_type", "copy": True}
    if read is ad.experimental.read_lazy:
        assert_same_map(cpm.tl.deconvolve(adata, bulk(), **options))
    else:
        with pytest.raises(ValueError, match="copy=False"):
            cpm.tl.deconvolve(adata, bulk(), **options)
    assert "cpm" not in adata.uns


def test_subsets_of_objects_on_disk(tmp_path):
    lazy = saved(sparse.csr_matrix, "h5ad", ad.experimental.read_lazy)(cells(), tmp_path)
    samples = saved(sparse.csr_matrix, "h5ad", backed)(bulk(), tmp_path)
    expected = fit("density", cells()[10:].copy(), bulk()[1:].copy())
    assert_same_map(fit("density", lazy[10:], samples[1:]), expected)


def test_a_sparse_reference_is_never_dense_whole(monkeypatch):
    adata = holding(sparse.csr_array)(cells(), None)
    densified, toarray = [], sparse.csr_array.toarray
    monkeypatch.setattr(sparse.csr_array, "toarray", lambda self: densified.append(self.shape) or toarray(self))
    fit("density", adata)
    fit("svr", adata, n_landmarks=60)
    assert max(shape[0] for shape in densified) <= 60


def test_success_changes_only_the_result_slots(method):
    adata, samples = IN_MEMORY["unsorted"](cells(), None), bulk()
    indices, before = adata.X.indices.copy(), adata.copy()
    fit(method, adata, samples)
    np.testing.assert_array_equal(adata.X.indices, indices)
    del adata.obsm["cpm"], adata.obsm["cpm_position"], adata.uns["cpm"]
    assert_unchanged(adata, before)
    assert_unchanged(samples, bulk())


@pytest.mark.parametrize("dtype", ["float32", "int64", "Int64", "float64[pyarrow]", object])
@pytest.mark.parametrize("transposed", [False, True])
def test_tables_either_way_round(method, dtype, transposed):
    table = bulk().to_df().astype(dtype)
    adata = fit(method, samples=table.T if transposed else table)
    assert_same_map(adata)
    assert adata.uns["cpm"]["inputs"]["bulk_transposed"] == transposed
    assert adata.obsm["cpm"].columns.tolist() == table.index.tolist()


def test_bulk_layer(method):
    samples = bulk()
    assert_same_map(fit(method, samples=ad.AnnData(var=samples.var, layers={"n": samples.X}), bulk_layer="n"))


def with_value(adata, where, value):
    adata.X[where] = value
    return adata


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_named(method, value):
    assert_refused(ValueError, "NaN or infinite.*'c7'.*'GENE3'", method, with_value(cells(), (7, 3), value))
    assert_refused(ValueError, "NaN or infinite.*'s4'.*'GENE3'", method, samples=with_value(bulk(), (4, 3), value))


@pytest.mark.parametrize("column", [240, -1])
@pytest.mark.parametrize("is_left_out", [False, True])
def test_a_matrix_that_points_outside_itself_is_refused(column, is_left_out):
    adata = holding(sparse.csr_matrix)(cells(), None)
    adata.X.indices[-1] = column
    adata.obsm["X_state"][-1] = np.nan if is_left_out else 0
    with pytest.raises(cpm.InputValueError, match="corrupt"):
        fit("density", adata)
    assert "cpm" not in adata.uns


def test_bad_bulks(method):
    table = bulk().to_df()
    assert_refused(ValueError, "'s2' are zero", method, samples=with_value(bulk(), 2, 0))
    assert_refused(ValueError, "duplicate sample names: 's0'", method, samples=table.rename({"s1": "s0"}))
    assert_refused(ValueError, "transposed.*Pass bulk.T", method, samples=bulk().T)
    assert_refused(ValueError, "no samples", method, samples=table[:0])
    assert_refused(TypeError, "text in 'note'", method, samples=table.T.assign(note="x"))
    assert_refused(TypeError, "'seen'", method, samples=table.assign(seen=pd.Timestamp("2020-01-01")))
    assert_refused(TypeError, "read_bulk", method, samples="counts.csv")


def test_negative_values_beyond_the_first_rows(method):
    assert_refused(ValueError, "negative.*'c299'", method, with_value(cells(100), (299, 0), -1))


def test_negative_zero_is_zero(method):
    adata = holding(sparse.csr_matrix)(cells(), None)
    adata.X.data[0] = -0.0
    assert_same_map(fit(method, adata), fit(method, with_value(cells(), (0, adata.X.indices[0]), 0)))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_the_same_call_gives_the_same_numbers(method, n_jobs):
    pd.testing.assert_frame_equal(fit(method, n_jobs=n_jobs).obsm["cpm"], plain_map(method), check_exact=True)
