"""The floor that the default estimator must keep on mixtures of real cells, and on measured cohorts."""

import warnings

import pandas as pd
import pytest
from anndata import read_h5ad

from benchmarks.accuracy.fitting import fit_blind
from benchmarks.accuracy.mixtures import score_cells
from benchmarks.accuracy.studies import find_studies, score_study
from cpm._density import constants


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


def test_a_mild_cohort_gets_no_peaks_at_the_ends(shared, monkeypatch):
    path = shared / "data" / "cells" / "blood_1d.h5ad"
    ours = score_cells(path, [0, 1, 2])["shape_error"]
    monkeypatch.setattr(constants, "BREADTH_COST", 0)
    assert ours < 0.2 < 0.24 < score_cells(path, [0, 1, 2])["shape_error"]


@pytest.fixture(scope="module")
def studies(shared):
    found = {
        name: study for part in ("measured", "studies") for name, study in find_studies(shared / "data" / part).items()
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Poor fit")
        warnings.filterwarnings("error", "The fit did not converge")
        return pd.DataFrame({name: score_study(study) for name, study in found.items()}).T


def test_measured_cohorts(studies, peers):
    mixed = ["hoek", "finotello", "lines"]
    assert (studies["type_rmse"][mixed] < peers["type_rmse"].min()[mixed]).all()
    assert (studies["type_r"][mixed] > peers["type_r"].max()[mixed] - 0.01).all()
    assert studies["purity"]["sorted"] > peers["purity"].max()["sorted"]


def test_real_studies(studies):
    means = studies.mean()
    assert (means[["state_error", "type_error", "poor_fit"]] <= [0.25, 0.15, 0.1]).all()
    assert (means[["state_r", "type_r", "cover"]] >= [0.8, 0.73, 0.85]).all()
    assert studies["cover"].min() >= 0.65
    assert studies["width"].median() <= 0.22


@pytest.mark.parametrize("name", ["malaria", "erythroid", "embryo", "leukaemia"])
def test_the_unit_of_a_real_study_hardly_moves_its_map(shared, name):
    cells, bulk = (read_h5ad(shared / "data" / "studies" / f"{file}.h5ad") for file in (f"{name}_cells", name))
    first, *others = (fit_blind(cells, bulk.to_df() * unit, use_donors=True)[0].obsm["cpm"] for unit in (1, 1.7, 3.1))
    assert max((first - other).abs().sum().max() / 2 for other in others) < 0.02


def test_coverage(mixtures):
    coverage = mixtures[["region_cover", "type_cover"]]
    assert coverage.mean().between(0.85, 0.97).all()
    assert coverage.min().min() >= 0.75
