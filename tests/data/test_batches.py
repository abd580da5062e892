"""Donors and batches reach the estimator as codes without gaps."""

import numpy as np
import pandas as pd
import pytest

import cpm
from cpm._inputs.batches import sample_batches
from cpm._inputs.cells import read_cells
from data import study


def test_codes_have_no_gaps_among_the_used_cells():
    adata = study.cells(2)
    adata.obs["cell_type"] = ["B", None, "B", "T", "T", "T"]
    adata.obs["donor"] = ["c", "b", None, "a", None, "c"]
    adata.obs["study"] = pd.Categorical(["z", None, "z", "x", "y", "y"], ["w", "x", "y", "z"])
    cells, _ = read_cells(adata, "X_state", "cell_type", "donor", "study")
    assert cells.donors[cells.used].tolist() == [2, 0, 1, 0, 2]
    assert cells.batches[cells.used].tolist() == [2, 2, 0, 1, 1]
    fewer = cells.without(np.arange(6) == 3)
    assert fewer.donors[fewer.used].tolist() == [1, 0, 0, 1]
    assert fewer.batches[fewer.used].tolist() == [1, 1, 0, 0]
    plain, _ = read_cells(adata, "X_state", "cell_type")
    assert plain.donors.tolist() == plain.batches.tolist() == [0] * 6


def test_bulk_batches_are_aligned_by_name():
    obs = study.bulk().obs
    for given in ("arm", obs["arm"][::-1], {**obs["arm"].to_dict(), "other": "a"}):
        assert sample_batches(obs, given).tolist() == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("density", {"donor": "who"}, r"'who' is not in adata.obs \(donor\)"),
        ("density", {"batch": "patchy"}, "no batch for cells 'c0'"),
        ("density", {"batch": "time"}, "1,002 batches"),
        ("density", {"bulk_batch": "site"}, "'site' is not in"),
        ("density", {"bulk_batch": {"s0": "a"}}, "no batch for samples 's1'"),
        ("density", {"bulk_batch": ["a"] * 6}, "by sample name, not list"),
        ("svr", {"donor": "cell_type", "batch": "cell_type"}, "Leave out donor and batch"),
        ("svr", {"bulk_batch": "arm"}, "Leave out bulk_batch"),
    ],
)
def test_bad_labels_are_refused(method, options, message):
    adata = study.cells(334)
    adata.obs["patchy"] = [None, *"a" * 1001]
    study.assert_refused(cpm.InputError, message, method, adata, **options)


@pytest.mark.parametrize("second", [np.arange(120) % 2 == 1, np.arange(120) < 60])
def test_batches_may_be_scaled_differently(second):
    adata = study.cells()
    adata.obs["study"] = second
    adata.X[second] *= 2.7
    assert study.fit("density", adata, batch="study").uns["cpm"]["inputs"]["cell_sizes"] == "row totals"


def test_a_summary_keeps_its_donors_and_batches():
    adata = study.cells()
    adata.obs["donor"], adata.obs["study"] = np.arange(120) % 3, np.arange(120) % 2
    summary = cpm.tl.summarize(adata, **study.WHERE, donor="donor", batch="study")
    params = study.fit("density", summary, bulk_batch="arm").uns["cpm"]["params"]
    assert [params[name] for name in ("donor", "batch", "bulk_batch")] == ["donor", "study", "arm"]
    for changed in ({"donor": "study"}, {"batch": "donor"}):
        with pytest.raises(cpm.InputValueError, match="was summarised with"):
            study.fit("density", summary, **changed)
