"""Linear and logged values, and the sizes of normalised cells."""

import logging

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import cpm
from cpm._inputs import blocks
from data.study import N_GENES, assert_refused, assert_same_map, bulk, cells, fit, normalised

SOME_GENES = np.arange(N_GENES) % 4 > 0


def prepared(sizes="total_counts", total=1e4, base=None, log=True):
    """Run scanpy's usual steps, keeping the sizes in one place."""
    adata = cells()
    if sizes == "counts":
        adata.layers["counts"] = sparse.csr_matrix(adata.X)
    elif sizes:
        adata.obs[sizes] = np.ravel(adata.X.sum(axis=1))
    # For sparse input, scanpy would compile for seconds.
    sc.pp.normalize_total(adata, target_sum=total)
    adata.X = sparse.csr_matrix(adata.X)
    if log:
        sc.pp.log1p(adata, base=base)
    return adata


def changed(adata, convert):
    adata.X = convert(adata.X.astype(np.float64)).astype(np.float32)
    return adata


def inputs(adata):
    return adata.uns["cpm"]["inputs"]


@pytest.mark.parametrize("sizes", ["counts", "total_counts", "n_counts", "nCount_RNA", "sum", "nUMI"])
@pytest.mark.parametrize(("total", "log"), [(None, True), (1e6, False), (1, True)])
def test_sizes_from_each_source(method, sizes, total, log):
    adata = fit(method, prepared(sizes, total, log=log), scale="log1p" if total == 1 else "auto")
    assert_same_map(adata)
    assert repr(sizes) in inputs(adata)["cell_sizes"]


@pytest.mark.parametrize(("base", "name"), [(None, "log1p"), (2, "log2p1"), (10, "log10p1")])
@pytest.mark.parametrize("sizes", ["counts", "total_counts"])
def test_variable_genes_of_logged_cells(method, base, name, sizes):
    adata = prepared(sizes, base=base)
    dense = ad.AnnData(adata.X.toarray(), uns=adata.uns)
    kept = sc.pp.highly_variable_genes(dense, n_top_genes=150, inplace=False)["highly_variable"].to_numpy()
    adata = fit(method, adata[:, kept].copy())
    assert_same_map(adata, fit(method, cells()[:, kept].copy()))
    assert inputs(adata)["scale"] == name


def test_logged_counts(method):
    adata = cells()
    sc.pp.log1p(adata)
    assert_same_map(fit(method, adata))


def test_constant_totals_show_the_log_without_a_note(method):
    adata = prepared()
    del adata.uns["log1p"]
    assert_same_map(fit(method, adata))


def test_an_uncertain_scale_is_asked_for(method):
    adata = prepared()[:, SOME_GENES].copy()
    del adata.uns["log1p"]
    assert_refused(ValueError, "not certain. Set scale.*look like 'log1p'", method, adata)
    assert_same_map(fit(method, adata, scale="log1p"), fit(method, cells()[:, SOME_GENES].copy()))


@pytest.mark.filterwarnings("ignore:.*densif")
@pytest.mark.parametrize("sizes", ["counts", "total_counts"])
def test_raw_with_more_genes_than_scaled_x(method, sizes):
    adata = prepared(sizes)
    adata.raw = adata
    # Dropping one type's markers makes the remaining counts a poor measure of size.
    adata = adata[:, np.sort(np.argsort(cells().X[40:80].sum(axis=0))[:180])].copy()
    sc.pp.scale(adata)
    assert_refused(ValueError, "negative values.*use_raw=True", method, adata)
    assert_same_map(fit(method, adata, use_raw=True))


def test_the_advice_for_scanpys_pbmc_works(method):
    adata = sc.datasets.pbmc68k_reduced()
    counts = np.rint(np.expm1(adata.raw.X.toarray()) * adata.obs["n_counts"].to_numpy()[:, None] / 1e4)
    samples = ad.AnnData(np.random.default_rng(0).integers(0, 3, (3, 700)) @ counts, var=adata.raw.var)
    where = {"use_rep": "umap", "groupby": "bulk_labels"}
    with pytest.raises(ValueError, match=r"negative values.*use_raw=True \(adata.raw\) with scale='log1p'"):
        fit(method, adata, samples, **where)
    fit(method, adata, samples, use_raw=True, scale="log1p", **where)
    exact = ad.AnnData(counts, adata.obs, adata.raw.var, obsm={"X_umap": adata.obsm["X_umap"]})
    expected = fit(method, exact, samples, **where).obsm["cpm"]
    assert adata.obsm["cpm"].corrwith(expected).min() > 0.95


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("genes", [slice(None), SOME_GENES])
def test_lost_sizes_are_reported(log, genes, caplog):
    with caplog.at_level(logging.WARNING, "cpm"):
        adata = fit("density", prepared(None, log=log)[:, genes].copy())
    assert "shares of RNA" in caplog.text
    assert inputs(adata)["cell_sizes"] == "assumed equal"


def test_measured_sizes_replace_lost_ones():
    adata = fit("density", prepared(None), cell_sizes={"B": 1, "Mono": 3, "T": 1.5})
    np.testing.assert_allclose(cpm.get.fractions(adata), cpm.get.fractions(fit("density")), atol=0.02)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("genes", [slice(None), SOME_GENES])
def test_totals_computed_after_normalising_are_not_sizes(log, genes):
    adata = prepared("n_counts", log=log)
    adata.obs["total_counts"] = np.ravel(adata.X.sum(axis=1))
    assert_same_map(fit("density", adata[:, genes].copy()), fit("density", cells()[:, genes].copy()))


@pytest.mark.parametrize("genes", [slice(None), SOME_GENES])
def test_counts_in_raw_give_the_sizes(method, genes):
    adata = prepared(None)
    adata.raw = cells()
    adata = fit(method, adata[:, genes].copy())
    assert_same_map(adata, fit(method, cells()[:, genes].copy()))
    assert inputs(adata)["cell_sizes"] == "raw.X"


def test_counts_in_x_give_the_sizes_of_a_layer_and_of_raw(method):
    adata = cells()
    adata.layers["logcounts"] = np.log2(1 + normalised(adata.X, 500))
    adata.raw = prepared(None)
    assert_same_map(fit(method, adata, layer="logcounts"))
    assert_same_map(fit(method, adata, use_raw=True))


def test_scrans_size_factors_are_undone(method):
    adata = cells()
    adata.obs["sizeFactor"] = adata.X.mean(axis=1) * np.repeat([0.5, 1, 2], 40)
    adata.X = np.log2(1 + adata.X / adata.obs[["sizeFactor"]].to_numpy(np.float32))
    assert_same_map(fit(method, adata, scale="log2p1"))


def test_a_column_called_sum_must_follow_the_counts():
    adata = prepared(None)
    adata.obs["sum"] = np.random.default_rng(0).integers(2000, 9000, 120)
    assert inputs(fit("density", adata))["cell_sizes"] == "assumed equal"


@pytest.mark.parametrize("has_own_total", [False, True])
@pytest.mark.parametrize("where", ["X", "logged", "layer"])
def test_counts_corrected_to_one_depth_are_not_sizes(where, has_own_total):
    adata = cells()
    adata.obs["nCount_RNA"] = adata.X.sum(axis=1)
    assert inputs(fit("density", adata))["cell_sizes"] == "row totals"
    adata.X = np.rint(normalised(adata.X, 6000))
    if has_own_total:
        adata.obs["nCount_SCT"] = adata.X.sum(axis=1)
    if where == "layer":
        adata.layers["counts"], adata.X = adata.X, normalised(adata.X)
    if where == "logged":
        sc.pp.log1p(adata)
    np.testing.assert_allclose(cpm.get.fractions(fit("density", adata)), cpm.get.fractions(fit("density")), atol=0.01)
    assert inputs(adata)["cell_sizes"] == "obs['nCount_RNA']"


@pytest.mark.parametrize(("convert", "declared"), [(np.array, "auto"), (np.array, "linear"), (np.log1p, "log1p")])
def test_small_negative_values_of_a_bulk_are_clipped(method, convert, declared, caplog):
    zeroed = bulk()
    zeroed.X[1:, :4] = 0
    corrected = changed(zeroed.copy(), convert)
    corrected.X[1:, :4] = -0.7
    adata = fit(method, samples=corrected, bulk_scale=declared)
    assert_same_map(adata, fit(method, samples=zeroed))
    assert (inputs(adata)["n_clipped"], corrected.X.min()) == (20, np.float32(-0.7))
    assert "Clipped 20 negative values" in caplog.text


@pytest.mark.parametrize("declared", ["auto", "linear", "log2"])
def test_a_centred_bulk_is_refused_with_its_cause(declared):
    centred = changed(bulk(), lambda counts: counts - counts.mean(axis=0))
    assert_refused(ValueError, "before centring", "density", samples=centred, bulk_scale=declared)


def test_partial_counts_are_not_sizes():
    adata = prepared()
    adata.layers["unspliced_counts"] = cells().X * (np.arange(N_GENES) < 30)
    assert_same_map(fit("density", adata))


def test_genes_that_follow_size_do_not_hide_normalising():
    counts = cells()
    share = normalised(counts.X)
    markers = np.argsort(share[40:80].mean(axis=0) / share.mean(axis=0))[-80:]
    assert_same_map(fit("density", prepared(log=False)[:, markers].copy()), fit("density", counts[:, markers].copy()))


def corrected():
    """Fractional counts, as left by ambient correction."""
    return changed(cells(), lambda counts: counts * np.random.default_rng(0).uniform(0.8, 1, counts.shape))


def test_fractional_counts_keep_their_own_sizes(method):
    adata = corrected()
    adata.obs["total_counts"] = cells().X.sum(axis=1)
    assert_same_map(fit(method, adata, scale="linear"), fit(method, corrected(), scale="linear"))


def test_reads_shared_between_genes_are_still_counts(method):
    def shared():
        halved = (np.arange(120) % 2 == 0)[:, None] & (np.arange(N_GENES) % 3 == 0)
        return changed(cells(), lambda counts: np.where(halved, counts / 2, counts))

    adata = shared()
    adata.obs["total_counts"] = adata.X.sum(axis=1)
    assert_same_map(fit(method, adata, scale="linear"), fit(method, shared(), scale="linear"))
    assert inputs(adata)["cell_sizes"] == "row totals"


def test_broken_sizes_are_refused(method):
    adata = prepared()
    adata.obs.loc["c5", "total_counts"] = np.nan
    assert_refused(ValueError, "total_counts.*missing", method, adata)
    adata = cells(100)
    adata.layers["counts"] = adata.X.copy()
    adata.layers["counts"][299, 0] = np.nan
    assert_refused(ValueError, "counts layer.*'c299'", method, changed(adata, normalised))


@pytest.mark.parametrize("make", [cells, corrected])
def test_a_note_about_x_is_not_applied_to_a_layer(method, make):
    adata = changed(make(), lambda counts: normalised(counts, 200))
    adata.layers["normalised"] = adata.X.copy()
    sc.pp.log1p(adata)
    adata = adata[:, SOME_GENES].copy()
    assert adata.layers["normalised"].max() < 50
    assert_refused(ValueError, "Set scale", method, adata, layer="normalised")


def test_a_note_that_outlived_the_log(method):
    adata = prepared(total=200)[:, SOME_GENES].copy()
    adata.X = adata.X.expm1()
    assert_refused(ValueError, "Set scale.*look like 'linear'", method, adata)
    adata = prepared("counts")
    adata.X = adata.layers["counts"]
    assert_same_map(fit(method, adata))


def test_cells_logged_twice(method):
    adata = prepared()
    adata.X = adata.X.log1p()
    assert_refused(ValueError, "logged twice", method, adata)


@pytest.mark.parametrize(
    ("make", "scale"),
    [
        (cells, "log1p"),
        (prepared, "linear"),
        (prepared, "log2p1"),
        (lambda: prepared()[:, SOME_GENES].copy(), "linear"),
    ],
)
def test_a_contradicted_scale(method, make, scale):
    assert_refused(ValueError, "look.? like", method, make(), scale=scale)


STAGES = {
    "counts": lambda counts: np.minimum(counts, 40),
    "normalised": normalised,
    "logged": lambda counts: np.log1p(normalised(counts)),
    "logged millions": lambda counts: np.log1p(normalised(counts, 1e6)),
}


def two_batches(first, second):
    """The second starts beyond the rows that are looked at first."""
    adata = cells(120)
    adata.obs["total_counts"] = adata.X.sum(axis=1)
    adata.X = np.vstack([STAGES[first](adata.X[:300]), STAGES[second](adata.X[300:])])
    return adata


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("counts", "logged"),
        ("counts", "normalised"),
        ("logged", "counts"),
        ("logged", "normalised"),
        ("normalised", "logged"),
    ],
)
@pytest.mark.parametrize("block_values", [2**22, 12_000])
def test_batches_on_different_scales(method, first, second, block_values, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", block_values)
    assert_refused(ValueError, "cells 'c3.*processed differently", method, two_batches(first, second))


def test_counts_among_normalised_cells_with_fewer_genes(method):
    adata = two_batches("normalised", "counts")[:, SOME_GENES].copy()
    assert_refused(ValueError, "counts among normalised", method, adata)


def test_batches_normalised_to_different_totals(method):
    assert_same_map(fit(method, two_batches("logged", "logged millions")), fit(method, cells(120)))


@pytest.mark.parametrize(
    ("convert", "declared", "read_as"),
    [
        (lambda counts: normalised(counts, 1e6), "auto", "linear"),
        (lambda counts: normalised(counts, 100), "auto", "linear"),
        (lambda counts: normalised(counts, 1), "auto", "linear"),
        (lambda counts: np.log1p(normalised(counts, 1e6)), "auto", "log1p"),
        (lambda counts: np.log2(1 + normalised(counts, 1e6)), "auto", "log2p1"),
        (np.log1p, "log1p", "log1p"),
        (lambda counts: np.log2(counts + 1), "log2p1", "log2p1"),
        (lambda counts: np.log2(counts + 0.001), "log2p0.001", "log2p0.001"),
        (np.log2, "log2", "log2"),
    ],
)
def test_bulk_scales(method, convert, declared, read_as):
    adata = fit(method, samples=changed(bulk(), convert), bulk_scale=declared)
    assert_same_map(adata)
    assert inputs(adata)["bulk_scale"] == read_as


def test_bulk_logged_by_scanpy(method):
    samples = bulk()
    sc.pp.log1p(samples, base=10)
    assert_same_map(fit(method, samples=samples))


def test_ratios_give_the_scores_of_controls():
    logs = np.log2(normalised(bulk().X, 1e6) + 1)
    ratios = changed(bulk(), lambda _: logs - logs[:2].mean(axis=0))
    scores = fit("svr", samples=ratios, bulk_scale="log2ratio").obsm["cpm"]
    assert scores.corrwith(fit("svr", control=["s0", "s1"]).obsm["cpm"]).min() > 0.99
    assert fit("density", samples=ratios, bulk_scale="log2ratio").uns["cpm"]["unit"] == "log2 fold change"
    assert_refused(ValueError, "bulk_scale", "svr", samples=ratios)


@pytest.mark.parametrize(
    ("convert", "declared"),
    [
        (np.log2, "auto"),
        (np.log2, "linear"),
        (np.log2, "log2ratio"),
        (lambda counts: counts, "log2p1"),
        (lambda counts: counts, "log10"),
        (lambda counts: np.log2(counts / 1000), "log2p1"),
        (lambda counts: normalised(np.log2(counts), 2000), "auto"),
        (lambda counts: np.log1p(np.log2(counts)), "log1p"),
        (lambda counts: np.vstack([counts[:5], np.log2(counts[5:])]), "auto"),
    ],
)
def test_bulk_scales_are_never_guessed(method, convert, declared):
    assert_refused(ValueError, "bulk_scale", method, samples=changed(bulk(), convert), bulk_scale=declared)


@pytest.mark.parametrize("logged_first", [False, True])
def test_a_late_sample_on_another_scale(method, logged_first):
    linear = bulk().to_df().sample(12, replace=True, random_state=0).reset_index(drop=True) / 700
    linear.iloc[:, 0] = 900
    odd = (linear.index == 11) != logged_first
    linear[odd] = np.log2(linear[odd] + 1)
    assert_refused(
        ValueError, "'11'.*bulk_scale", method, samples=linear, bulk_scale="log2p1" if logged_first else "auto"
    )


def test_a_row_of_totals_does_not_make_logs_linear(method):
    logs = np.log2(bulk().to_df())
    assert_refused(ValueError, "look logged", method, samples=logs.assign(total=logs.sum(axis=1)))
