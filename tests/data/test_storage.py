"""Results and summaries through files, copies and subsets."""

import inspect

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cpm
from data.study import WHERE, assert_refused, assert_same_map, assert_unchanged, bulk, cells, fit, plain_map

AWKWARD = ["NK/T", "001", "NA", "TCGA-A1.01", "_index", ""]


def reloaded(adata, folder, suffix):
    """Yield `adata` from a file, in memory and lazily."""
    path = folder / f"saved.{suffix}"
    getattr(adata, f"write_{suffix}")(path)
    yield getattr(ad, f"read_{suffix}")(path)
    yield ad.experimental.read_lazy(path)


@pytest.mark.parametrize(
    ("suffix", "labels", "names"),
    [
        ("h5ad", ["001", "NA", "NK/T"], AWKWARD),
        ("zarr", [0, 7, 10], ["a", "A", "b", "c", "d", "é"]),
        ("h5ad", [0, 7, 10], [10, 3, 2, 1, 0, 5]),
        ("h5ad", ["B", "Mono", "T"], ["001", "NA", "TCGA-A1.01", "nan", "1", "a b"]),
    ],
)
def test_names_are_kept_through_files(method, suffix, labels, names, tmp_path):
    adata = cells()
    adata.obs["cell_type"] = np.repeat(labels, 40)
    fit(method, adata, bulk().to_df().set_axis(names))
    assert_same_map(adata)
    bins = cpm.get.bins(adata, "time", group=labels[1])
    for loaded in reloaded(adata, tmp_path, suffix):
        table = cpm.get.abundance(loaded)
        assert table.columns.tolist() == names
        np.testing.assert_array_equal(table, adata.obsm["cpm"])
        np.testing.assert_array_equal(cpm.get.bins(loaded, "time", group=labels[1]), bins)
        if method == "density":
            assert cpm.get.fractions(loaded).columns.tolist() == labels


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_odd_annotations_do_not_break_saving(suffix, tmp_path):
    odd = {
        "dose mg/kg": [1, 1, 2, 2, 3, 3],
        "mixed": [1, "a", None, 2.5, True, "b"],
        "lists": [[1], [2], [], [1], [2], []],
        "date": pd.date_range("2020-01-01", periods=6),
        "nullable": pd.array([1, None, 2, 2, 1, 1], "Int64"),
        "missing": [None] * 6,
        "ranges": pd.cut(range(6), 2),
        3: list("abcdef"),
        "_index": range(6),
    }
    samples = bulk()
    samples.obs = pd.concat([samples.obs, pd.DataFrame(odd, samples.obs_names)], axis=1).rename_axis("day")
    samples.var = pd.DataFrame({name: list(values) * 40 for name, values in odd.items()}, samples.var_names)
    adata = cells()
    adata.var = samples.var.copy()
    summary = fit("density", cpm.tl.summarize(adata, **WHERE), samples)
    for loaded in reloaded(summary, tmp_path, suffix):
        assert_same_map(loaded)
        assert cpm.get.fractions(loaded, samples={"nullable": 2, "arm": "flu"}).index.tolist() == ["s2", "s3"]


def test_over_a_thousand_samples(method, tmp_path):
    table = bulk().to_df().iloc[np.arange(1002) % 6, :60].set_axis([f"n{number}" for number in range(1002)])
    adata = fit(method, cells(10), table)
    assert isinstance(adata.obsm["cpm"], np.ndarray)
    for loaded in reloaded(adata, tmp_path, "h5ad"):
        np.testing.assert_allclose(cpm.get.abundance(loaded, samples="n1001")["n1001"], adata.obsm["cpm"][:, -1], 1e-4)


def test_subsetting_never_renormalises(method, tmp_path):
    rows = np.arange(119, 45, -3)
    subset = fit(method)[rows]
    for part in (subset, subset.copy(), *reloaded(subset.copy(), tmp_path, "h5ad")):
        np.testing.assert_allclose(cpm.get.abundance(part), plain_map(method).iloc[rows], rtol=1e-4, atol=1e-8)


def test_later_changes_to_the_cells_do_not_change_the_result(method):
    adata = fit(method)
    adata.obsm["X_state"][:] = 0
    adata.obs["cell_type"] = "other"
    assert_same_map(adata[:, :5])


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning", "ignore:Poor fit")
@pytest.mark.parametrize(
    "derive",
    [
        lambda adata: adata[20:],
        lambda adata: ad.AnnData(adata.X, adata.obs, adata.var, uns=adata.uns, obsm=adata.obsm),
    ],
)
def test_a_derived_object_leaves_its_parent_alone(method, derive):
    parent = fit(method)
    before = parent.copy()
    fit(method, derive(parent), bulk()[:3].copy(), groupby=None)
    assert_unchanged(parent, before)


def test_positions_of_another_fit_are_refused(method):
    halves = [fit(method, cells()[start::2].copy()) for start in (0, 1)]
    with pytest.raises(ValueError, match="not fitted on these cells"):
        cpm.get.abundance(ad.concat(halves, uns_merge="first"))


@pytest.mark.parametrize("uns_merge", ["first", "same"])
def test_the_same_cells_from_fits_of_other_samples_are_refused(method, uns_merge):
    others = bulk()
    others.X = others.X[::-1].copy()
    joined = ad.concat([fit(method)[:50], fit(method, samples=others)[50:]], uns_merge=uns_merge)
    with pytest.raises(cpm.InputError, match=r"not fitted on these cells|no cpm result"):
        cpm.get.abundance(joined)


def test_a_summary_refuses_types_or_positions_that_were_changed(method):
    summary = cpm.tl.summarize(cells(), method=method, **WHERE)
    assert_same_map(fit(method, summary[::-1].copy())[::-1])
    relabelled, moved = summary.copy(), summary.copy()
    relabelled.obs.loc["c0", "cell_type"] = "T"
    moved.obsm["X_state"][7] += 0.1
    assert_refused(ValueError, "groupby='cell_type' have changed", method, relabelled)
    assert_refused(ValueError, "use_rep='X_state' have changed", method, moved)


@pytest.mark.parametrize("column", ["_index", "gene/symbol"])
def test_a_summary_keeps_names_from_a_column_that_cannot_be_saved(method, column, tmp_path):
    adata = cells()
    adata.raw = ad.AnnData(adata.X, var=pd.DataFrame({column: adata.var_names}, map(str, range(adata.n_vars))))
    for loaded in reloaded(cpm.tl.summarize(adata, method=method, use_raw=True, **WHERE), tmp_path, "h5ad"):
        assert_same_map(fit(method, loaded))


def test_parts_of_one_fit_can_be_joined_again(method):
    adata = fit(method)
    assert_same_map(ad.concat([adata[:50], adata[50:]], uns_merge="first"))


def test_copy_and_key_added(method):
    adata = cells()
    copied = cpm.tl.deconvolve(adata, bulk(), method=method, copy=True, **WHERE)
    assert_unchanged(adata, cells())
    fit(method, copied, control="s0", key_added="relative")
    assert_same_map(copied)
    pd.testing.assert_frame_equal(cpm.get.abundance(copied, key="relative"), fit(method, control="s0").obsm["cpm"])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_new_map_removes_the_associations_of_the_old(lazy, tmp_path):
    adata = fit("density")
    cpm.tl.associate(adata, bulk(), "day")
    assert "cpm_day_r" in adata.obs
    adata = list(reloaded(adata, tmp_path, "h5ad"))[lazy]
    assert set(fit("density", adata).obs.columns) == {"cell_type", "time"}


def test_a_large_map_is_not_written(method):
    adata = fit(method, control="s0")
    with pytest.warns(UserWarning, match="max_map_bytes"):
        fit(method, adata, max_map_bytes=4 * 120 * 6 - 1)
    assert "cpm" not in adata.obsm
    assert_same_map(adata)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_saved_summary_equals_the_direct_call(method, suffix, tmp_path):
    adata, samples = cells(), bulk()[:, :20:-1].copy()
    adata.X[7] = 0
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"T": "NK/T"})
    settings = {"density": {"cell_sizes": {"B": 1, "Mono": np.float32(1), "NK/T": 4}}, "svr": {"n_landmarks": 70}}[
        method
    ]
    summary = cpm.tl.summarize(adata, method=method, **WHERE, **settings)
    assert "cpm_reference" not in adata.uns
    fit(method, adata, samples, **settings)
    for loaded in reloaded(summary, tmp_path, suffix):
        cpm.tl.deconvolve(loaded, samples)
        assert_same_map(loaded, adata)
        for part in ("params", "inputs"):
            np.testing.assert_equal(loaded.uns["cpm"][part], adata.uns["cpm"][part])


def test_the_default_method_is_density():
    assert repr(inspect.signature(cpm.tl.deconvolve).parameters["method"].default) == "'density'"
    assert cpm.tl.deconvolve(cells(), bulk(), copy=True, **WHERE).uns["cpm"]["method"] == "density"


def test_a_summary_refuses_what_it_cannot_honour():
    summary = cpm.tl.summarize(cells(), method="svr", **WHERE)
    assert_refused(ValueError, "method='svr', not 'density'", "density", summary)
    for options in ({"use_rep": "time"}, {"scale": "log1p"}, {"layer": "counts"}, {"n_landmarks": 50}):
        assert_refused(ValueError, f"summarised with {next(iter(options))}=", "svr", summary, **options)
    assert_refused(ValueError, "has been subset", "svr", summary[:50].copy())
    with pytest.raises(ValueError, match="already summarised"):
        cpm.tl.summarize(summary, method="svr", **WHERE)
