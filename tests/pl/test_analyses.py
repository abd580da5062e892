import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import cpm
from tl.planted import planted


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    y = rng.normal(size=25)
    values = rng.normal(size=(60, 25)) + np.outer(np.linspace(-1, 2, 60), y)
    adata, bulk = planted(values, types=list("AB") * 30, annotations={"y": y})
    adata.obsm["X_umap"] = rng.normal(size=(60, 2))
    cpm.tl.associate(adata, bulk, "y", n_permutations=1000)
    return adata, bulk


def test_bins_show_the_mean_the_interval_the_sd_and_the_trend(study):
    adata, _ = study
    _, ax = cpm.pl.association(adata, "y", n_bins=4)
    table = cpm.get.association_bins(adata, "y", group="B", n_bins=4)
    band, bars = ax.collections
    np.testing.assert_allclose(ax.lines[0].get_xydata(), table["r"].reset_index())
    assert set(band.get_paths()[0].vertices[:, 1]) == {*table["lower"], *table["upper"]}
    np.testing.assert_allclose(np.ptp(bars.get_segments(), axis=1)[:, 1], 2 * table["sd"])
    assert (ax.get_title(), ax.texts[0].get_text()) == ("B", "trend p = 0.001")


def test_an_embedding_greys_cells_that_are_no_discovery(study):
    adata, _ = study
    coloured, grey = cpm.pl.association(adata, basis="umap", max_fdr=0.05).collections
    found = adata.obs["cpm_y_fdr"] <= 0.05
    np.testing.assert_allclose(coloured.get_array(), adata.obs["cpm_y_r"][found])
    np.testing.assert_allclose(grey.get_offsets(), adata.obsm["X_umap"][~found])


def test_a_grid_has_its_cross_sections(study):
    adata, bulk = study
    bins = pd.MultiIndex.from_product([np.arange(10.0), np.arange(6.0)], names=["CD64", "Ly6C"])
    table = cpm.tl.associate_table(adata.obsm["cpm"].T.set_axis(bins, axis=1), bulk, "y")
    grid, along_x, along_y = cpm.pl.association(table, sections=(7.2, 1.9))
    r = table["r"].to_numpy().reshape(10, 6)
    np.testing.assert_allclose(grid.collections[0].get_array(), r.T)
    np.testing.assert_allclose(along_x.lines[0].get_ydata(), r[:, 2])
    np.testing.assert_allclose(along_y.lines[0].get_ydata(), r[7])
    assert (grid.get_xlabel(), along_x.get_xlabel(), along_x.get_title()) == ("CD64", "CD64", "Ly6C = 2")


def test_groups_get_a_row_each(study):
    table = cpm.get.association_totals(study[0])
    ax = cpm.pl.association(table)
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], table["r"])
    np.testing.assert_allclose(np.array(ax.collections[1].get_segments())[..., 0], table[["lower", "upper"]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["A", "B"]
    with pytest.raises(ValueError, match="not a table of correlations"):
        cpm.pl.association(study[1])


def test_rates_are_coloured_by_their_own_sample_s_phenotype(study):
    _, bulk = study
    rates = pd.DataFrame(np.random.default_rng(0).random((25, 2)), bulk.index, ["1 → 2", "2 → 3"])
    medians = cpm.pl.transition_rates(rates).collections[1].get_segments()
    np.testing.assert_allclose(np.array(medians)[:, 0, 0], rates.median())
    left, right = cpm.pl.transition_rates(rates[::-1], bulk, "y", samples=bulk.index[:20])
    np.testing.assert_allclose(left.collections[0].get_offsets()[:, 0], rates[:20].to_numpy().ravel())
    np.testing.assert_allclose(left.collections[0].get_array(), bulk["y"][:20].repeat(2))
    np.testing.assert_allclose(right.collections[0].get_offsets()[:, 0], rates[:20].corrwith(bulk["y"]))
