"""The floor that the default estimator must keep on mixtures of real cells, and on measured cohorts."""

import warnings

import pandas as pd
import pytest

from benchmarks.accuracy.mixtures import score_cells
from benchmarks.accuracy.studies import find_studies, score_study


@pytest.fixture(scope="module")
def mixtures(shared):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Poor fit")
        return pd.DataFrame(
            {path.stem: score_cells(path, [0]) for path in (shared / "data" / "cells").glob("*.h5ad")}
        ).T


@pytest.fixture(scope="module")
def peers(shared):
    table = pd.read_csv(shared / "tools" / "peer_scores.csv")
    return table[~table["tool"].isin(["sketch", "flat map"])].drop(columns="tool").groupby("data")


def test_mixtures(mixtures, peers):
    assert (mixtures["state_r"] > peers["state_r"].max()[mixtures.index]).all()
    assert (mixtures.mean()[["state_r", "cohort_r", "type_r"]] >= [0.76, 0.75, 0.93]).all()
    assert mixtures["shape_error"].mean() <= 0.14


@pytest.mark.filterwarnings("ignore:Poor fit")
def test_measured_cohorts(shared, peers):
    studies = find_studies(shared / "data" / "measured")
    scores = pd.DataFrame({name: score_study(study) for name, study in studies.items()}).T
    mixed = ["hoek", "finotello", "lines"]
    assert (scores["type_rmse"][mixed] < peers["type_rmse"].min()[mixed]).all()
    assert (scores["type_r"][mixed] > peers["type_r"].max()[mixed] - 0.01).all()
    assert scores["purity"]["sorted"] > peers["purity"].max()["sorted"]


def test_coverage(mixtures):
    coverage = mixtures[["region_cover", "type_cover"]]
    assert coverage.mean().between(0.85, 0.95).all()
    assert coverage.min().min() >= 0.75
