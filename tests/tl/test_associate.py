import tracemalloc
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cpm
from cpm._inputs.phenotype import read_study
from tl.planted import fitted_pbmc, planted, smooth_noise

COLUMNS = ["cpm_y_r", "cpm_y_pval", "cpm_y_fdr"]


@pytest.fixture
def study():
    """The phenotype y raises the last fifth of the cells."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=40)
    values = smooth_noise(rng, 100, 40) + np.outer(np.arange(100) >= 80, 2 * y)
    return planted(values, annotations={"y": y, "age": rng.normal(size=40) + y, "site": list("abcd") * 10})


@pytest.fixture(scope="module", params=["density", "svr"])
def influenza(request, shared):
    adata, bulk = (ad.read_h5ad(shared / "data" / "influenza" / f"{name}.h5ad") for name in ("reference", "bulk"))
    cpm.tl.deconvolve(
        adata, bulk, use_rep="activation", groupby="cell_type", method=request.param, control={"treatment": "pbs"}
    )
    return adata, bulk


@pytest.mark.parametrize("cell_type", ["MPS", "T cells", "MatrixFib"])
def test_the_link_to_weight_loss_rises_along_activation(influenza, cell_type):
    adata = cpm.tl.associate(*influenza, "weight_loss", samples={"treatment": "flu"}, copy=True)
    if adata.uns["cpm"]["method"] == "density" and cell_type == "T cells":
        # They are 4% of the cells, and share the programme with every other type.
        assert cpm.get.resolution(adata)["flat"][cell_type]
        return
    cells = adata.obs[adata.obs["cell_type"] == cell_type]
    assert cells["activation"].corr(cells["cpm_weight_loss_r"]) > 0.4


@pytest.mark.parametrize("covariates", [None, ["treatment", "weight_loss"]])
def test_noise_on_a_fitted_map_is_significant_one_time_in_twenty(influenza, covariates):
    adata, bulk = influenza
    values = cpm.get.abundance(adata).iloc[::7]
    study = read_study(values.columns, bulk.obs.assign(noise=np.arange(bulk.n_obs)), "noise", covariates=covariates)
    # What `tl.associate` does, without reading and writing the AnnData 2,000 times.
    rows = study.design().standardize(values.to_numpy()[:, study.samples])
    rng, significant, any_discovery = np.random.default_rng(0), [], []
    for seed in range(2000):
        study.values[:, 0] = rng.normal(size=bulk.n_obs)
        test = replace(study, seed=seed, n_permutations=119).test(replace(study).design())
        tally = test.tally(*rows)
        significant.append(tally.pval < 0.05)
        any_discovery.append((tally.pooled_fdr(test.pooled_null(rows[0], rng)) < 0.05).any())
    assert 0.03 < np.mean(significant) < 0.07
    assert np.mean(any_discovery) < 0.06


def test_a_planted_association_is_found_in_its_region(study):
    adata, bulk = study
    cpm.tl.associate(adata, bulk, "y")
    found = adata.obs["cpm_y_fdr"].to_numpy() < 0.05
    assert found[80:].all()
    assert not found[:80].any()


@pytest.mark.parametrize(("method", "relative"), [("density", False), ("density", True), ("svr", True)])
def test_a_fitted_map_finds_the_simulated_gradient(method, relative):
    adata, bulk = fitted_pbmc(method, relative=relative)
    cpm.tl.associate(adata, bulk, "severity")
    expected = cpm.get.abundance(adata).astype(float).corrwith(bulk.obs["severity"], axis=1)
    np.testing.assert_allclose(adata.obs["cpm_severity_r"], expected, atol=1e-5)
    trend = cpm.get.association_trend(adata, along="trajectory").loc["Monocytes"]
    assert trend["slope"] > 0
    assert trend["fdr"] < 0.05


@pytest.mark.parametrize(("method", "oracle"), [("pearson", stats.pearsonr), ("spearman", stats.spearmanr)])
def test_agrees_with_scipy(study, method, oracle):
    adata, bulk = study
    cpm.tl.associate(adata, bulk, "y", method=method, n_permutations=5000, samples={"site": ["a", "b", "c"]})
    kept = bulk["site"] != "d"
    values, y = adata.obsm["cpm"].loc[:, kept].to_numpy(float), bulk["y"][kept].to_numpy()
    np.testing.assert_allclose(adata.obs["cpm_y_r"], [oracle(row, y).statistic for row in values], atol=1e-5)

    # With groups of one size, every permutation test of two groups is that of the gap between their means.
    bulk["ill"] = bulk["y"].rank(method="first") > 20
    cpm.tl.associate(adata, bulk, "ill", method=method, n_permutations=5000)
    values = adata.obsm["cpm"].to_numpy(float)[::10]
    values = stats.rankdata(values, axis=1) if method == "spearman" else values
    groups, gap = (values[:, bulk["ill"]], values[:, ~bulk["ill"]]), lambda a, b, axis: abs(a.mean(axis) - b.mean(axis))
    expected = stats.permutation_test(groups, gap, alternative="greater", n_resamples=5000, axis=1, random_state=0)
    np.testing.assert_allclose(adata.obs["cpm_ill_pval"].iloc[::10], expected.pvalue, atol=0.03)


def test_covariates_agree_with_regression_residuals(study):
    adata, bulk = study
    cpm.tl.associate(adata, bulk, "y", covariates=["age", "site"])
    predictors = pd.get_dummies(bulk[["age", "site"]]).to_numpy(float)
    columns = np.column_stack([bulk["y"], adata.obsm["cpm"].T])
    residuals = columns - predictors @ np.linalg.lstsq(predictors, columns)[0]
    np.testing.assert_allclose(adata.obs["cpm_y_r"], np.corrcoef(residuals.T)[0, 1:], atol=1e-5)


def test_two_groups_follow_the_order_of_their_categories(study):
    adata, bulk = study
    bulk["ill"] = bulk["y"] > 0
    bulk["state"] = pd.Categorical(np.where(bulk["ill"], "ill", "well"), ["unused", "well", "ill"])
    for name in ("ill", "state"):
        cpm.tl.associate(adata, bulk, name)
        assert adata.obs[f"cpm_{name}_r"].iloc[-1] == pytest.approx(adata.obsm["cpm"].iloc[-1].corr(bulk["ill"] * 1.0))
    assert cpm.get.association_totals(adata, "state").attrs["phenotype"] == "state (ill vs well)"


def test_samples_are_aligned_by_name_and_missing_ones_counted(study, caplog):
    adata, bulk = study
    expected = cpm.tl.associate(adata, bulk, "y", samples=bulk.index[3:], copy=True).obs[COLUMNS]
    assert "associations" not in adata.uns["cpm"]
    assert list(adata.obs) == ["type"]
    some = bulk.astype({"y": "Float64"}).iloc[:0:-1].copy()
    some.loc[bulk.index[1:3], "y"] = pd.NA
    some.loc["not in the map"] = some.iloc[0]
    cpm.tl.associate(adata, some, "y")
    pd.testing.assert_frame_equal(adata.obs[COLUMNS], expected)
    assert "Left out 3 samples" in caplog.text


def test_cells_that_are_left_out_or_constant_hold_nan():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 10))
    values[4] = 0.1
    adata, bulk = planted(values, [0, np.nan, 2, 3, 4, 5], list("BABABA"), {"y": values[2]})
    cpm.tl.associate(adata, bulk, "y")
    assert adata.obs[COLUMNS].isna().sum(axis=1).tolist() == [0, 3, 0, 0, 3, 0]
    assert adata.obs["cpm_y_r"].iloc[2] == pytest.approx(1)


def test_a_compact_map_is_read_in_blocks_with_the_same_result_for_any_n_jobs():
    rng = np.random.default_rng(0)
    values, y = rng.normal(size=(20, 2000)), rng.normal(size=2000)
    with pytest.warns(UserWarning, match="not written"):
        few, bulk = planted(values, types=list("AB") * 10, annotations={"y": y}, max_map_bytes=0)
    origin = rng.integers(20, size=20_000)
    adata = ad.AnnData(obsm={"cpm_position": few.obsm["cpm_position"][origin]}, uns=few.uns)
    tracemalloc.start()
    cpm.tl.associate(adata, bulk, "y", n_permutations=20, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 20_000 * 2000 / 3
    np.testing.assert_allclose(adata.obs["cpm_y_r"], np.corrcoef(y, values)[0, 1:][origin], atol=1e-6)
    threaded = cpm.tl.associate(adata, bulk, "y", n_permutations=20, n_jobs=3, copy=True)
    pd.testing.assert_frame_equal(threaded.obs, adata.obs, check_exact=True)


@pytest.mark.parametrize(("write", "read"), [("write_h5ad", ad.read_h5ad), ("write_zarr", ad.read_zarr)])
def test_a_study_survives_saving_and_subsetting(study, tmp_path, write, read):
    adata, bulk = study
    cpm.tl.associate(adata, bulk, "y", covariates="site", method="spearman", rng=np.random.default_rng(3))
    cpm.tl.associate(adata, bulk, "age")
    getattr(adata, write)(tmp_path / "saved")
    subset = read(tmp_path / "saved")[50:]
    bins = cpm.get.association_bins(subset, "y", n_bins=1)
    pd.testing.assert_frame_equal(bins, cpm.get.association_bins(adata[50:], "y", n_bins=1))
    assert bins["r"].item() == pytest.approx(adata.obs["cpm_y_r"].iloc[50:].mean(), abs=1e-6)


def test_a_study_on_a_view_leaves_the_parent_alone(study):
    adata, bulk = study
    view = adata[:50]
    with pytest.warns(ad.ImplicitModificationWarning):
        cpm.tl.associate(view, bulk, "y")
    assert "associations" in view.uns["cpm"]
    assert "associations" not in adata.uns["cpm"]


def test_a_new_map_does_not_show_the_old_study():
    adata, bulk = fitted_pbmc("svr", relative=True)
    cpm.tl.associate(adata, bulk, "severity")
    cpm.tl.deconvolve(adata, bulk, use_rep="trajectory", groupby="cell_type")
    for reader in (cpm.get.association_totals, cpm.pl.association):
        with pytest.raises(KeyError, match=r"no association with 'severity'\. Run cpm\.tl\.associate"):
            reader(adata, "severity")


@pytest.mark.parametrize(
    ("change", "arguments", "error", "message"),
    [
        ({"y": 1.5}, {}, ValueError, "constant"),
        ({"y": np.nan}, {}, ValueError, "Only 0 of the selected samples"),
        ({"y": [np.inf, *range(39)]}, {}, ValueError, "infinite in samples 's0000'"),
        ({}, {"samples": ["s0000", "s0001", "s0002", "s0002"]}, ValueError, "Only 3 .* at least 4"),
        ({}, {"samples": {"site": "z"}}, KeyError, "'z' is not in"),
        ({}, {"phenotype": "agee"}, KeyError, "Choose from: 'age'"),
        ({"y": np.arange(40).astype(str)}, {}, ValueError, "have one sample each. Convert it to numbers"),
        ({}, {"phenotype": np.arange(40)}, TypeError, "name of a column"),
        ({"a/b": np.arange(40)}, {"phenotype": "a/b"}, ValueError, "Set key_added"),
        ({}, {"covariates": "y"}, ValueError, "explained entirely by y"),
        ({"id": np.arange(40).astype(str)}, {"covariates": "id"}, ValueError, "too few for the covariates"),
        ({}, {"method": "kendall"}, ValueError, "'pearson' or 'spearman'"),
        ({}, {"n_permutations": 0}, ValueError, "n_permutations must be"),
        ({}, {"key": "other"}, KeyError, "Set key to one of 'cpm'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(study, change, arguments, error, message):
    adata, bulk = study
    with pytest.raises(error, match=message):
        cpm.tl.associate(adata, bulk.assign(**change), **{"phenotype": "y", **arguments})
    assert list(adata.obs) == ["type"]
    assert "associations" not in adata.uns["cpm"]


def test_annotations_without_the_samples_names_are_refused(study):
    adata, bulk = study
    with pytest.raises(ValueError, match="none match"):
        cpm.tl.associate(adata, bulk.reset_index(), "y")
    with pytest.raises(ValueError, match="'s0000' repeat"):
        cpm.tl.associate(adata, bulk.iloc[[0, *range(40)]], "y")
