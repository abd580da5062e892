import numpy as np
import pytest
from anndata import concat, read_h5ad

import cpm
from cpm._density import fit
from tissue import Tissue, fitted, upper_half


def test_another_tissue_is_named():
    tissue = Tissue()
    foreign = Tissue(seed=5).cohort(2)
    foreign.obs_names = ["liver 1", "liver 2"]
    with pytest.warns(UserWarning, match="Poor fit in 2 of 10 samples: 'liver 1', 'liver 2'") as caught:
        adata = fitted(tissue.reference(), concat([tissue.cohort(8), foreign]))
    assert caught[0].filename.endswith("tissue.py")
    assert adata.uns["cpm"]["samples"]["poor_fit"].tolist() == [False] * 8 + [True] * 2


def test_much_of_a_missing_type_is_named():
    tissue = Tissue(4, 1500)
    cells = tissue.reference()
    bulk = tissue.bulk([[0.3, 0.3, 0.4, 0]] * 6 + [[0.15, 0.15, 0.1, 0.6]] * 2, np.zeros((8, 4)))
    with pytest.warns(UserWarning, match="2 of 8 samples: 's6', 's7'"):
        adata = fitted(cells[cells.obs["type"] != "t3"], bulk)
    assert adata.uns["cpm"]["samples"]["unexplained"][-2:].min() > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_unknown_content_is_measured_named_and_not_credited_to_known_types(seed):
    tissue, share = Tissue(4, 1500, seed), np.linspace(0, 0.4, 9)
    known = np.random.default_rng(seed).dirichlet([8, 8, 8], 9)
    fractions = np.column_stack([known * (1 - share[:, None]), share])
    cells, rna = tissue.reference(), fractions * tissue.rates(np.arange(4), np.full(4, 0.5)).sum(axis=1)
    adata = fitted(cells[cells.obs["type"] != "t3"], tissue.bulk(fractions, np.zeros((9, 4)), platform=0.5))
    table, truth = adata.uns["cpm"]["samples"], rna[:, 3] / rna.sum(axis=1)
    # The level that a cohort shares is far less certain, and is left to the interval.
    assert np.corrcoef(table["unknown"], truth)[0, 1] > 0.95
    assert ((table["unknown_lower"] <= truth) & (truth <= table["unknown_upper"])).mean() > 0.75
    assert np.abs(cpm.get.fractions(adata) - known).to_numpy().mean() < 0.03
    lead = tissue.log_means[3] - tissue.log_means[:3].max(axis=0)
    assert (lead[tissue.var.index.get_indexer(cpm.get.unknown_genes(adata, n_genes=10).index)] > 1.5).sum() >= 8


@pytest.mark.filterwarnings("error:Poor fit")
@pytest.mark.parametrize("platform", [0, 1.5])
def test_a_platforms_bias_is_neither_a_poor_fit_nor_unknown_content(platform):
    tissue = Tissue(3, 1500)
    assert fitted(tissue.reference(), tissue.cohort(platform=platform)).uns["cpm"]["samples"]["unknown"].median() < 0.1


def test_scrambled_genes_are_a_poor_fit():
    tissue = Tissue()
    bulk = tissue.cohort(6)
    bulk.var_names = np.random.default_rng(0).permutation(bulk.var_names)
    with pytest.warns(UserWarning, match="Poor fit in 6 of 6"):
        fitted(tissue.reference(), bulk)


def test_a_fit_that_does_not_converge_says_so(monkeypatch):
    tissue = Tissue()
    assert fitted(tissue.reference(), tissue.cohort(4)).uns["cpm"]["samples"]["converged"].all()
    monkeypatch.setattr(fit, "MAX_STEPS", 3)
    with pytest.warns(UserWarning, match="did not converge"):
        assert not fitted(tissue.reference(), tissue.cohort(4)).uns["cpm"]["samples"]["converged"].any()


def test_a_type_whose_states_no_gene_follows_is_named_and_twins_are_confused(caplog):
    tissue = Tissue(4)
    tissue.slopes[1] = 0
    tissue.log_means[3] = tissue.log_means[2] + np.random.default_rng(0).normal(0, 0.5, tissue.n_genes)
    table = cpm.get.resolution(fitted(tissue.reference(), tissue.cohort()))
    assert table["flat"].tolist() == [False, True, False, False]
    assert table["confused_with"].tolist() == ["", "", "t3", "t2"]
    assert "little about the states of 't1'," in caplog.text


def test_resolution_ranks_the_real_error():
    tissue = Tissue(6, 900)
    tissue.slopes *= np.geomspace(0.08, 1.3, 6)[:, None]
    bulk = tissue.cohort(40)
    adata = fitted(tissue.reference(), bulk)
    errors = upper_half(adata) / cpm.get.fractions(adata) - bulk.obsm["upper_half"] / bulk.obsm["fractions"]
    assert cpm.get.resolution(adata)["resolution"].corr(errors.std()) < -0.85


def real(shared, reference, bulk, without=()):
    adata, samples = (read_h5ad(shared / "data" / f"{name}.h5ad") for name in (reference, bulk))
    adata = adata[~adata.obs["cell_type"].isin(without)].copy()
    cpm.tl.deconvolve(adata, samples, use_rep="X_state" if "X_state" in adata.obsm else "X_umap", groupby="cell_type")
    return adata.uns["cpm"]["samples"]


@pytest.mark.filterwarnings("error:Poor fit")
@pytest.mark.parametrize(
    ("reference", "bulk"),
    [
        ("measured/blood_reference", "measured/hoek"),
        ("measured/blood_reference", "measured/finotello"),
        ("measured/lines_reference", "measured/lines"),
        ("influenza/reference", "influenza/bulk"),
    ],
)
def test_real_cohorts_with_their_own_reference_fit(shared, reference, bulk):
    assert not real(shared, reference, bulk)["poor_fit"].any()


@pytest.mark.parametrize(
    ("reference", "bulk", "without"),
    [
        ("measured/blood_reference", "measured/lines", []),
        ("measured/lines_reference", "measured/hoek", []),
        ("studies/cell_cycle_cells", "measured/hoek", []),
        ("measured/blood_reference", "studies/retina", []),
        ("cells/marrow_1d", "influenza/bulk", []),
        ("measured/lines_reference", "studies/chu_types", []),
        ("studies/erythroid_cells", "measured/lines", []),
        ("studies/islet_reference", "studies/retina", []),
    ],
)
def test_real_cohorts_with_the_wrong_reference_do_not(shared, reference, bulk, without):
    with pytest.warns(UserWarning, match="Poor fit"):
        assert real(shared, reference, bulk, without)["poor_fit"].all()


def test_only_the_neutrophils_of_the_sorted_samples_are_named(shared):
    with pytest.warns(UserWarning, match="2 of 12 samples: 'neutrophils rep 1', 'neutrophils rep 2'"):
        real(shared, "measured/blood_reference", "measured/sorted")


def test_real_blood_without_monocytes_in_the_reference_has_their_share_unknown(shared):
    table = real(shared, "measured/blood_reference", "measured/hoek", ["Mono", "DC"])
    assert table["unknown"].between(0.15, 0.6).all()
