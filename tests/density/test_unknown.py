"""Cells that the reference lacks are neither invented nor credited to known states."""

import numpy as np
from anndata import read_h5ad
from hypothesis import given
from hypothesis import strategies as st

import cpm
from cpm._density import constants
from cpm._density.foreign import Covariation
from cpm._density.observations import Observations
from tissue import Tissue, fitted, upper_half


def covariation(logs):
    n_samples, n_genes = logs.shape
    limits, baseline = np.zeros((n_samples, 1), np.float32), np.ones(n_genes, np.float32)
    return Covariation.of(Observations(np.exp(logs, dtype=np.float32), limits, np.zeros(n_samples, int), baseline))


def with_groups(rng, n_samples):
    """Return the logs of 1,000 genes, of which the first 200 form ten groups that vary widely."""
    logs = rng.normal(0, 0.2, (n_samples, 1000))
    courses = rng.permuted(np.tile(np.linspace(-2, 2, n_samples), (10, 1)), axis=1)
    logs[:, :200] += np.repeat(courses.T, 20, axis=1)
    return logs


@given(seed=st.integers(0, 1000), n_samples=st.integers(2, 32))
def test_a_bias_that_ignores_the_groups_makes_no_gene_foreign(seed, n_samples):
    rng = np.random.default_rng(seed)
    logs = with_groups(rng, n_samples)
    logs[0] += rng.normal(0, 3, 1000)  # A sample from another platform.
    assert not len(covariation(logs).foreign(rng.normal(size=1000)))


@given(seed=st.integers(0, 1000), n_samples=st.integers(16, 32))
def test_a_group_far_above_the_fit_is_foreign_as_a_whole(seed, n_samples):
    rng = np.random.default_rng(seed)
    logs, bias = with_groups(rng, n_samples), rng.normal(size=1000) + 2.5 * (np.arange(1000) < 20)
    assert covariation(logs).foreign(bias).tolist() == list(range(20))


def test_a_state_with_a_trace_of_a_glands_genes_does_not_follow_the_gland(monkeypatch):
    tissue, rng = Tissue(3, 1500), np.random.default_rng(0)
    tissue.slopes[0] *= 0.3
    tissue.log_means[:, :25], tissue.slopes[:, :25] = [[0.5], [-3], [-3]], [[6], [0], [0]]
    cells, bulk = tissue.reference(), tissue.bulk(np.full((20, 3), 1 / 3), rng.normal(0, 0.5, (20, 3)), platform=0.6)
    gland = np.geomspace(0.005, 0.3, 20)
    enzymes = rng.lognormal(0, 0.2, (20, 25)) * rng.lognormal(0, 0.6, 25)
    bulk.X[:, :25] += (gland / (1 - gland) * bulk.X.sum(axis=1) / enzymes.sum(axis=1))[:, None] * enzymes

    def errors():
        adata = fitted(cells, bulk)
        late = upper_half(adata) / cpm.get.fractions(adata).to_numpy()
        state = late - bulk.obsm["upper_half"] / bulk.obsm["fractions"]
        return state[:, 0].std(), (adata.uns["cpm"]["samples"]["unknown"] - gland).abs().mean()

    state, unknown = errors()
    monkeypatch.setattr(constants, "FOREIGN_SD", np.inf)
    assert state < 0.5 * errors()[0]
    assert unknown < 0.03


def real(shared, reference, bulk, **options):
    adata, samples = (read_h5ad(shared / "data" / "studies" / f"{name}.h5ad") for name in (reference, bulk))
    cpm.tl.deconvolve(adata, samples, groupby="cell_type", **options)
    return adata, samples


def test_acinar_cells_in_real_islets_are_unknown_and_no_ductal_state(shared):
    adata, bulk = real(shared, "islet_reference", "islet_bulk", use_rep="X_umap")
    enzymes = ["PRSS1", "CPA1", "PNLIP"]
    acinar, ductal = bulk.to_df()[enzymes].sum(axis=1) / bulk.to_df().sum(axis=1), adata.obs["cell_type"] == "ductal"
    table, has_enzymes = cpm.get.abundance(adata), adata.to_df()[enzymes].sum(axis=1) > 1
    assert abs((table[ductal & has_enzymes].sum() / table[ductal].sum()).corr(acinar)) < 0.3
    assert adata.uns["cpm"]["samples"]["unknown"].corr(acinar) > 0.5
    assert set(enzymes) < set(cpm.get.unknown_genes(adata, n_genes=10).index)


def test_real_microarrays_get_no_unknown_cells_to_explain_their_variation(shared, monkeypatch):
    def unknown():
        adata, _ = real(shared, "blood_arrays_cells", "blood_arrays", use_rep="X_state")
        return adata.uns["cpm"]["samples"]["dilution"].median()

    ours = unknown()
    monkeypatch.setattr(constants, "UNKNOWN_COST", 0)
    assert ours < 0.1 < 0.2 < unknown()
