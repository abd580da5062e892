"""The default estimator against known truth."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cpm
from tissue import Tissue, fitted, upper_half

TISSUE = Tissue()
CELLS = TISSUE.reference()


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_a_cohort_recovers_types_and_states(seed):
    bulk = TISSUE.cohort(seed=seed)
    adata = fitted(CELLS, bulk)
    fractions = cpm.get.fractions(adata).to_numpy()
    assert np.abs(fractions - bulk.obsm["fractions"]).mean() < 0.03
    assert correlation(upper_half(adata) / fractions, bulk.obsm["upper_half"] / bulk.obsm["fractions"]) > 0.9


@pytest.mark.parametrize("n_samples", [1, 2, 3])
def test_few_samples_without_platform_bias_are_close_to_exact(n_samples):
    bulk = TISSUE.cohort(n_samples, platform=0, noise=0.05)
    adata = fitted(CELLS, bulk)
    np.testing.assert_allclose(cpm.get.fractions(adata), bulk.obsm["fractions"], atol=0.02)
    np.testing.assert_allclose(upper_half(adata), bulk.obsm["upper_half"], atol=0.03)


def test_a_shift_that_the_whole_cohort_shares_is_found():
    fractions = np.random.default_rng(0).dirichlet([30, 6, 4], 16)
    bulk = TISSUE.bulk(fractions, np.full((16, 3), 4.0), platform=0.5)
    adata = fitted(CELLS, bulk)
    np.testing.assert_allclose(cpm.get.fractions(adata).mean(), fractions.mean(axis=0), atol=0.04)
    # The reference's own share is 0.5, and the true one 0.88.
    assert (upper_half(adata) / cpm.get.fractions(adata).to_numpy())[:, 0].mean() > 0.8


def test_pure_samples_are_pure():
    bulk = TISSUE.bulk(np.tile(np.eye(3), (2, 1)), np.zeros((6, 3)))
    assert (cpm.get.fractions(fitted(CELLS, bulk)).to_numpy() * bulk.obsm["fractions"]).sum(axis=1).min() > 0.95


def test_equal_shapes_invent_no_gradient():
    bulk = TISSUE.bulk(np.random.default_rng(0).dirichlet([8, 8, 8], 8), np.zeros((8, 3)))
    adata = fitted(CELLS, bulk)
    assert (upper_half(adata) / cpm.get.fractions(adata).to_numpy()).std(axis=0).max() < 0.03


def test_a_technical_shift_in_a_class_of_genes_is_not_a_change_of_state():
    bulk = TISSUE.bulk(np.full((12, 3), 1 / 3), np.zeros((12, 3)))
    level = np.log(np.asarray(CELLS.X.mean(axis=0)).ravel())
    # Each library stretches the range of levels by its own amount, on top of the platform's.
    stretch = np.random.default_rng(0).normal(-0.3, 0.1, (12, 1))
    stretched = bulk.to_df() * np.exp(stretch * (level - level.mean()))
    before, after = (
        upper_half(fit) / cpm.get.fractions(fit) for fit in (fitted(CELLS, bulk), fitted(CELLS, stretched))
    )
    np.testing.assert_allclose(after, before, atol=0.03)
    assert np.abs(after - 0.5).to_numpy().mean() < 0.06


def test_relative_mode_is_the_log2_ratio_to_the_controls_mean():
    bulk = TISSUE.cohort()
    absolute, relative = fitted(CELLS, bulk), fitted(CELLS, bulk, control=["s0", "s1", "s2"])
    table = absolute.obsm["cpm"].to_numpy()
    assert relative.uns["cpm"]["unit"] == "log2 fold change"
    np.testing.assert_allclose(relative.obsm["cpm"], np.log2(table / table[:, :3].mean(1, keepdims=True)), atol=1e-4)
    pd.testing.assert_frame_equal(cpm.get.fractions(relative), cpm.get.fractions(absolute))
    bins = cpm.get.bins(absolute, group="t1", n_bins=4)
    np.testing.assert_allclose(cpm.get.bins(relative, group="t1", n_bins=4), np.log2(bins / bins[:3].mean()), atol=1e-4)


@pytest.mark.parametrize("n_samples", [1, 8])
def test_log2_ratios_give_fold_changes_as_well_as_counts_do(n_samples):
    rng = np.random.default_rng(0)
    fractions = np.vstack([np.full(3, 1 / 3), rng.dirichlet([6, 6, 6], n_samples)])
    tilts = np.vstack([np.zeros(3), rng.normal(0, 2, (n_samples, 3))])
    bulk = TISSUE.bulk(fractions, tilts, noise=0.1)
    ratios = bulk[1:].copy()
    ratios.X = np.log2((bulk.X[1:] + 1) / (bulk.X[0] + 1))
    adata = fitted(CELLS, ratios, bulk_scale="log2ratio")
    types, states = CELLS.obs["type"].cat.codes, CELLS.obs["state"].to_numpy()
    truth = np.log2(
        3 * fractions[1:, types] * np.exp(tilts[1:, types] * states) * (tilts[1:] / np.expm1(tilts[1:]))[:, types]
    )
    assert correlation(adata.obsm["cpm"], truth.T) > 0.9
    from_counts = fitted(CELLS, bulk, control=["s0"]).obsm["cpm"].iloc[:, 1:]
    assert (adata.obsm["cpm"] - truth.T).abs().mean(axis=None) <= (from_counts - truth.T).abs().mean(axis=None)
    with pytest.raises(ValueError, match="log2 ratios"):
        cpm.get.fractions(adata)


def test_independent_fits_do_not_depend_on_the_cohort():
    bulk = TISSUE.cohort(10)
    together, alone = fitted(CELLS, bulk, independent=True), fitted(CELLS, bulk[[4]])
    np.testing.assert_allclose(together.obsm["cpm"]["s4"], alone.obsm["cpm"]["s4"], rtol=1e-4)
    assert np.abs(cpm.get.fractions(together).to_numpy() - bulk.obsm["fractions"]).mean() < 0.06


def test_measured_sizes_correct_a_type_that_is_captured_poorly():
    bulk, thinned = TISSUE.cohort(platform=0.2), CELLS.copy()
    sizes = pd.Series(np.asarray(CELLS.X.sum(axis=1)).ravel()).groupby(CELLS.obs["type"].to_numpy()).mean()
    keep = np.where(CELLS.obs["type"] == "t0", 0.4, 1)[:, None]
    thinned.X = np.random.default_rng(0).binomial(CELLS.X.toarray().astype(int), keep).astype(np.float32)
    plain, corrected = fitted(thinned, bulk), fitted(thinned, bulk, cell_sizes=7 * sizes)
    assert np.abs(cpm.get.fractions(plain).to_numpy() - bulk.obsm["fractions"]).mean() > 0.1
    assert np.abs(cpm.get.fractions(corrected).to_numpy() - bulk.obsm["fractions"]).mean() < 0.02
    np.testing.assert_allclose(corrected.obsm["cpm"].sum(), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"cell_sizes": {"t0": 1, "t1": 2}}, KeyError, "'t2'"),
        ({"cell_sizes": {"t0": 1, "t1": 0, "t2": 1}}, ValueError, "positive"),
        ({"cell_sizes": [1, 2, 3]}, TypeError, "must map"),
        ({"independent": "yes"}, TypeError, "True or False"),
    ],
)
def test_bad_settings_are_refused(settings, error, words):
    with pytest.raises(error, match=words):
        fitted(CELLS, TISSUE.cohort(2), **settings)


def test_a_cohort_larger_than_the_part_that_is_learned_from():
    bulk = TISSUE.cohort(400)
    adata = fitted(CELLS, bulk)
    assert np.abs(cpm.get.fractions(adata).to_numpy() - bulk.obsm["fractions"]).max() < 0.08
    pd.testing.assert_frame_equal(fitted(CELLS, bulk[::-1], n_jobs=2).obsm["cpm"].iloc[:, ::-1], adata.obsm["cpm"])


@pytest.mark.filterwarnings("ignore:Poor fit")
@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    n_types=st.integers(1, 4),
    per_type=st.sampled_from([1, 2, 7, 40]),
    n_samples=st.integers(1, 5),
    platform=st.sampled_from([0, 1, 3]),
)
def test_every_map_is_positive_and_sums_to_one(seed, n_types, per_type, n_samples, platform):
    tissue = Tissue(n_types, 80, seed)
    adata = fitted(tissue.reference(per_type, seed), tissue.cohort(n_samples, seed, platform=platform))
    assert (adata.obsm["cpm"] > 0).all(axis=None)
    np.testing.assert_allclose(adata.obsm["cpm"].sum(), 1, rtol=1e-5)
    lower, upper = cpm.get.interval(adata)
    by_type = adata.obsm["cpm"].groupby(adata.obs["type"], observed=True).sum().T.to_numpy()
    np.testing.assert_allclose(cpm.get.fractions(adata), by_type, rtol=1e-5)
    assert ((lower >= 0) & (lower <= by_type + 1e-6) & (by_type <= upper + 1e-6) & (upper <= 1)).all(axis=None)
