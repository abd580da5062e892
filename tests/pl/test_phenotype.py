import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import cpm
from tl.designs import annotations
from tl.planted import fitted_pbmc


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    return annotations(rng).assign(v=rng.random(60))


def test_groups_get_boxes_and_points_under_their_own_names(samples):
    samples["arm"] = samples["arm"].replace("b", "$b_$")
    ax = cpm.pl.phenotype(samples["v"], samples, "arm")
    x, y = ax.collections[0].get_offsets().T
    np.testing.assert_allclose(y, samples["v"])
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$b_\$", "a", "c"]
    np.testing.assert_array_equal(x.round(), samples["arm"].map({"$b_$": 0, "a": 1, "c": 2}))
    medians = [line.get_ydata()[0] for line in ax.lines if len(line.get_ydata()) == 2 and np.ptp(line.get_ydata()) == 0]
    np.testing.assert_allclose(medians, samples.groupby("arm")["v"].median())
    assert ax.get_title() == f"v\np = {cpm.tl.associate_table(samples['v'], samples, 'arm')['pval'].item():.2g}"


def test_a_measurement_gets_a_scatter_and_its_line(samples):
    ax = cpm.pl.phenotype(samples["v"][::-1], samples, "dose", covariates="age")
    np.testing.assert_allclose(ax.collections[0].get_offsets(), samples[["dose", "v"]])
    line, (x, y) = stats.linregress(samples["dose"], samples["v"]), ax.lines[0].get_data()
    np.testing.assert_allclose(y, line.intercept + line.slope * x)
    assert "adjusted p" in ax.get_title()


def test_a_line_joins_each_pair(samples):
    ax = cpm.pl.phenotype(samples["v"], samples, "visit", subject="pair", contrast=("early", "late"))
    np.testing.assert_allclose(np.array(ax.collections[1].get_segments())[:, ::-1, 1].ravel(), samples["v"])


def test_survival_gets_kaplan_meier_curves_of_the_halves(samples):
    ax = cpm.pl.phenotype(samples["v"], samples, "months", event="died")
    for line, (_, half) in zip(ax.lines[::2], samples.groupby(samples["v"] > samples["v"].median()), strict=True):
        oracle = SurvfuncRight(half["months"], half["died"])
        np.testing.assert_allclose(np.interp(oracle.surv_times, *line.get_data()), oracle.surv_prob, atol=1e-12)


def test_effects_get_a_row_each_with_their_contrast(samples):
    values = samples[["v"]].assign(b=samples["v"] + (samples["arm"] == "b"), c=samples["v"] + (samples["arm"] == "c"))
    table = cpm.tl.associate_table(values[["b", "c"]], samples, "arm")
    ax = cpm.pl.association(table)
    np.testing.assert_allclose(
        np.array(ax.collections[1].get_segments())[..., 0], table[["effect_lower", "effect_upper"]]
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b: b vs a", "c: c vs a"]


def test_the_controls_average_to_no_change_against_themselves():
    adata, _ = fitted_pbmc(relative=True)
    for within in (None, "type"):
        controls, _ = cpm.pl.embedding(adata, "umap", average="group", within=within)
        np.testing.assert_allclose(controls.collections[0].get_array(), 0, atol=1e-5)
        ax = cpm.pl.trajectory(adata, "trajectory", groups="Monocytes", by="group", kind="lines", within=within)
        np.testing.assert_allclose(ax.lines[0].get_ydata(), 0, atol=1e-5)


def test_maps_are_drawn_within_types_and_compartments():
    adata, bulk = fitted_pbmc()
    ax = cpm.pl.embedding(adata, "umap", average=True, within=["B cells", "Monocytes"])
    inside = ax.collections[0].get_array()
    assert (len(inside), inside.sum()) == ((adata.obs["cell_type"] != "T and NK cells").sum(), pytest.approx(1, 1e-4))
    ratios = cpm.pl.embedding(adata, "umap", average=True, within="type").collections[0].get_array()
    np.testing.assert_allclose(
        adata.obs.assign(ratio=ratios).groupby("cell_type", observed=True)["ratio"].mean(), 1, 1e-4
    )
    options = {"within": "type", "samples": bulk.obs_names[:1]}
    ax = cpm.pl.trajectory(adata, "trajectory", groups="Monocytes", **options)
    expected = cpm.get.bins(adata, "trajectory", group="Monocytes", **options).iloc[0].dropna()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected)
    assert "within" in ax.get_ylabel()
