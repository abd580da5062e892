import numpy as np
import pytest

import cpm
from tissue import Tissue

QUICK = {"use_rep": "state", "groupby": "type", "n_splits": 1, "n_samples": 6}


def test_a_rare_type_is_skipped_unless_it_is_asked_for():
    cells = Tissue(n_genes=200).reference(60)[:125].copy()
    with pytest.warns(UserWarning, match="Skipped 1 of 3 types.*Too few cells to split 't2'"):
        scores = cpm.tl.evaluate(cells, **QUICK, design="gradual")
    assert set(scores["group"]) == {"t0", "t1"}
    with pytest.raises(cpm.InputValueError, match=r"Too few cells to split 't2'.*in groups \('t0'\)"):
        cpm.tl.evaluate(cells, **QUICK, groups=["t0", "t2"])


def test_the_default_designs_include_strong_shifts():
    cells = Tissue(n_genes=200).reference(100)

    def misplaced_by_a_flat_map(**options):
        return cpm.tl.evaluate(cells, **QUICK, methods="null", **options)["state_error"].to_numpy()

    assert (misplaced_by_a_flat_map(design="strong") > 1.5 * misplaced_by_a_flat_map(design="gradual")).all()
    np.testing.assert_array_equal(
        misplaced_by_a_flat_map(), misplaced_by_a_flat_map(design=["subtype", "gradual", "strong"])
    )
