import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cpm
from cpm._inputs.phenotype import read_study, with_permutations
from tl.designs import DESIGNS, annotations, unrelated
from tl.planted import fitted_pbmc, planted, smooth_noise

EFFECTS = ["effect", "effect_lower", "effect_upper"]


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    table = annotations(rng)
    signal = 0.3 * table["dose"] + 0.9 * (table["arm"] == "c") + 0.5 * (table["visit"] == "late")
    return table.assign(v=0.01 * np.exp(signal + rng.normal(0, 0.3, len(table))))


def row_of(samples, /, **design):
    return cpm.tl.associate_table(samples["v"], samples, **{"n_permutations": 2000, **design}).iloc[0]


def p_values(values, samples, seed, **design):
    """What `associate_table` does for its p-values alone, which is quick enough for thousands of columns."""
    study = with_permutations(read_study(values.index, samples, **design), "pearson", 199, seed)
    test = study.test(study.design())
    return test.tally(*test.design.standardize(values.to_numpy()[study.samples].T)).pval


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_null_p_values_are_uniform(design):
    rng, pvals = np.random.default_rng(0), []
    for seed in range(12):
        samples = annotations(rng)
        pvals.append(p_values(unrelated(rng, samples, design, 300), samples, seed, **design))
    assert 0.035 < np.mean(np.less_equal(pvals, 0.05)) < 0.065
    assert stats.kstest(np.ravel(pvals), "uniform").statistic < 0.04


@pytest.mark.parametrize("sizes", [(8, 32), (8, 16, 16)])
def test_a_small_and_variable_group_gives_no_excess_of_small_p_values(sizes):
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"group": np.repeat(list("abc")[: len(sizes)], sizes)})
    spread = np.where(samples[["group"]] == "a", 3, 1)
    pvals = [
        p_values(pd.DataFrame(spread * rng.normal(size=(40, 400))), samples, s, phenotype="group") for s in range(10)
    ]
    assert np.mean(np.less_equal(pvals, 0.05)) < 0.07


@pytest.mark.parametrize("design", [d for d in DESIGNS.values() if "event" not in d], ids=list(DESIGNS)[:-1])
def test_intervals_of_no_effect_hold_zero(design):
    rng = np.random.default_rng(1)
    samples = annotations(rng)
    values = np.exp(0.2 * unrelated(rng, samples, design, 150))
    table = cpm.tl.associate_table(values, samples, **design, fold_change=True, n_permutations=2, n_bootstraps=2)
    assert ((table["effect_lower"] < 0) & (table["effect_upper"] > 0)).mean() > 0.89


def statistic_of(samples, **design):
    study = with_permutations(read_study(samples.index, samples, **design), "pearson", 2, 0)
    test = study.test(study.design())
    return test.tally(*test.design.standardize(samples[["v"]].to_numpy()[study.samples].T)).statistic.item()


@given(st.integers(0, 10**6))
def test_the_statistic_is_the_normal_score_of_welch_s_test(seed):
    rng = np.random.default_rng(seed)
    samples = pd.DataFrame({"case": np.arange(40) < 8, "v": rng.normal(size=40)})
    samples.loc[:7, "v"] = 3 * stats.zscore(samples["v"][:8]) + rng.uniform(1, 5)
    oracle = stats.ttest_ind(samples["v"][:8], samples["v"][8:], equal_var=False)
    assert statistic_of(samples, phenotype="case") == pytest.approx(stats.norm.isf(oracle.pvalue / 2), rel=0.01)


def test_with_many_samples_the_statistic_is_the_sandwich_t_of_statsmodels():
    rng = np.random.default_rng(0)
    samples = annotations(rng, 3000)
    samples["v"] = samples["age"] + (0.03 + rng.normal(size=3000)) * samples["dose"].abs()
    oracle = smf.ols("v ~ dose + age + site", samples).fit(cov_type="HC2").tvalues["dose"]
    assert statistic_of(samples, phenotype="dose", covariates="age + site") == pytest.approx(abs(oracle), rel=0.02)


def test_a_fold_change_is_that_of_a_log_linear_model(samples):
    row = row_of(samples, phenotype="dose", covariates="age + site", fold_change=True)
    oracle = smf.glm("v ~ dose + age + site", samples, family=sm.families.Poisson()).fit(cov_type="HC0")
    assert row["effect"] == pytest.approx(oracle.params["dose"] / np.log(2))
    # Ours is widened for leverage and for few degrees of freedom.
    assert 1 < (row["effect_upper"] - row["effect_lower"]) * np.log(2) / np.ptp(oracle.conf_int().loc["dose"]) < 1.7
    assert row["contrast"] == "log2 fold change, per unit of dose"


def test_a_contrast_compares_the_means_of_two_groups_in_its_own_order(samples):
    means = samples.groupby("arm")["v"].mean()
    up, down = (row_of(samples, phenotype="arm", contrast=pair, fold_change=True) for pair in [("c", "b"), ("b", "c")])
    assert up["effect"] == pytest.approx(np.log2(means["c"] / means["b"]))
    assert (down["effect"], down["r"], down["pval"]) == pytest.approx((-up["effect"], -up["r"], up["pval"]))
    assert (up["contrast"], down["contrast"]) == ("log2 fold change, c vs b", "log2 fold change, b vs c")


def test_a_difference_between_groups_of_one_size_has_the_t_interval(samples):
    oracle = stats.ttest_ind(samples["v"][1::2], samples["v"][::2]).confidence_interval()
    assert row_of(samples, phenotype="visit")[EFFECTS[1:]].tolist() == pytest.approx(list(oracle))


def test_pairs_have_the_paired_test_and_interval(samples):
    samples = samples[:24]
    late, early = samples["v"][1::2].to_numpy(), samples["v"][::2].to_numpy()
    row = row_of(samples, phenotype="visit", subject="pair", n_permutations=20_000)
    assert row[EFFECTS[1:]].tolist() == pytest.approx(list(stats.ttest_rel(late, early).confidence_interval()))
    exact = stats.permutation_test((late - early,), np.mean, permutation_type="samples").pvalue
    assert row["pval"] == pytest.approx(exact, abs=3 * np.sqrt(exact / 20_000) + 1e-4)
    row = row_of(samples, phenotype="visit", subject="pair", covariates="age", fold_change=True)
    oracle = smf.glm("v ~ visit + age + C(pair)", samples, family=sm.families.Poisson()).fit()
    assert row["effect"] == pytest.approx(oracle.params["visit[T.late]"] / np.log(2))


def test_replicates_count_as_their_subject_s_mean(samples):
    donors = samples.groupby("donor", sort=False)[["v", "age", "genotype"]].mean().set_axis(samples.index[::3])
    found, expected = (
        row_of(table, phenotype="genotype", covariates="age", **design).drop("contrast").astype(float)
        for table, design in [(samples, {"subject": "donor"}), (donors, {})]
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_three_groups_have_a_multiple_correlation_and_name_their_strongest_contrast(samples):
    row, oracle = row_of(samples, phenotype="arm"), smf.ols("v ~ arm", samples).fit()
    assert (row["r"], row["effect"]) == pytest.approx((np.sqrt(oracle.rsquared), oracle.params["arm[T.c]"]))
    assert row["contrast"] == "change, c vs a"
    assert row["pval"] < 0.05


def test_ordered_groups_are_steps_even_where_one_is_missing(samples):
    samples = samples[samples["stage"] != "II"]
    row = row_of(samples, phenotype="stage")
    assert row["effect"] == pytest.approx(stats.linregress(samples["stage"].cat.codes, samples["v"]).slope)
    assert row["contrast"] == "change, per step of stage"


def test_survival_has_the_cox_hazard_ratio_and_about_the_log_rank_p_value():
    rng = np.random.default_rng(0)
    samples = annotations(rng, 300)
    samples["v"] = (samples["age"] + 5 * rng.normal(size=300) > 0).astype(float)
    halves = [stats.CensoredData.right_censored(own["months"], ~own["died"]) for _, own in samples.groupby("v")]
    row = row_of(samples, phenotype="months", event="died")
    assert row["pval"] == pytest.approx(stats.logrank(*halves).pvalue, abs=0.03)
    assert np.sign(row["r"]) == np.sign(row["effect"]) == np.sign(stats.logrank(*halves[::-1]).statistic)

    as_text = row_of(samples.assign(died=samples["died"].astype(str)), phenotype="months", event="died")
    pd.testing.assert_series_equal(as_text, row)

    row = row_of(samples, phenotype="months", event="died", covariates="site")
    oracle = smf.phreg("months ~ v + site", samples, status=samples["died"].to_numpy()).fit()
    expected = samples["v"].std() * np.array([oracle.params[-1], *oracle.conf_int()[-1]])
    np.testing.assert_allclose(row[EFFECTS].astype(float), expected, atol=1e-5)


def test_a_formula_adjusts_as_its_columns_do_and_a_column_s_name_is_never_one(samples):
    samples = samples.assign(**{"age + 1": samples["age"] ** 2, "body mass": samples["week"].astype("Int64")})
    samples["site"] = samples["site"].astype("string")
    samples.loc[samples.index[0], "body mass"] = pd.NA
    columns = row_of(samples, phenotype="dose", covariates=["age", "age + 1", "site", "body mass"])
    for formula in ("~ poly(age, 2) + C(site) + `body mass`", ["age + np.square(age)", "site + `body mass`"]):
        pd.testing.assert_series_equal(row_of(samples, phenotype="dose", covariates=formula), columns, atol=1e-3)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_every_getter_serves_every_design_after_saving(design, tmp_path):
    rng = np.random.default_rng(0)
    adata, samples = planted(smooth_noise(rng, 40, 60), types=list("AB") * 20, annotations=annotations(rng))
    cpm.tl.associate(adata, samples, **design, n_permutations=99)
    adata.write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    totals = cpm.get.association_totals(saved)
    means = adata.obsm["cpm"].groupby(adata.obs["type"], observed=True).mean().T
    expected = cpm.tl.associate_table(means, samples, **design, n_permutations=99)
    pd.testing.assert_frame_equal(
        totals, expected, check_names=False, check_index_type=False, check_categorical=False, atol=1e-4
    )
    bins = cpm.get.association_bins(saved, group="A", n_bins=3)
    for table in (totals, bins, cpm.get.association_trend(saved), cpm.get.association_shapes(saved)):
        np.testing.assert_allclose(table["fdr"], stats.false_discovery_control(table["pval"]), rtol=1e-12)


def test_discoveries_hardly_depend_on_the_seed():
    rng = np.random.default_rng(0)
    y = rng.normal(size=60)
    values = smooth_noise(rng, 600, 60)
    values -= np.outer(values @ stats.zscore(y) / 60, stats.zscore(y))
    # The links fade across the threshold, where the least noise in the null moves the most cells.
    adata, samples = planted(values + np.outer(np.linspace(0, 0.9, 600), y), annotations={"y": y})
    counts = [
        (cpm.tl.associate(adata, samples, "y", rng=seed, copy=True).obs["cpm_y_fdr"] <= 0.05).sum() for seed in range(5)
    ]
    assert 60 < min(counts) <= max(counts) < 540
    assert np.ptp(counts) <= 0.03 * 600


def test_the_controls_are_the_baseline_whatever_their_label():
    adata, bulk = fitted_pbmc(relative=True)
    bulk.obs["status"] = np.where(bulk.obs["group"] == "control", "control", "case")
    cpm.tl.associate(adata, bulk, "status")
    values, is_case = cpm.get.abundance(adata), (bulk.obs["status"] == "case").astype(float)
    np.testing.assert_allclose(adata.obs["cpm_status_r"], values.astype(float).corrwith(is_case, axis=1), atol=1e-5)
    fractions = cpm.get.fractions(adata)
    means = fractions.groupby(bulk.obs["status"]).mean()
    for table in (cpm.get.association_totals(adata), cpm.tl.associate_table(fractions, bulk, "status")):
        np.testing.assert_allclose(table["effect"], np.log2(means.loc["case"] / means.loc["control"]), atol=1e-5)
        assert set(table["contrast"]) == {"log2 fold change, case vs control"}
    table = cpm.tl.associate_table(fractions, bulk, "status", contrast=("control", "case"))
    assert set(table["contrast"]) == {"log2 fold change, control vs case"}


def test_a_state_that_one_group_lacks_has_a_test_but_no_fold_change(samples):
    row = row_of(samples.assign(v=samples["v"] * (samples["visit"] == "late")), phenotype="visit", fold_change=True)
    assert row["pval"] < 0.001
    assert row[[*EFFECTS, "contrast"]].isna().all()


def test_too_few_subjects_for_any_discovery_are_pointed_out(samples):
    with pytest.warns(UserWarning, match="With 4 subjects, no p-value can fall below 0.12"):
        assert row_of(samples[:8], phenotype="visit", subject="pair")["pval"] > 0.1


@pytest.mark.parametrize(
    ("design", "error", "message"),
    [
        ({"phenotype": "arm", "contrast": ("c", "d")}, KeyError, "'d' is not in .* Choose from"),
        ({"phenotype": "arm", "contrast": (["a", "b"], "c")}, ValueError, r"as \(tested, baseline\)"),
        ({"phenotype": "arm", "contrast": "ab"}, ValueError, r"as \(tested, baseline\)"),
        ({"phenotype": "arm", "contrast": ("a", "a")}, ValueError, r"as \(tested, baseline\)"),
        ({"phenotype": "arm", "covariates": "I(arm == 'a')"}, ValueError, "explained in part"),
        ({"phenotype": "dose", "covariates": "age + sitee"}, KeyError, "Choose from: 'site'"),
        ({"phenotype": "dose", "covariates": "age + (site"}, ValueError, "neither a column nor a usable formula"),
        ({"phenotype": "dose", "covariates": "v ~ age"}, ValueError, "covariates only"),
        ({"phenotype": "dose", "covariates": "age + (1 | donor)"}, ValueError, "subject="),
        ({"phenotype": "dose", "covariates": "log(age)"}, ValueError, "no finite value in samples"),
        ({"phenotype": "dose", "covariates": "log(site)"}, ValueError, "usable formula"),
        ({"phenotype": "dose", "subject": ["donor"]}, TypeError, "subject must be the name of a column"),
        ({"phenotype": "genotype", "subject": "genotype"}, ValueError, "names 2 subject"),
        ({"phenotype": "months", "event": "arm"}, ValueError, "True or 1 where it happened"),
        ({"phenotype": "age", "event": "died"}, ValueError, "not negative"),
        ({"phenotype": "months", "event": "died", "samples": {"died": False}}, ValueError, "happened in 0"),
        ({"phenotype": "months", "event": "died", "subject": "donor"}, ValueError, "one outcome"),
        ({"phenotype": "months", "event": "died", "contrast": (1, 2)}, ValueError, "Leave out contrast"),
    ],
)
def test_a_bad_design_is_refused_with_its_cause(samples, design, error, message):
    with pytest.raises(error, match=message) as caught:
        row_of(samples, **design)
    assert isinstance(caught.value, cpm.InputError)
