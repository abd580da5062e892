from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cpm
from cpm._stats.regression import least_squares
from cpm._stats.sources import credit_change
from tissue import Tissue, fitted
from tl.designs import DESIGNS, annotations, unrelated

TISSUE, CASE = Tissue(), np.arange(60) % 2 == 1
CELLS = TISSUE.reference()
MEANS = np.exp(TISSUE.log_means)
SHARES = MEANS / MEANS.sum(axis=0)
MARKERS, FALLING = np.split(np.argsort(-SHARES[0])[:12], 2)
EVEN = np.argsort(SHARES.max(axis=0) + np.abs(TISSUE.slopes).sum(axis=0))[:12]


def mixed(tissue, growth=1, shift=0):
    rng = np.random.default_rng(0)
    fractions = rng.dirichlet([5] * 3, 60) * np.where(np.outer(CASE, [1, 0, 0]), growth, 1)
    bulk = tissue.bulk(
        fractions / fractions.sum(axis=1, keepdims=True), rng.normal(size=(60, 3)) + shift * CASE[:, None]
    )
    bulk.obs = annotations(rng).set_axis(bulk.obs_names).assign(case=CASE)
    return bulk


@cache
def planted_change():
    """In the cases, markers of t0 rise or fall fourfold there, and genes that all types share triple in all."""
    changed = Tissue()
    changed.log_means[0, MARKERS] += np.log(4)
    changed.log_means[0, FALLING] -= np.log(4)
    changed.log_means[:, EVEN[:6]] += np.log(3)
    changed.log_means[1, EVEN[6:]] += np.log(8)
    bulk = mixed(TISSUE)
    bulk.X[CASE] = mixed(changed).X[CASE]
    return fitted(CELLS, bulk), bulk


@cache
def unchanged():
    return fitted(CELLS, bulk := mixed(TISSUE)), bulk


def names(genes):
    return list(TISSUE.var.index[genes])


def test_a_change_is_credited_to_its_type_at_its_size_or_to_none():
    table = cpm.tl.differential_expression(*planted_change(), "case")
    found = table[table["fdr"] <= 0.05].set_index("gene")
    for genes, change in ((MARKERS, 2), (FALLING, -2)):
        assert found.loc[names(genes), "group"].tolist() == ["t0"] * 6
        np.testing.assert_allclose(found.loc[names(genes), "log2fc"], change, atol=0.5)
    others = table[table["gene"].isin(names(MARKERS)) & (table["group"] != "t0")]
    assert others["log2fc"].abs().max() < 0.2
    assert set(found["group"][found.index.isin(names(EVEN[6:]))]) == {"t1"}
    assert found.index.isin(names(EVEN[6:])).sum() >= 4
    assert (~found.index.isin(names([*MARKERS, *FALLING, *EVEN[6:]]))).sum() <= 1

    everywhere = table[table["gene"].isin(names(EVEN[:6]))]
    assert (everywhere["gene_fdr"] < 0.001).all()
    assert not everywhere["resolved"].any()
    np.testing.assert_allclose(table["fdr"], stats.false_discovery_control(table["pval"]), rtol=1e-12)
    assert set(table["contrast"]) == {"True vs False"}


def test_a_subset_of_genes_or_cells_and_more_threads_keep_a_gene_s_result():
    adata, bulk = planted_change()
    whole = cpm.tl.differential_expression(adata, bulk, "case").set_index(["gene", "group"])
    part = cpm.tl.differential_expression(
        adata[adata.obs["type"] != "t2"], bulk[::-1], "case", genes=names(MARKERS), n_jobs=2
    )
    columns, part = ["gene_pval", "gene_log2fc", "log2fc"], part.set_index(["gene", "group"])
    assert len(part) == 12
    np.testing.assert_allclose(part[columns], whole.loc[part.index, columns], atol=0.02)


@pytest.mark.parametrize(("growth", "shift"), [(3, 0), (1, 3)])
def test_a_shift_in_composition_or_state_is_no_change_in_expression(growth, shift):
    bulk = mixed(TISSUE, growth, shift)
    # The reference is wrong about every gene in every type.
    wrong = Tissue()
    wrong.log_means += np.random.default_rng(0).normal(0, 0.3, wrong.log_means.shape)
    table = cpm.tl.differential_expression(fitted(wrong.reference(), bulk), bulk, "case")
    logs = np.log(bulk.X + 1)
    assert (stats.ttest_ind(logs[CASE], logs[~CASE]).pvalue < 0.05).mean() > 0.2
    assert (table["gene_pval"] < 0.05).mean() < 0.08
    assert not (table["gene_fdr"] <= 0.05).any()


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_null_p_values_are_uniform(design):
    (adata, bulk), rng, pvals = unchanged(), np.random.default_rng(0), []
    for _ in range(3):
        noisy = bulk.copy()
        noisy.obs = annotations(rng).set_axis(bulk.obs_names)
        noisy.X = np.rint(bulk.X * np.exp(0.1 * unrelated(rng, noisy.obs, design, bulk.n_vars).to_numpy()))
        noisy.X = noisy.X * np.exp(0.4 * rng.normal(size=bulk.shape))
        pvals.append(cpm.tl.differential_expression(adata, noisy, **design)["pval"])
    assert 0.025 < np.mean(np.less(pvals, 0.05)) < 0.07
    assert stats.kstest(np.ravel(pvals), "uniform").statistic < 0.06


def test_three_groups_name_the_one_that_changed():
    adata, bulk = planted_change()
    bulk = bulk.copy()
    bulk.obs["arm"] = np.where(CASE, "treated", np.where(np.arange(60) % 4, "sham", "naive"))
    found = cpm.tl.differential_expression(adata, bulk, "arm", genes=names(MARKERS)).query("fdr <= 0.05")
    assert found[["group", "contrast"]].to_numpy().tolist() == [["t0", "treated vs naive"]] * 6


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_sandwich_errors_are_those_of_statsmodels(seed, n_contrasts):
    rng = np.random.default_rng(seed)
    columns, row = sm.add_constant(rng.exponential(size=(25, 5)), prepend=False), rng.standard_t(3, 25)
    found = least_squares(row[None], columns[:, :n_contrasts], columns[:, n_contrasts:], None)
    oracle = sm.OLS(row, columns).fit(cov_type="HC2")
    np.testing.assert_allclose(found.coefficients[0], oracle.params[:n_contrasts])
    np.testing.assert_allclose(found.covariance[0], oracle.cov_params()[:n_contrasts, :n_contrasts], atol=1e-12)


def test_state_expression_shows_a_marker_s_rise_in_its_own_type_alone():
    adata, bulk = planted_change()
    parts = cpm.tl.state_expression(adata, bulk, genes=names(MARKERS))
    means = parts.to_df("per_cell").groupby([parts.obs["case"], parts.obs["state"]], observed=True).mean()
    changes = np.log2(means.loc[True] / means.loc[False])
    np.testing.assert_allclose(changes.loc["t0"], 2, atol=0.4)
    assert changes.drop("t0").abs().max(axis=None) < 0.5
    assert parts[parts.obs["state"] == "t0"].layers["share"].mean() > 0.7

    bins = cpm.tl.state_expression(adata, bulk, genes=names(MARKERS), group="t0", n_bins=6, samples=bulk.obs_names[:4])
    summed = bins.to_df()[bins.obs["state"] != "(other cells)"].groupby(bins.obs["sample"], observed=True).sum()
    np.testing.assert_allclose(summed, parts[parts.obs["state"] == "t0"].X[:4], rtol=0.02)


@given(st.integers(0, 10**6))
def test_a_credited_change_adds_up_and_is_largest_in_the_largest_share(seed):
    rng = np.random.default_rng(seed)
    shares, ratios = rng.dirichlet([0.3] * 4, 50).T + 1e-12, rng.lognormal(0, 2, 50).clip(1e-3, 1e3)
    factors = credit_change(shares, ratios, np.ones(4, int))
    np.testing.assert_allclose((shares * factors).sum(axis=0), 1, rtol=1e-6)
    np.testing.assert_array_equal(np.abs(np.log(factors * ratios)).argmax(axis=0), shares.argmax(axis=0))


def test_silent_genes_and_clear_errors():
    adata, bulk = unchanged()
    bulk = bulk.copy()
    bulk.X[CASE, 0] = 0
    silent = cpm.tl.differential_expression(adata, bulk, "dose", samples={"case": True}, genes=["g0", "g1"])
    assert silent[["log2fc", "pval", "fdr"]].isna().all(axis=1).tolist() == [True] * 3 + [False] * 3
    bulk.obs["first"] = np.arange(60) == 0
    with pytest.raises(cpm.InputValueError, match="rests on a single sample"):
        cpm.tl.differential_expression(adata, bulk, "first")
    with pytest.raises(cpm.InputTypeError, match="with the expression and the phenotype"):
        cpm.tl.differential_expression(adata, pd.DataFrame(bulk.obs), "case")
