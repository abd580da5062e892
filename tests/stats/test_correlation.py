from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cpm._stats.association import of_rows, trends
from cpm._stats.correlation import Bootstrap, Design
from cpm._stats.permutation import PermutationTest
from tl.planted import smooth_noise


def design_of(phenotype, covariates=None, ranked=False):
    covariates = np.empty((len(phenotype), 0)) if covariates is None else covariates
    return Design.build(np.asarray(phenotype, float), covariates, ranked=ranked)


def fdr_of(values, design, rng, n_permutations=199):
    test, (rows, varies) = PermutationTest(design, n_permutations, rng), design.standardize(values)
    return test.tally(rows, varies).pooled_fdr(test.pooled_null(rows[varies], rng))


def tally_of(values, design, rng, n_permutations=199):
    return PermutationTest(design, n_permutations, rng).tally(*design.standardize(values))


@given(st.integers(0, 10**6), st.integers(8, 40), st.integers(0, 3), st.booleans())
def test_partial_correlation_matches_the_inverse_correlation_matrix(seed, n_samples, n_covariates, ranked):
    rng = np.random.default_rng(seed)
    columns = (rng.normal(size=(n_samples, 2 + n_covariates)) + rng.normal(size=(n_samples, 1))).round(1)
    precision = np.linalg.inv(np.corrcoef((stats.rankdata(columns, axis=0) if ranked else columns).T))
    redundant = np.hstack([columns[:, 2:], 1e6 + 3 * columns[:, 2:], np.ones((n_samples, 1))])
    design = design_of(columns[:, 1], redundant, ranked)
    r = tally_of(1e-9 * columns[:, :1].T, design, rng).r
    assert r == pytest.approx(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]), abs=1e-7)
    assert design.degrees_of_freedom == n_samples - n_covariates - 2


def test_p_values_match_an_exhaustive_test_with_its_ties():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(30, 6)) + np.repeat([0, 2], 3)).astype(np.float32)
    centred = values - values.mean(axis=1, keepdims=True, dtype=float)
    # With groups of one size, studentising does not change the order of the gaps.
    gaps = np.abs([centred[:, list(half)].sum(axis=1) for half in combinations(range(6), 3)])
    tally = tally_of(values, design_of(np.repeat([0, 1], 3)), rng, 20_000)
    np.testing.assert_allclose(tally.pval, (gaps >= gaps[0] - 1e-9).mean(axis=0), atol=0.012)


def test_fdr_matches_benjamini_hochberg_where_the_t_test_holds():
    rng = np.random.default_rng(0)
    phenotype = np.repeat([0, 1], 20)
    values = rng.normal(size=(400, 40)) + np.outer(np.arange(400) < 80, phenotype)
    expected = stats.false_discovery_control(stats.ttest_ind(values[:, :20], values[:, 20:], axis=1).pvalue)
    found = fdr_of(values, design_of(phenotype), rng, 2000)
    # No rate is below its own p-value, which is noisier than the pooled one.
    np.testing.assert_allclose(found[expected < 0.8], expected[expected < 0.8], atol=0.01)


def test_a_rare_state_can_be_discovered():
    rng = np.random.default_rng(0)
    phenotype, values = rng.normal(size=40), rng.normal(size=(3000, 40))
    values[0] += 3 * phenotype
    fdr = fdr_of(values, design_of(phenotype), np.random.default_rng(1))
    assert np.flatnonzero(fdr < 0.02).tolist() == [0]
    assert (fdr >= tally_of(values, design_of(phenotype), np.random.default_rng(1)).pval).all()


def test_a_covariate_that_drives_both_sides_gives_no_excess_of_small_p_values():
    rng = np.random.default_rng(0)
    pvals = []
    for _ in range(400):
        covariates = rng.normal(size=(16, 4))
        design = design_of(3 * covariates[:, 0] + rng.exponential(size=16), covariates)
        pvals.append(tally_of(3 * covariates[:, 0] + rng.normal(size=(10, 16)), design, rng).pval)
    assert 0.03 < np.mean(np.less(pvals, 0.05)) < 0.07


@pytest.mark.parametrize("ranked", [False, True])
def test_rounding_noise_is_not_correlated(ranked):
    rng = np.random.default_rng(0)
    phenotype, covariate = rng.normal(size=(2, 20))
    values = np.array([np.zeros(20), 0.3 + 3e-8 * phenotype, 5 * covariate, phenotype], np.float32)
    tally = tally_of(values, design_of(phenotype, covariate[:, None], ranked), rng)
    np.testing.assert_allclose(tally.r, [np.nan, np.nan, np.nan, 1], atol=1e-6)
    assert np.isnan([tally.pval[:3], fdr_of(values, design_of(phenotype, covariate[:, None], ranked), rng)[:3]]).all()


def test_vanishing_fractions_are_right_or_nan():
    rng = np.random.default_rng(0)
    phenotype, row = rng.random((2, 20))
    r = tally_of(np.outer(np.logspace(0, -35, 36), row).astype(np.float32), design_of(phenotype), rng).r
    assert np.isfinite(r[:16]).all()
    np.testing.assert_allclose(r[np.isfinite(r)], np.corrcoef(phenotype, row)[0, 1], atol=1e-5)


def test_weighted_resamples_equal_repeated_samples():
    rng = np.random.default_rng(0)
    phenotype, values = rng.normal(size=15), rng.normal(size=(4, 15))
    design = design_of(phenotype)
    found = Bootstrap(design, 20, np.random.default_rng(1)).correlations(design.standardize(values)[0])
    for counts, r in zip(np.random.default_rng(1).multinomial(15, [1 / 15] * 15, 20), found.T, strict=True):
        drawn = np.repeat(np.arange(15), counts)
        np.testing.assert_allclose(r, np.corrcoef(phenotype[drawn], values[:, drawn])[0, 1:])


@pytest.mark.parametrize(("n_samples", "n_covariates", "truth"), [(12, 0, 0), (30, 0, 0.7), (30, 12, 0.4)])
def test_intervals_cover_the_true_correlation(n_samples, n_covariates, truth):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        phenotype = rng.normal(size=n_samples)
        values = truth * phenotype + np.sqrt(1 - truth**2) * rng.normal(size=(10, n_samples))
        design = design_of(phenotype, rng.normal(size=(n_samples, n_covariates)))
        table = of_rows(values, PermutationTest(design, 2, rng), Bootstrap(design, 100, rng))
        covered.append((table["lower"] < truth) & (truth < table["upper"]))
    assert 0.93 < np.mean(covered) < 0.985


@pytest.mark.parametrize(("shared_effect", "low"), [(0, 0.03), (1, 0)])
def test_an_association_that_is_the_same_everywhere_is_no_trend(shared_effect, low):
    rng = np.random.default_rng(0)
    rows, pvals = np.arange(30), []
    for _ in range(600):
        phenotype = rng.normal(size=25)
        values = smooth_noise(rng, 30, 25) + shared_effect * phenotype
        test = PermutationTest(design_of(phenotype), 199, rng)
        pvals.append(trends([(rows, values)], np.zeros(30, int), 1, rows / 30, test)["pval"])
    assert low <= np.mean(np.less(pvals, 0.05)) < 0.07
