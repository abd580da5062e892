import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse, stats

import cpm
from tl.planted import planted


@pytest.fixture(scope="module")
def cytometry():
    """In sicker mice, more events fall where both markers are high."""
    rng = np.random.default_rng(0)
    mice = pd.DataFrame({"loss": rng.random(20)}, [f"m{i}" for i in range(20)])
    mice["arm"] = np.where(mice["loss"] > 0.5, "infected", "control")
    mouse = rng.choice(20, 20_000, p=rng.dirichlet(np.full(20, 5)))
    markers = rng.uniform(0, 4, (len(mouse), 2))
    activated = rng.random(len(mouse)) < 0.3 * mice["loss"].to_numpy()[mouse]
    markers[activated] = rng.uniform(3, 4, (activated.sum(), 2))
    return pd.DataFrame(markers, columns=["CD64", "Ly6C"]).assign(mouse=mice.index[mouse]), mice


def test_shares_match_a_histogram_of_each_sample(cytometry):
    events, _ = cytometry
    shares = cpm.get.event_shares(events, ["CD64", "Ly6C"], sample="mouse", n_bins=4)
    limits = events[["CD64", "Ly6C"]].agg(["min", "max"]).T.to_numpy()
    for mouse, own in events.groupby("mouse"):
        counts = np.histogram2d(own["CD64"], own["Ly6C"], 4, limits)[0]
        np.testing.assert_allclose(shares.loc[mouse], counts.ravel() / len(own))
    assert shares.columns.names == ["CD64", "Ly6C"]


def test_the_planted_corner_is_the_only_positive_bin(cytometry):
    events, mice = cytometry
    shares = cpm.get.event_shares(events, ["CD64", "Ly6C"], sample="mouse", n_bins=4)
    table = cpm.tl.associate_table(shares, mice, "loss")
    np.testing.assert_allclose(table["r"], shares.corrwith(mice["loss"]))
    assert np.flatnonzero((table["r"] > 0) & (table["fdr"] < 0.05)).tolist() == [15]
    np.testing.assert_allclose(table["bootstrap_mean"], table["r"], atol=0.08)


def test_a_gate_between_groups_agrees_with_the_t_test(cytometry):
    events, mice = cytometry
    shares = cpm.get.event_shares(events, sample="mouse", gate={"CD64": (None, 0.1), "Ly6C": (2, None)})
    expected = events.eval("CD64 < 0.1 and Ly6C >= 2").groupby(events["mouse"]).mean()
    np.testing.assert_allclose(shares["gate"], expected)
    row = cpm.tl.associate_table(shares["gate"], mice, "arm", n_permutations=10_000).loc["gate"]
    oracle = stats.ttest_ind(*(expected[mice["arm"] == arm] for arm in ("infected", "control")))
    assert row["r"] * np.sqrt(18 / (1 - row["r"] ** 2)) == pytest.approx(oracle.statistic)
    assert row["pval"] == pytest.approx(oracle.pvalue, abs=0.02)


def test_events_may_be_an_anndata(cytometry):
    events = cytometry[0].rename(index=str)
    adata = AnnData(sparse.csr_matrix(events[["CD64"]]), events[["mouse", "Ly6C"]], pd.DataFrame(index=["CD64"]))
    tables = [cpm.get.event_shares(data, ["CD64", "Ly6C"], sample="mouse") for data in (adata, events)]
    pd.testing.assert_frame_equal(*tables)


def test_unusable_events_are_left_out():
    events = pd.DataFrame({"mouse": ["a", "a", "a", None, "b"], "x": [0, 1, np.nan, 1, np.inf]})
    np.testing.assert_equal(
        cpm.get.event_shares(events, "x", sample="mouse", n_bins=2).values, [[0.5] * 2, [np.nan] * 2]
    )


def test_a_table_and_a_map_give_the_same_statistics():
    rng = np.random.default_rng(0)
    adata, bulk = planted(rng.normal(size=(30, 20)), annotations={"y": rng.normal(size=20), "z": rng.normal(size=20)})
    cpm.tl.associate(adata, bulk, "y", covariates="z", n_permutations=1000)
    table = cpm.tl.associate_table(adata.obsm["cpm"].T.iloc[::-1], bulk, "y", covariates="z", n_permutations=1000)
    np.testing.assert_allclose(table[["r", "pval"]], adata.obs[["cpm_y_r", "cpm_y_pval"]], atol=2e-3)
    np.testing.assert_allclose(table["fdr"], stats.false_discovery_control(table["pval"]), rtol=1e-12)


def test_empty_and_incomplete_columns_are_nan_and_empty_samples_left_out():
    y = np.arange(8.0)
    table = pd.DataFrame({"good": y, "empty": 0.0, "unknown": np.nan, "partly": [np.nan, *y[1:]]})
    table.loc[7] = np.nan
    found = cpm.tl.associate_table(table, pd.DataFrame({"y": y}), "y")
    assert found.loc["good", "r"] == pytest.approx(1)
    assert found.iloc[1:].isna().all(axis=None)
    assert found.attrs["n_samples"] == 7


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "either one or two markers"),
        ({"markers": "CD64", "gate": {"CD64": (0, 1)}}, ValueError, "either one or two markers"),
        ({"markers": "CD46"}, KeyError, "Choose from: 'CD64'"),
        ({"markers": "mouse"}, TypeError, "must hold numbers"),
        ({"gate": {"CD64": (2, 1)}}, ValueError, "low below high"),
        ({"gate": {"CD64": 2}}, ValueError, "low below high"),
    ],
)
def test_bad_events_are_refused(cytometry, arguments, error, message):
    with pytest.raises(error, match=message):
        cpm.get.event_shares(cytometry[0], sample="mouse", **arguments)
