import numpy as np
import pytest
from anndata import read_h5ad

import cpm
from tissue import Tissue, fitted

TISSUE = Tissue()
CELLS, BULK = TISSUE.reference(), TISSUE.cohort()


def summed(parts):
    return parts.to_df().groupby(parts.obs["sample"].to_numpy()).sum().loc[BULK.obs_names, BULK.var_names]


@pytest.mark.parametrize(("states", "n_states"), [({}, 3), ({"group": "t1", "n_bins": 4}, 5)])
def test_states_add_up_to_the_bulk(states, n_states, tmp_path):
    parts = cpm.tl.state_expression(fitted(CELLS, BULK), BULK[::-1, ::-1], **states)
    assert parts.n_obs == n_states * BULK.n_obs
    np.testing.assert_allclose(summed(parts), BULK.X, rtol=1e-4)
    np.testing.assert_allclose(parts.obs.groupby("sample", observed=True)["fraction"].sum(), 1, rtol=1e-4)
    parts.write_h5ad(tmp_path / "parts.h5ad")
    assert read_h5ad(tmp_path / "parts.h5ad").obs["state"].tolist() == parts.obs["state"].tolist()


def test_a_subset_of_cells_does_not_inherit_the_others_signal():
    adata = fitted(CELLS, BULK)
    whole, part = (cpm.tl.state_expression(cells, BULK) for cells in (adata, adata[adata.obs["type"] == "t0"]))
    part, whole = (np.asarray(parts[parts.obs["state"] == "t0"].X) for parts in (part, whole))
    np.testing.assert_allclose(part.mean(axis=0), whole.mean(axis=0), rtol=0.05)
    # The subset no longer knows how the other types divide a gene, and so how much of a change is theirs.
    assert np.isclose(part, whole, rtol=0.05).mean() > 0.95


def test_a_change_planted_in_one_type_is_clearer_than_in_the_bulk():
    rng, n_samples = np.random.default_rng(0), 40
    fractions, tilts = rng.dirichlet([3, 3, 3], n_samples), np.zeros((n_samples, 3))
    genes = np.argsort(TISSUE.log_means[1:].max(axis=0) - TISSUE.log_means[0])[:10]
    changed, effect = Tissue(), np.arange(n_samples) % 2
    changed.log_means[0, genes] += np.log(2)
    bulk = TISSUE.bulk(fractions, tilts)
    bulk.X[effect == 1] = changed.bulk(fractions, tilts).X[effect == 1]
    parts = cpm.tl.state_expression(fitted(CELLS, bulk), bulk, genes=bulk.var_names[genes])
    ours, plain = (
        np.corrcoef(effect, np.log(values.T))[0, 1:]
        for values in (parts[parts.obs["state"] == "t0"].layers["per_cell"], bulk.X[:, genes])
    )
    assert (ours > plain).all()
    assert ours.mean() > plain.mean() + 0.2


def test_clear_errors():
    adata = fitted(CELLS, BULK)
    with pytest.raises(ValueError, match="lacks genes"):
        cpm.tl.state_expression(adata, BULK[:, 5:])
    with pytest.raises(KeyError, match="'s0' is not in the samples of this bulk"):
        cpm.tl.state_expression(adata, BULK[1:])
    with pytest.raises(ValueError, match="needs fractions"):
        cpm.tl.state_expression(fitted(CELLS, BULK, method="svr"), BULK)
