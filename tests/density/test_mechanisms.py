"""Each part of the model, in the situation that it is there for. Every test shows the fault without the part, too."""

import numpy as np
import pandas as pd
import pytest
from anndata import concat
from scipy import sparse

import cpm
from cpm._density import constants, genes, observations, space
from cpm._density.observations import Observations
from tissue import Tissue, fitted, upper_half

pytestmark = pytest.mark.filterwarnings("ignore:Poor fit")
TISSUE = Tissue()
CELLS = TISSUE.reference()
EVEN = np.full((12, 3), 1 / 3)


@pytest.fixture
def without(monkeypatch):
    """Return a measure's value as it is, and with some names of a module replaced."""

    def both(measure, module=constants, **changes):
        value = measure()
        with monkeypatch.context() as patch:
            for name, change in changes.items():
                patch.setattr(module, name, change)
            return value, measure()

    return both


def late_share(adata):
    return upper_half(adata) / cpm.get.fractions(adata).to_numpy()


def state_error(cells, bulk, **options):
    return np.abs(late_share(fitted(cells, bulk, **options)) - bulk.obsm["upper_half"] / bulk.obsm["fractions"]).mean()


def type_error(cells, bulk, **options):
    return np.abs(cpm.get.fractions(fitted(cells, bulk, **options)).to_numpy() - bulk.obsm["fractions"]).mean()


def scaled(cells, factors):
    changed = cells.copy()
    changed.X = sparse.csr_matrix(np.random.default_rng(0).poisson(cells.X.toarray() * factors), dtype=np.float32)
    return changed


def test_markers_outvote_weak_gradients_that_only_the_reference_has(without):
    tissue, biased, rng = Tissue(1, 1500), Tissue(1, 1500), np.random.default_rng(0)
    tissue.log_means[:] = biased.log_means[:] = rng.normal(2, 1, 1500)
    tissue.slopes[:] = np.where(np.arange(1500) < 12, rng.choice([-3, 3], 1500), 0)
    biased.slopes[:] = tissue.slopes + rng.normal(0, 0.8, 1500)
    cells, bulk = biased.reference(), tissue.bulk(np.ones((6, 1)), [[-12], [12]] * 3)
    ours, naive = without(lambda: state_error(cells, bulk), WEAK_CONTRAST=1e-3)
    assert ours < 0.1 < 0.25 < naive


def test_sorted_stages_are_mapped_to_their_own_cells(without, monkeypatch):
    monkeypatch.setattr(constants, "SHARPENING", 0)  # which would make up for the prior
    tissue, rng = Tissue(1), np.random.default_rng(0)
    tilts = np.append(rng.normal(0, 0.2, 14), [-25, 25])[:, None]
    cells, bulk = tissue.reference(), tissue.bulk(np.ones((16, 1)), tilts)

    def in_own_quarter():
        table, state = fitted(cells, bulk).obsm["cpm"], cells.obs["state"]
        return (table["s14"][state < 0.25].sum() + table["s15"][state > 0.75].sum()) / 2

    ours, normal = without(in_own_quarter, PRIOR_FREEDOM=1e4)
    assert 1 - ours < 0.02 < 1 - normal


def test_a_stage_of_another_experiment_is_not_blurred(without):
    rng, cells, stages = np.random.default_rng(0), Tissue(1).reference(600), np.linspace(0.2, 0.8, 5)
    levels, times = rng.lognormal(0, 1, 600), rng.random(600)

    def counts(states, times, depth):
        return rng.poisson(depth * levels * np.exp(3 * np.exp(-50 * (states[:, None] - times) ** 2))).astype("f4")

    # Each gene peaks a little earlier or later in the bulk's experiment.
    cells.X = sparse.csr_matrix(counts(cells.obs["state"].to_numpy(), times, 1))
    bulk = pd.DataFrame(counts(stages, times + rng.normal(0, 0.1, 600), 1000), list("abcde"), cells.var_names)

    def distance():
        return (fitted(cells, bulk).obsm["cpm"] * np.abs(cells.obs[["state"]].to_numpy() - stages)).sum().mean()

    ours, blurred = without(distance, SHARPENING=0)
    assert ours < 0.8 * blurred


def test_a_cohort_may_be_far_from_the_reference_or_close_to_it(without):
    shifted, same = (TISSUE.bulk(EVEN, np.full((12, 3), tilt), platform=0.6) for tilt in (6.0, 0.0))
    ours, narrow = without(lambda: state_error(CELLS, shifted), COHORT_SHAPE_SDS=(0.15, 0.15))
    assert ours < 0.7 * narrow
    ours, wide = without(lambda: state_error(CELLS, same), COHORT_SHAPE_SDS=(3.0, 3.0))
    assert ours < 0.7 * wide


def test_a_large_cohort_does_not_bend_its_centre_to_suit_its_samples(without):
    cells, bulk = TISSUE.reference(60), TISSUE.cohort(64)

    def unevenness():
        adata = fitted(cells, bulk)
        truth = np.exp(np.linspace(-0.5, 0.5, 5)[:, None] * np.random.default_rng(0).normal(0, 2, 999))
        bins = np.array([cpm.get.bins(adata, group=name, n_bins=5, spacing="count") for name in TISSUE.names])
        return np.abs((bins / bins.sum(axis=2, keepdims=True)).mean(axis=1) - (truth / truth.sum(0)).mean(1)).mean()

    ours, counted = without(unevenness, MAX_VOTES=1e3)
    assert ours < 0.8 * counted


def test_doubled_ribosomal_genes_are_no_change_of_state(without):
    tissue = Tissue()
    tissue.var.index = [f"RPL{number}" if number < 80 else f"g{number}" for number in range(600)]
    tissue.log_means[:, :80], tissue.slopes[:, :80] = 2, [[1.5], [0], [0]]
    cells, bulk = tissue.reference(), tissue.bulk(EVEN, np.zeros((12, 3)))
    doubled = bulk.to_df() * np.where(np.arange(600) < 80, 2, 1)

    def change():
        before, after = (late_share(fitted(cells, samples, independent=True)) for samples in (bulk, doubled))
        return np.abs(after - before).max()

    ours, unnamed = without(change, genes, _CLASSES=())
    assert ours < 0.03 < unnamed


def test_slight_contrasts_that_err_together_do_not_outweigh_markers(without):
    bulk, types = TISSUE.cohort(platform=0.2), TISSUE.rates(np.arange(3), np.full(3, 0.5))
    lead = np.log(types[0] / types[1:].mean(axis=0))
    bulk.X *= np.exp(0.5 * np.sign(lead) * (np.abs(lead) < 1))
    ours, even = without(lambda: type_error(CELLS, bulk, independent=True), HALF_WEIGHT_RELEVANCE=0.0)
    assert ours < 0.85 * even


def test_a_few_wild_genes_do_not_steer_the_fit(without):
    bulk = TISSUE.cohort(platform=0.1, noise=0.1)
    bulk.X[:, np.argsort(TISSUE.log_means[1] - TISSUE.log_means[0])[:3]] *= 100
    ours, normal = without(lambda: type_error(CELLS, bulk, independent=True), ERROR_FREEDOM=1e4)
    assert ours < 0.7 * normal


def test_copies_of_a_sample_share_one_vote(monkeypatch):
    bulk = TISSUE.cohort(6)
    repeated = concat([bulk[1:], concat([bulk[:1]] * 20, index_unique="-")])

    def change():
        once, often = (fitted(CELLS, samples).obsm["cpm"][bulk.obs_names[1:]] for samples in (bulk, repeated))
        return (often - once).abs().sum().max()

    ours = change()
    monkeypatch.setattr(Observations, "copies", property(lambda self: np.ones(len(self))))
    assert ours < 0.01 < 0.05 < change()


def test_a_sample_from_another_platform_leaves_the_cohort_alone():
    bulk, other = TISSUE.cohort(8), TISSUE.bulk([[0, 0, 1]], np.zeros((1, 3)), seed=9)
    other.obs_names = ["sorted"]
    alone, joined = (cpm.get.fractions(fitted(CELLS, samples)) for samples in (bulk, concat([bulk, other])))
    assert (joined.iloc[:8] - alone).abs().max(axis=None) < 0.015


def test_platforms_in_one_cohort_keep_their_own_bias():
    bulk = concat([TISSUE.cohort(10, seed) for seed in (2, 3)], index_unique="-", label="platform")
    assert state_error(CELLS, bulk, bulk_batch="platform") < 0.75 * state_error(CELLS, bulk)
    assert type_error(CELLS, bulk, bulk_batch="platform") < 0.025


def test_the_background_of_a_microarray_is_removed(without):
    tissue = Tissue()
    tissue.log_means -= 3 * (np.arange(600) % 2)
    cells, bulk = tissue.reference(), tissue.cohort(platform=0.3)
    bulk.X += 0.8 * np.median(bulk.X)
    ours, kept = without(lambda: type_error(cells, bulk), observations, _low_values=lambda bulk: np.zeros((2, 1), "f4"))
    assert ours < 0.8 * kept


def test_one_small_value_and_the_unit_change_nothing():
    bulk = TISSUE.cohort(6).to_df()
    odd = bulk.div(bulk.sum(axis=1), axis=0) * 1e6
    odd.iloc[:, bulk.mean().argmin()] = 1e-6
    pd.testing.assert_frame_equal(*(cpm.get.fractions(fitted(CELLS, table)) for table in (bulk, odd)), atol=0.003)


def test_a_stray_cell_leaves_the_others_alone(without):
    cells, bulk = CELLS.copy(), TISSUE.cohort()
    cells.obsm["X_plane"] = np.column_stack([cells.obs["state"], np.zeros(600)])

    def error(stray):
        cells.obsm["X_plane"][::200, 1] = stray
        adata = cpm.tl.deconvolve(cells, bulk, use_rep="X_plane", groupby="type", copy=True)
        return np.abs(late_share(adata) - bulk.obsm["upper_half"] / bulk.obsm["fractions"]).mean()

    ours, squeezed = without(lambda: error(1e5), space, _FAR=1e9)
    assert ours < error(0) + 0.01 < squeezed


def test_genes_that_vary_between_donors_count_less():
    rng, cells, bulk = np.random.default_rng(0), TISSUE.reference(300), TISSUE.cohort(platform=0.1, noise=0.1)
    fickle = rng.random(600) < 0.4
    cells.obs["donor"] = rng.integers(4, size=900)
    effects = np.exp(rng.normal(0, 1.2, (4, 3, 600)) * fickle)
    cells = scaled(cells, 3 * effects[cells.obs["donor"], cells.obs["type"].cat.codes])
    sizes = dict(zip(TISSUE.names, np.asarray(cells.X.sum(axis=1)).reshape(3, -1).mean(axis=1), strict=True))
    named, unnamed = (type_error(cells, bulk, cell_sizes=sizes, donor=donor) for donor in ("donor", None))
    assert named < 0.8 * unnamed


def test_a_state_that_only_some_donors_have_is_kept():
    cells, bulk = CELLS.copy(), TISSUE.cohort()
    cells.obs["donor"] = (cells.obs["state"] * 6).astype(int)
    assert state_error(cells, bulk, donor="donor") < state_error(cells, bulk) + 0.005


@pytest.mark.parametrize("summarised", [False, True])
def test_a_batch_has_its_own_depth_and_genes(summarised):
    rng, cells, bulk = np.random.default_rng(0), CELLS.copy(), TISSUE.cohort()
    second = rng.random(600) < np.where(cells.obs["type"] == "t0", 0.9, 0.1)
    cells.obs["study"] = second
    cells.X = sparse.csr_matrix(cells.X.multiply(np.where(second[:, None], 3.0 * (rng.random(600) < 0.7), 1)))
    options, wanted = {"use_rep": "state", "groupby": "type", "batch": "study"}, cpm.get.fractions(fitted(CELLS, bulk))
    adata = cpm.tl.summarize(cells, **options) if summarised else cells
    named = cpm.get.fractions(cpm.tl.deconvolve(adata, bulk, copy=True, **options))
    unnamed = cpm.get.fractions(fitted(cells, bulk))
    assert (named - wanted).mean().abs().max() < 0.02 < 0.1 < (unnamed - wanted).mean().abs().max()


def test_how_many_cells_of_a_type_were_captured_hardly_matters():
    bulk, level = TISSUE.cohort(), np.asarray(CELLS.X.mean(axis=0)).ravel()
    bulk.X *= level**-0.3
    cells = TISSUE.reference(600)
    poor, rich = (
        cpm.get.fractions(fitted(cells[rows], bulk)) for rows in (np.r_[:60, 600:1800], np.r_[:660, 1200:1260])
    )
    assert (rich - poor).mean().abs().max() < 0.04


def test_an_unsorted_reference_corrects_cell_sizes_a_little(without):
    bulk, level = TISSUE.bulk(EVEN, np.zeros((12, 3)), platform=0.3), np.asarray(CELLS.X.mean(axis=0)).ravel()
    bulk.X *= level**-0.3
    cells = scaled(CELLS, np.where(CELLS.obs["type"] == "t0", 0.6, 1)[:, None])
    ours, counted = without(lambda: type_error(cells, bulk), CELL_SIZE_SD=0.0)
    assert ours < 0.75 * counted


def test_a_composition_that_the_platform_has_evened_is_corrected(without):
    fractions, types = np.tile([0.75, 0.2, 0.05], (12, 1)), TISSUE.rates(np.arange(3), np.full(3, 0.5))
    bulk = TISSUE.bulk(0.85 * fractions + 0.05, np.zeros((12, 3)), platform=0.3)
    bulk.X, bulk.obsm["fractions"] = bulk.X * types.mean(axis=0) ** -0.3, fractions
    ours, even = without(lambda: type_error(CELLS, bulk), EVENING=0.0)
    assert ours < 0.8 * even


def test_shuffled_states_stay_flat_where_genes_vary_together(without):
    tissue = Tissue(1)
    cells, bulk = tissue.reference(1000), tissue.bulk(np.ones((8, 1)), np.linspace(-8, 8, 8)[:, None], noise=0.05)

    def scatter():
        logs = []
        for seed in range(4):
            cells.obs["state"] = np.random.default_rng(seed).random(1000)
            logs.append(np.log2(fitted(cells, bulk).obsm["cpm"]).std(axis=1).mean())
        return np.mean(logs)

    ours, magnified = without(scatter, SMOOTHNESS_SDS=(-100, -99))
    assert ours < 0.1 < 1 < magnified


def test_many_distinct_clusters_are_not_taken_for_noise():
    rng, cells = np.random.default_rng(0), Tissue(24).reference(40)
    cells.obsm["X_plane"] = 20 * rng.random((24, 2))[cells.obs["type"].cat.codes] + rng.normal(0, 0.1, (960, 2))
    adata = cpm.tl.deconvolve(cells, Tissue(24).cohort(8), use_rep="X_plane", copy=True)
    assert cpm.get.resolution(adata)["resolution"].item() > 0.9
