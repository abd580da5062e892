"""Types, positions, controls and other arguments."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpm
from data.study import FRACTIONS, SAMPLES, assert_refused, assert_same_map, bulk, cells, fit


def assert_valid(adata):
    values = cpm.get.abundance(adata).to_numpy()
    assert np.isfinite(values).all()
    assert values.any()
    if adata.uns["cpm"]["method"] == "density":
        assert values.min() >= 0
        np.testing.assert_allclose(values.sum(axis=0), 1, rtol=1e-4)


def test_unusable_cells_hold_nan(method):
    adata = cells()
    adata.X[[0, 50]] = 0
    adata.obs.loc["c3", "cell_type"] = np.nan
    adata.obsm["X_state"][[4, 60, 119], 0] = np.inf, np.nan, -np.inf
    kept = ~np.isin(np.arange(120), [0, 50, 3, 4, 60, 119])
    expected = fit(method, adata[kept].copy()).obsm["cpm"].reindex(adata.obs_names)
    assert_same_map(fit(method, adata), expected)
    inputs = adata.uns["cpm"]["inputs"]
    assert [inputs[f"n_without_{what}"] for what in ("counts", "type", "position")] == [2, 1, 3]


def test_a_type_without_counts_is_left_out(method):
    adata = cells()
    adata.X[:40] = 0
    samples = ad.AnnData(adata.X[40:].reshape(40, 2, -1).sum(axis=0) + adata.X.sum(axis=0), var=adata.var)
    expected = fit(method, adata[40:].copy(), samples).obsm["cpm"].reindex(adata.obs_names)
    assert_same_map(fit(method, adata, samples), expected)
    assert adata.uns["cpm"]["groups"].tolist() == ["Mono", "T"]


def test_one_sample(method):
    assert_valid(fit(method, samples=bulk()[:1].copy()))
    assert_refused(ValueError, "only sample is the control", method, samples=bulk()[:1].copy(), control="s0")


def test_one_type(method):
    adata = cells()
    adata.obs["cell_type"] = "same"
    assert_valid(fit(method, adata))
    assert_same_map(fit(method, groupby=None), adata)


@pytest.mark.filterwarnings("ignore:Poor fit")
@pytest.mark.parametrize("n_cells", range(1, 7))
def test_a_small_type(method, n_cells):
    assert_valid(fit(method, cells()[: 80 + n_cells].copy()))


def test_unused_categories(method):
    adata = cells()
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.set_categories(["none", "B", "Mono", "nor this", "T"])
    assert_same_map(fit(method, adata))


@pytest.mark.parametrize("rows", [slice(None), slice(40), slice(30)])
def test_identical_positions(method, rows):
    adata = cells()
    adata.obsm["X_state"][rows] = 1
    assert_valid(fit(method, adata))


@pytest.mark.parametrize("n_columns", [1, 2, 3, 50])
def test_dimensions(method, n_columns):
    adata = cells()
    adata.obsm["X_state"] = np.column_stack([adata.obs["time"], np.random.default_rng(0).normal(0, 0.02, (120, 49))])[
        :, :n_columns
    ]
    assert_valid(fit(method, adata))
    if method == "density":
        np.testing.assert_allclose(cpm.get.fractions(adata), FRACTIONS, atol=0.04)


def test_forms_of_the_state_space(method):
    adata = cells()
    state = adata.obsm["X_state"]
    adata.obsm.update(table=pd.DataFrame(state, adata.obs_names), sparse=sparse.csr_matrix(state), first=state[:, :1])
    for name in ("state", "table", "sparse"):
        assert_same_map(fit(method, adata, use_rep=name))
    assert_same_map(fit(method, use_rep="time"), fit(method, adata, use_rep="first"))


def test_a_list_of_columns_is_a_state_space(method):
    adata = cells()
    adata.obs[["first", "second"]] = adata.obsm["X_state"]
    summary = cpm.tl.summarize(adata, use_rep=["first", "second"], groupby="cell_type", method=method)
    for reference in (summary, adata):
        assert_same_map(fit(method, reference, use_rep=("first", "second")))
    np.testing.assert_allclose(cpm.tl.extrapolate(adata, adata), adata.obsm["cpm"], rtol=1e-3, atol=1e-6)


def test_the_default_space_is_the_pca(method):
    adata = cells()
    adata.obsm["X_pca"] = adata.obsm.pop("X_state")
    assert_same_map(fit(method, adata, use_rep=None))


@pytest.mark.parametrize(("key", "use_rep"), [("X_state", None), ("X_pca", [])])
def test_types_alone(key, use_rep):
    adata = cells()
    adata.obsm = {key: adata.obsm["X_state"]}
    fit("density", adata, use_rep=use_rep)
    np.testing.assert_allclose(cpm.get.fractions(adata), FRACTIONS, atol=0.06)
    np.testing.assert_allclose(adata.obsm["cpm"].groupby(adata.obs["cell_type"], observed=True).std(), 0, atol=1e-7)


def test_mean_profiles_are_a_reference():
    means = cells().to_df().groupby(cells().obs["cell_type"].astype(str)).mean()
    adata = ad.AnnData(means, obs=pd.DataFrame({"cell_type": means.index}, means.index))
    fit("density", adata, use_rep=None, scale="linear")
    np.testing.assert_allclose(cpm.get.fractions(adata), FRACTIONS, atol=0.06)


def test_another_tissue_fits_poorly(method):
    samples = bulk()
    samples.X[5] = np.random.default_rng(0).permutation(samples.X[5])
    with pytest.warns(UserWarning, match="Poor fit in 1 of 6 samples: 's5'"):
        table = fit(method, samples=samples).uns["cpm"]["samples"]
    assert table["poor_fit"].tolist() == [False] * 5 + [True]


def test_a_foreign_type_with_its_own_markers_is_unknown():
    samples = bulk()
    samples.X[4, np.argsort(samples.X.sum(axis=0))[:20]] += samples.X[4].sum() / 60
    adata = fit("density", samples=samples)
    np.testing.assert_allclose(adata.uns["cpm"]["samples"]["unknown"], [0, 0, 0, 0, 0.25, 0], atol=0.06)
    np.testing.assert_allclose(cpm.get.fractions(adata), FRACTIONS, atol=0.03)


IS_CONTROL = np.arange(6) < 2


@pytest.mark.parametrize(
    "control",
    [
        {"arm": "pbs"},
        {"arm": ["pbs", "flu"], "day": 0},
        ("s1", "s0"),
        {"s0", "s1"},
        pd.Index(["s0", "s1"]),
        IS_CONTROL.tolist(),
        pd.Series(IS_CONTROL),
        pd.Series(IS_CONTROL, SAMPLES)[::-1],
        pd.Series([True, True, None], SAMPLES[:3], "boolean"),
    ],
)
def test_forms_of_control(method, control):
    adata = fit(method, control=control)
    assert adata.uns["cpm"]["samples"]["control"].tolist() == IS_CONTROL.tolist()
    assert_same_map(adata, fit(method, control=IS_CONTROL))


@pytest.mark.parametrize("control", [[5, 4], ["5", "4"], pd.Series(np.arange(6) >= 4)])
def test_integer_names_are_names_and_not_positions(control):
    adata = fit("density", samples=bulk().to_df().set_axis([5, 4, 3, 2, 1, 0]), control=control)
    assert adata.uns["cpm"]["samples"]["control"].tolist() == IS_CONTROL.tolist()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"control": {"arm": "PBS"}}, KeyError, "'PBS'.*'pbs'"),
        ({"control": {"group": "pbs"}}, KeyError, "'group'.*'arm'"),
        ({"control": {"arm": "pbs", "day": 2}}, ValueError, "empty"),
        ({"control": ["s0", "s9"]}, KeyError, "'s9'"),
        ({"control": [True, False]}, ValueError, "2 entries"),
        ({"control": [1, 1, 0, 0, 0, 0]}, TypeError, "astype"),
        ({"use_rep": "X_stat"}, KeyError, "'X_state'"),
        ({"use_rep": None, "groupby": None}, TypeError, "nothing to estimate"),
        ({"use_rep": ["time", "tme"]}, KeyError, "'tme' is not in adata.obs"),
        ({"use_rep": np.zeros((120, 2))}, TypeError, "takes names"),
        ({"use_rep": "cell_type"}, TypeError, "must hold numbers"),
        ({"groupby": "celltype"}, KeyError, "'cell_type'"),
        ({"layer": "counts"}, KeyError, "adata.layers"),
        ({"bulk_layer": "counts"}, KeyError, "bulk_layer"),
        ({"use_raw": True}, ValueError, "raw is empty"),
        ({"scale": "log"}, ValueError, "scale must be"),
        ({"key_added": "a/b"}, ValueError, "cannot be saved"),
        ({"key_added": "X_state"}, ValueError, "not a cpm result"),
        ({"max_map_bytes": -1}, ValueError, "max_map_bytes"),
        ({"rng": -1}, ValueError, "rng"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"n_neighbours": 3}, TypeError, "n_neighbours"),
    ],
)
def test_bad_arguments(method, options, error, message):
    assert_refused(error, message, method, **options)


def test_unknown_method():
    assert_refused(ValueError, "method must be", "nnls")


def test_a_failed_call_keeps_the_earlier_result():
    assert_refused(KeyError, "no size for 'T'", "density", fit("density"), cell_sizes={"B": 1, "Mono": 1})
