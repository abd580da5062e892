from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpm
from tissue import Tissue, fitted
from tl.planted import fitted_pbmc, planted

CASE = np.arange(40) < 20


@cache
def _study(shifted, doubled, shared, space):
    rng, tissue = np.random.default_rng(0), Tissue()
    if shared:
        tissue.slopes[:] = tissue.slopes[0]
    fractions = rng.dirichlet([15] * 3, 40) * (1 + np.outer(CASE, np.isin(range(3), doubled)))
    # The groups share their noise, so that only what is planted differs between them.
    tilts = np.tile(rng.normal(0, 0.7, (20, 3)), (2, 1)) + 3 * np.outer(CASE, np.isin(range(3), shifted))
    bulk, cells = tissue.bulk(fractions / fractions.sum(axis=1, keepdims=True), tilts), tissue.reference()
    bulk.obs["case"], bulk.obs["weight"] = CASE, rng.normal(size=40)
    cells.obs["late"] = cells.obs["state"] > 0.5
    noise = rng.normal(size=(cells.n_obs, 4))
    cells.obsm.update(X_noise=noise[:, :2], X_wide=np.column_stack([cells.obs["state"], 0.05 * noise]))
    return cpm.tl.deconvolve(cells, bulk, use_rep=space, groupby="type", copy=True), bulk


def study(shifted=(0,), doubled=(1,), shared=False, space="state"):
    return tuple(part.copy() for part in _study(shifted, doubled, shared, space))


def discoveries(adata):
    return (adata.obs["cpm_case_fdr"] <= 0.05).groupby(adata.obs["type"], observed=True).mean()


def test_a_type_s_total_no_longer_swamps_its_states():
    adata, bulk = study()
    cpm.tl.associate(adata, bulk, "case")
    assert discoveries(adata)["t1"] > 0.9
    cpm.tl.associate(adata, bulk, "case", within="type")
    assert discoveries(adata)["t0"] > 0.5
    assert discoveries(adata)[["t1", "t2"]].sum() == 0
    own = adata.obs[adata.obs["type"] == "t0"]
    assert own["cpm_case_r"].corr(own["state"]) > 0.8
    assert cpm.get.association_totals(adata).loc["t1", "fdr"] < 0.01
    assert cpm.get.association_totals(adata, groupby="late").loc[("t0", True), "effect_lower"] > 0


@pytest.mark.parametrize("space", ["state", "X_wide"])
def test_only_the_type_that_shifts_changes_its_shape(space):
    adata, bulk = study(space=space)
    for annotations in (bulk, bulk.obs):
        cpm.tl.associate(adata, annotations, "case")
        assert (cpm.get.association_shapes(adata)["fdr"] <= 0.05).to_dict() == {"t0": True, "t1": False, "t2": False}
    assert cpm.get.association_shapes(adata[adata.obs["type"] == "t0"])["fdr"].dropna().item() < 0.01


def test_a_space_of_noise_gives_no_discovery_within_types():
    adata, bulk = study(space="X_noise")
    cpm.tl.associate(adata, bulk, "case", within="type")
    assert discoveries(adata).sum() == 0
    assert not (cpm.get.association_shapes(adata)["fdr"] <= 0.05).any()


def test_programmes_of_their_own_are_found_in_every_type_and_a_shared_one_is_not():
    adata, bulk = study(shifted=(0, 1, 2), doubled=())
    cpm.tl.associate(adata, bulk, "case")
    assert (cpm.get.association_shapes(adata)["fdr"] < 0.01).all()

    adata, bulk = study(shifted=(0, 1, 2), doubled=(), shared=True)
    with pytest.warns(UserWarning, match="what other types did could look the same"):
        cpm.tl.associate(adata, bulk, "case", within="type")
    table = cpm.get.association_shapes(adata)
    masked = table[~table["resolved"]]
    assert (table["apparent_pval"] < 0.01).all()
    assert len(masked) >= 2
    assert (masked["fdr"] == 1).all()
    assert masked["shared_with"].str.contains("t").all()
    assert discoveries(adata)[masked.index].sum() == 0
    assert cpm.get.association_trend(adata)["resolved"].equals(table["resolved"])


def test_interferon_in_sorted_monocytes_is_not_credited_to_the_lymphocytes_beside_them(shared):
    cells, pure = (
        ad.read_h5ad(shared / "data" / "studies" / f"{name}.h5ad") for name in ("interferon_cells", "interferon")
    )
    rng, profiles = np.random.default_rng(0), pure.X / pure.X.sum(axis=1, keepdims=True)
    mixed = np.zeros((40, pure.n_vars))
    for name, fractions in zip(pure.obs["type"].unique(), rng.dirichlet([15] * 5, 40).T, strict=True):
        for sample, treated in enumerate(CASE & (name == "Monocytes")):
            pool = np.flatnonzero((pure.obs["type"] == name) & (pure.obs["ifn"] == treated))
            mixed[sample] += 1e6 * fractions[sample] * profiles[rng.choice(pool)]
    bulk = ad.AnnData(mixed * rng.lognormal(0, 0.1, mixed.shape), var=pure.var)
    bulk.obs["case"] = CASE
    cpm.tl.deconvolve(cells, bulk, use_rep="X_state", groupby="cell_type")
    cpm.tl.associate(cells, bulk, "case")
    assert cpm.get.association_shapes(cells).query("fdr <= 0.05").index.tolist() == ["Monocytes"]


def test_shares_are_the_map_over_its_type_or_compartment():
    adata, bulk = study()
    values, types = cpm.get.abundance(adata).astype(float), adata.obs["type"]
    shares = values / values.groupby(types, observed=True).transform("sum")
    expected = shares.groupby([types, adata.obs["late"]], observed=True).sum().T
    np.testing.assert_allclose(cpm.get.fractions(adata, groupby="late", within="type"), expected, rtol=1e-4)
    late = adata[adata.obs["late"]]
    np.testing.assert_allclose(
        cpm.get.fractions(late, groupby="late", within="type"), expected.iloc[:, 1::2], rtol=1e-4
    )
    np.testing.assert_allclose(cpm.get.bins(adata, group="t1", within="type").sum(axis=1), 1, rtol=1e-4)
    means = shares.mul(adata.obs["state"], axis=0).groupby(types, observed=True).sum().T
    np.testing.assert_allclose(cpm.get.mean_state(adata), means, rtol=1e-4)

    two = cpm.get.fractions(adata)[["t0", "t2"]]
    pd.testing.assert_frame_equal(
        cpm.get.fractions(adata, within=["t2", "t0"]), two.div(two.sum(axis=1), axis=0), rtol=1e-4
    )
    cpm.tl.associate(adata, bulk, "weight", within=["t0", "t2"])
    r = (values / two.sum(axis=1)).corrwith(bulk.obs["weight"], axis=1).where(types != "t1")
    np.testing.assert_allclose(adata.obs["cpm_weight_r"], r, atol=1e-4)
    assert cpm.get.association_totals(adata).index.tolist() == ["t0", "t2"]


def test_the_mean_state_follows_the_truth_and_gives_the_trend_its_effect():
    adata, bulk = study()
    states = cpm.get.mean_state(adata)
    assert np.corrcoef(states["t0"], bulk.obsm["upper_half"][:, 0] / bulk.obsm["fractions"][:, 0])[0, 1] > 0.9
    cpm.tl.associate(adata, bulk, "case")
    np.testing.assert_allclose(
        cpm.get.association_trend(adata)["effect"], states[CASE].mean() - states[~CASE].mean(), atol=1e-6
    )


def test_shares_in_relative_mode_are_compared_with_the_controls_shares():
    (absolute, bulk), (relative, _) = fitted_pbmc(), fitted_pbmc(relative=True)
    shares, changes = (
        cpm.get.bins(own, "trajectory", group="Monocytes", within="type") for own in (absolute, relative)
    )
    np.testing.assert_allclose(changes, np.log2(shares / shares[bulk.obs["group"] == "control"].mean()), atol=1e-3)
    effects = (cpm.tl.associate_table(table, bulk, "group")["effect"] for table in (shares, changes))
    np.testing.assert_allclose(*effects, atol=1e-3)


def test_shares_of_ratios_are_compared_with_the_reference_s_shares():
    tissue = Tissue()
    values = tissue.cohort().to_df() + 1
    adata = fitted(tissue.reference(), np.log2(values / values.mean()), bulk_scale="log2ratio")
    np.testing.assert_allclose(cpm.get.bins(adata, group="t0", n_bins=1, within="type"), 0, atol=1e-4)


@given(st.integers(0, 10**6))
def test_scores_within_a_type_ignore_what_its_cells_share(seed):
    rng = np.random.default_rng(seed)
    values, levels = rng.normal(size=(12, 10)), np.tile(rng.normal(size=(2, 10)), (6, 1))
    found = []
    for own in (values, values + levels):
        adata, _ = planted(own, types=list("AB") * 6)
        found.append(cpm.get.bins(adata, group="B", n_bins=3, within="type"))
    np.testing.assert_allclose(*found, atol=1e-5)


def test_clear_errors():
    adata, bulk = study()
    with pytest.raises(cpm.InputKeyError, match=r"'t9' is not in the cell types \(within\)"):
        cpm.tl.associate(adata, bulk, "case", within=["t0", "t9"])
    with pytest.raises(cpm.InputTypeError, match="within must be 'type'"):
        cpm.tl.associate(adata, bulk, "case", within=True)
    with pytest.raises(cpm.InputValueError, match="no longer holds cells of 't1'"):
        cpm.get.fractions(adata[adata.obs["type"] == "t0"], within=["t1"])
    with pytest.raises(cpm.InputValueError, match="set groupby"):
        cpm.get.fractions(adata, within="type")
    with pytest.raises(cpm.InputValueError, match="outside the compartment"):
        cpm.get.bins(adata, group="t1", within=["t0"])
    with pytest.raises(cpm.InputValueError, match="needs fractions"):
        cpm.get.mean_state(planted(np.eye(4))[0])
