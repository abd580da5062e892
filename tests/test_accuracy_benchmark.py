"""The benchmark's scores, on maps whose right scores are known."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import cpm
from benchmarks.accuracy import mixing, mixtures, studies
from benchmarks.accuracy.__main__ import main


def test_study_scores_of_a_small_map():
    cells = AnnData(obs=pd.DataFrame({"cell_type": ["A", "A", "B"], "label": ["a1", "a2", "b"]}, list("xyz")))
    bulk = AnnData(obs=pd.DataFrame(index=["s1", "s2", "unmeasured"]))
    bulk.obsm["truth"] = pd.DataFrame({"A": [0.5, 0.6, np.nan], "B": [0.5, 0.4, np.nan]}, bulk.obs_names)
    bulk.obsm["labels"] = pd.DataFrame({"a1": [0.1, 0.3, np.nan], "a2": [0.4, 0.3, np.nan]}, bulk.obs_names)
    abundance = pd.DataFrame([[0.2, 0.2, 1], [0.2, 0.6, 0], [0.6, 0.2, 0]], cells.obs_names, bulk.obs_names)
    assert studies.score_map(abundance, cells, bulk) == pytest.approx(
        {"type_error": 0.15, "type_r": 1, "type_rmse": 0.025**0.5, "state_error": 0.275, "state_r": -1}
    )


@pytest.mark.parametrize("change", mixing.CHANGES)
def test_the_true_weights_score_well_and_a_flat_map_does_not(change):
    mixture = mixing.mix(cpm.datasets.pbmc()[0], mixing.CHANGES[change], np.random.default_rng(0))
    np.testing.assert_allclose(mixture.fractions.sum(axis=(1, 2)), 1)
    true, flat = (
        mixtures.score_types(values, mixture).mean() for values in (mixture.weights, np.ones_like(mixture.weights))
    )
    assert true["state_r"] == pytest.approx(1)
    assert abs(flat["state_r"]) < 0.01


def test_the_command_prints_our_scores_beside_the_peers(tmp_path, capsys):
    cells, bulk = cpm.datasets.pbmc()
    bulk.obsm["truth"] = bulk.obsm["true_fractions"]
    cells.write_h5ad(tmp_path / "blood_cells.h5ad")
    bulk.write_h5ad(tmp_path / "blood.h5ad")
    (tmp_path / "peers.csv").write_text("data,tool,type_error\nblood,other,0.5\n")
    main(["--studies", str(tmp_path), "--peers", str(tmp_path / "peers.csv")])

    cpm.tl.deconvolve(cells, bulk, use_rep="X_state", groupby="cell_type")
    error = (cpm.get.fractions(cells) - bulk.obsm["truth"]).abs().sum(axis=1).mean() / 2
    assert f"| blood | {error:.3f} | 0.500 |" in capsys.readouterr().out
