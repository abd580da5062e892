import numpy as np
import pandas as pd
import pytest

import cpm
from tissue import Tissue, fitted

TISSUE = Tissue()
CELLS, BULK = TISSUE.reference(), TISSUE.cohort()


def test_intervals_cover_the_truth_and_stay_useful():
    covered, widths = [], []
    for seed in range(12):
        tissue = Tissue(seed=seed)
        bulk = tissue.cohort(8, seed)
        adata = fitted(tissue.reference(100, seed), bulk)
        adata.obs["upper"] = adata.obs["type"].where(adata.obs["state"] > 0.5)
        for groupby, truth in ((None, bulk.obsm["fractions"]), ("upper", bulk.obsm["upper_half"])):
            lower, upper = cpm.get.interval(adata, groupby=groupby)
            covered.append(((lower <= truth) & (truth <= upper)).to_numpy().mean())
            widths.append((upper - lower).to_numpy().mean())
    assert np.mean(covered) > 0.85
    assert np.mean(widths) < 0.2


@pytest.mark.parametrize(
    "options", [{}, {"control": ["s0", "s1"]}, {"independent": True}, {"method": "svr", "control": ["s0", "s1"]}]
)
def test_bounds_surround_the_table_that_they_are_named_for(options):
    adata, cells = fitted(CELLS, BULK, **options), ["c500", "c3", "c250"]
    pairs = [
        (cpm.get.interval(adata, group="t1", n_bins=4), cpm.get.bins(adata, group="t1", n_bins=4)),
        (cpm.get.interval(adata, cells=cells, samples=["s5"]), cpm.get.abundance(adata, cells=cells, samples=["s5"])),
        (cpm.get.interval(adata, "cells"), cpm.get.abundance(adata)),
    ]
    for (lower, upper), table in pairs:
        assert ((lower < table) & (table < upper)).all(axis=None)


def test_a_column_that_repeats_the_types_gives_their_bounds():
    adata = fitted(CELLS, BULK)
    for ours, expected in zip(cpm.get.interval(adata, groupby="type"), cpm.get.interval(adata), strict=True):
        pd.testing.assert_frame_equal(ours, expected, check_column_type=False, check_categorical=False)


def test_an_absent_type_may_be_zero():
    bulk = TISSUE.bulk([[0.5, 0.5, 0], [0.3, 0.4, 0.3], [0.7, 0.3, 0], [0.2, 0.4, 0.4]], np.zeros((4, 3)))
    lower, upper = (table["t2"] for table in cpm.get.interval(fitted(CELLS, bulk)))
    assert lower["s0"] == 0
    assert upper[["s0", "s2"]].max() < 0.02
    assert lower[["s1", "s3"]].min() > 0.2


def test_a_higher_level_is_wider():
    adata = fitted(CELLS, BULK)
    narrow, wide = (cpm.get.interval(adata, level=level) for level in (0.5, 0.99))
    assert ((wide.lower < narrow.lower) & (narrow.upper < wide.upper)).all(axis=None)


def test_the_shared_error_cancels_in_a_fold_change():
    absolute, relative = fitted(CELLS, BULK), fitted(CELLS, BULK, control=list(BULK.obs_names[:8]))
    first, second = (cpm.get.interval(adata, group="t0", n_bins=1) for adata in (absolute, relative))
    assert ((second.upper - second.lower) < np.log2(first.upper / first.lower) / 1.5).all(axis=None)


def test_left_out_cells_and_empty_bins_are_nan():
    cells = CELLS.copy()
    cells.obs.loc["c0", "state"] = np.nan
    cells.obs["gap"] = np.where(cells.obs["state"] > 0.5, 10.0, 0.0)
    adata = fitted(cells, BULK)
    assert cpm.get.interval(adata, "cells").lower.isna().any(axis=1).tolist() == [True] + [False] * 599
    assert cpm.get.interval(adata, along="gap", group="t1", n_bins=3).upper.isna().all().tolist() == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"level": 90}, "probability"), ({"of": "type"}, "groupby="), ({"groupby": "type", "cells": ["c1"]}, "one of")],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(ValueError, match=words):
        cpm.get.interval(fitted(CELLS, BULK), **arguments)


def test_a_lone_control_is_exactly_itself():
    adata = fitted(CELLS, BULK, control=["s0"])
    for bounds in (
        cpm.get.interval(adata, "cells", samples=["s0"]),
        cpm.get.interval(adata, group="t0", samples=["s0"]),
    ):
        np.testing.assert_allclose(bounds, 0, atol=1e-5)


def test_measured_sizes_narrow_the_intervals():
    bulk, level = BULK.to_df(), np.asarray(CELLS.X.mean(axis=0)).ravel()
    sizes = pd.Series(np.asarray(CELLS.X.sum(axis=1)).ravel()).groupby(CELLS.obs["type"].to_numpy()).mean()
    like, unlike, measured = (
        np.subtract(*cpm.get.interval(fitted(CELLS, samples, **options))[::-1]).mean(axis=None)
        for samples, options in ((bulk, {}), (bulk * level**-0.4, {}), (bulk * level**-0.4, {"cell_sizes": sizes}))
    )
    assert max(like, measured) < 0.75 * unlike


def test_a_type_of_three_cells_has_wide_intervals():
    few = CELLS[np.r_[:3, 200:600]]
    lower, upper = (table["t0"] for table in cpm.get.interval(fitted(few, BULK)))
    assert ((lower <= BULK.obsm["fractions"][:, 0]) & (BULK.obsm["fractions"][:, 0] <= upper)).all()
    assert (upper - lower).mean() > 2 * np.subtract(*cpm.get.interval(fitted(CELLS, BULK))[::-1])["t0"].mean()
