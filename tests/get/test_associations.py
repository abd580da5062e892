import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cpm
from tl.planted import fitted_pbmc, planted, smooth_noise


@pytest.fixture
def study():
    """In A the link to y rises along a trajectory with a gap. B is noise, and the cells of C are all alike."""
    rng = np.random.default_rng(0)
    y, positions = rng.normal(size=30), np.tile(np.r_[np.linspace(0, 0.39, 20), np.linspace(0.61, 1, 20)], 3)
    rising = smooth_noise(rng, 40, 30) + np.outer(3 * positions[:40] - 1.5, y)
    values = np.vstack([rising, smooth_noise(rng, 40, 30), np.outer(rng.uniform(1, 2, 40), rng.normal(size=30))])
    adata, bulk = planted(values, positions, np.repeat(list("ABC"), 40), {"y": y})
    adata.obs["position"] = positions
    cpm.tl.associate(adata, bulk, "y")
    return adata, bulk


def test_bins_summarise_their_cells_and_an_empty_one_is_nan(study):
    adata, _ = study
    table = cpm.get.association_bins(adata, "y", "position", group="A", n_bins=5)
    cells = adata.obs.iloc[:40]
    expected = cells.groupby(pd.cut(cells["position"], 5), observed=False)["cpm_y_r"].agg(["mean", "std", "count"])
    np.testing.assert_allclose(table[["r", "sd", "n_cells"]], expected, atol=1e-5)
    assert table.iloc[2].drop("n_cells").isna().all()
    assert table["upper"].iloc[0] < 0 < table["lower"].iloc[-1]
    assert (table["fdr"].iloc[[0, -1]] < 0.01).all()


def test_the_bootstrap_of_a_bin_agrees_with_scipy(study):
    adata, bulk = study
    table = cpm.get.association_bins(adata, group="B", n_bins=1, n_bootstraps=4000)
    values, y = adata.obsm["cpm"].to_numpy()[40:80], bulk["y"].to_numpy()
    oracle = stats.bootstrap(
        (np.arange(30),),
        lambda i: np.corrcoef(y[i], values[:, i])[0, 1:].mean(),
        n_resamples=1000,
        method="basic",
        random_state=np.random.default_rng(0),
    )
    assert table["bootstrap_sd"].item() == pytest.approx(oracle.standard_error, rel=0.12)


def test_a_bin_of_one_cell_has_that_cell_s_p_value(study):
    adata, bulk = study
    cpm.tl.associate(adata, bulk, "y", n_permutations=1000)
    table = cpm.get.association_bins(adata[40:80], group="B", n_bins=40, spacing="count")
    np.testing.assert_allclose(table["pval"], adata.obs["cpm_y_pval"].iloc[40:80])
    assert table["sd"].isna().all()


def test_the_trend_is_the_regression_of_r_on_position(study):
    adata, _ = study
    table = cpm.get.association_trend(adata)
    for name in "AB":
        cells = adata.obs[adata.obs["type"] == name]
        line = stats.linregress(cells["position"], cells["cpm_y_r"])
        assert table.loc[name, ["slope", "trend_r"]].tolist() == pytest.approx([line.slope, line.rvalue], abs=1e-5)
    assert table.loc["A", "fdr"] < 0.01
    assert table.loc["B", "pval"] > 0.05
    assert table.loc["C"].drop("n_cells").isna().all()


def test_a_trajectory_without_spread_has_no_trend(study):
    adata, _ = study
    adata.obs["flat"] = 0.1
    assert cpm.get.association_trend(adata, along="flat")[["slope", "pval"]].isna().all(axis=None)


def test_totals_of_any_groups(study):
    adata, bulk = study
    adata.obs["late"] = (adata.obs["position"] > 0.5) & (adata.obs["type"] == "A")
    for groupby in (None, "late"):
        totals = adata.obsm["cpm"].groupby(adata.obs[groupby or "type"]).sum()
        table = cpm.get.association_totals(adata, groupby=groupby)
        np.testing.assert_allclose(table["r"], totals.corrwith(bulk["y"], axis=1), atol=1e-5)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_the_total_of_all_cells_is_constant_and_so_nan(relative, method):
    adata, bulk = fitted_pbmc(relative=relative)
    adata.obs["all"] = "cells"
    cpm.tl.associate(adata, bulk, "severity", method=method)
    assert cpm.get.association_totals(adata, groupby="all").isna().all(axis=None)
    assert cpm.tl.associate_table(cpm.get.fractions(adata, groupby="all"), bulk, "severity").isna().all(axis=None)


def test_studies_are_found_by_phenotype_or_name(study):
    adata, bulk = study
    cpm.tl.associate(adata, bulk, "y", samples=bulk.index[:12], key_added="early")
    assert [cpm.get.association_totals(adata, name).attrs["n_samples"] for name in ("y", "early")] == [30, 12]
    with pytest.raises(ValueError, match="several associations"):
        cpm.get.association_totals(adata)
    with pytest.raises(KeyError, match="choose from 'cpm_y', 'early'"):
        cpm.get.association_totals(adata, "z")
    with pytest.raises(KeyError, match="'D' is not in"):
        cpm.get.association_bins(adata, "y", group="D")
