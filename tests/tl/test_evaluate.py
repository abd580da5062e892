import runpy
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpm
from cpm._inputs.disk import open_reference
from cpm.tl import _evaluate

WHERE = {"use_rep": "state", "groupby": "kind"}
QUICK = {"methods": "dcq", "n_splits": 2, "n_samples": 6, "n_controls": 3}
METHODS = ["density", "svr", "dcq", "cibersort", "linear_svr", "enrichment"]


@pytest.fixture
def cells():
    """In "clear" and "other", expression follows the state. In "hidden" it does not."""
    rng, n_cells, n_genes = np.random.default_rng(0), 360, 300
    kinds, state = np.arange(n_cells) % 3, rng.uniform(-1, 1, n_cells)
    slopes = rng.normal(size=(3, n_genes)) * [[1], [1], [0]]
    rates = np.exp(rng.normal(size=(3, n_genes))[kinds] + slopes[kinds] * state[:, None])
    names = pd.Categorical.from_codes(kinds, ["other", "clear", "hidden"])
    obs = pd.DataFrame({"kind": names, "state": state, "person": np.arange(n_cells) % 4}, map(str, range(n_cells)))
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), obs=obs)


@pytest.fixture
def trials(monkeypatch):
    """The trials that methods are given."""
    seen, estimate = [], _evaluate.estimate_map
    monkeypatch.setattr(
        _evaluate, "estimate_map", lambda method, trial, **rest: seen.append(trial) or estimate(method, trial, **rest)
    )
    return seen


@pytest.mark.parametrize("relative", [True, False])
def test_every_method_finds_a_clear_gradient(cells, relative):
    options = QUICK | {"methods": METHODS, "relative": relative, "platform_bias": 0.9 if relative else 0}
    scores = cpm.tl.evaluate(cells, **WHERE, **options, design="gradual", groups="clear").set_index("method")
    assert list(scores.index) == [*METHODS, "null"]
    # The published SVR is a method for relative profiles.
    assert (scores["state_r"].drop(["null"] if relative else ["null", "svr"]) > 0.6).all()
    assert scores.loc["null", ["state_r", "type_r", "map_r"]].tolist() == [0, 0, 0]
    assert scores.loc["density", "state_error"] < 0.75 * scores.loc["null", "state_error"]
    assert scores["state_error"].notna().sum() == 2


def test_a_state_that_expression_does_not_show_scores_near_the_null(cells):
    before = cells.copy()
    scores = cpm.tl.evaluate(cells, **WHERE, n_splits=3)
    state_r = scores[scores["method"] == "density"].set_index("group")["state_r"]
    assert list(state_r.index) == ["other", "clear", "hidden"]
    assert abs(state_r["hidden"]) < 0.2 < 0.7 < state_r["clear"]
    assert (list(cells.obsm), list(cells.uns), (cells.X != before.X).nnz) == ([], [], 0)
    pd.testing.assert_frame_equal(cells.obs, before.obs)


@pytest.mark.filterwarnings("error:The fit did not converge")
def test_shuffling_a_real_state_space_brings_it_to_the_null():
    adata, _ = cpm.datasets.pbmc()
    adata.obs["shuffled"] = np.random.default_rng(0).permutation(adata.obs["trajectory"].to_numpy())
    real, shuffled = (
        cpm.tl.evaluate(adata, use_rep=name, groupby="cell_type").groupby("method")["state_r"].mean()
        for name in ("trajectory", "shuffled")
    )
    assert abs(shuffled["density"] - shuffled["null"]) < 0.15
    assert real["density"] > 0.5


@pytest.mark.parametrize("options", [{}, {"donor": "person"}, {"max_cells": 150}, {"reference_size": 45}])
def test_no_mixed_cell_is_in_the_reference(cells, trials, options):
    # With a gene of its own for every cell, a sample shows exactly which cells it holds.
    tagged = ad.AnnData(sparse.identity(cells.n_obs, np.float32, "csr"), obs=cells.obs)
    cpm.tl.evaluate(tagged, **WHERE, **options, methods="null", n_splits=3)
    halves = [
        (np.flatnonzero(trial.reference.X.sum(axis=0)), np.flatnonzero(trial.bulk.X.sum(axis=0))) for trial in trials
    ]
    units = cells.obs["person"].to_numpy() if "donor" in options else np.arange(cells.n_obs)
    for (reference, mixed), trial in zip(halves, trials, strict=True):
        assert not set(units[reference]) & set(units[mixed])
        assert len(mixed) == options.get("max_cells", 360) // 2
        assert len(reference) == options.get("reference_size", len(mixed))
        assert not trial.bulk.obsm
    assert len(halves) == 9
    assert len({tuple(reference) for reference, _ in halves}) > 1


def test_thinning_keeps_the_composition_of_all_cells(cells, trials):
    cells.obs["kind"] = np.where(np.arange(360) < 300, "common", "rare")
    tagged = ad.AnnData(sparse.identity(360, np.float32, "csr"), obs=cells.obs)
    scores = cpm.tl.evaluate(tagged, **WHERE, methods="null", max_cells=80, type_noise=0, noise=0, platform_bias=0)
    assert scores["n_cells"].tolist() == [20, 20]
    assert trials[0].bulk.X[:, :300].sum() / trials[0].bulk.X.sum() == pytest.approx(300 / 360, abs=1e-3)


@pytest.mark.parametrize("kind", ["dense", "backed", "h5ad", "zarr", "dask"])
def test_every_kind_of_matrix_gives_the_same_scores(cells, kind, tmp_path):
    options = {**WHERE, **QUICK, "max_cells": 200}
    expected = cpm.tl.evaluate(cells, **options)
    if kind in ("dense", "dask"):
        cells.X = (
            cells.X.toarray() if kind == "dense" else pytest.importorskip("dask.array").from_array(cells.X, (50, -1))
        )
    else:
        (cells.write_zarr if kind == "zarr" else cells.write_h5ad)(tmp_path / "cells")
        cells = ad.read_h5ad(tmp_path / "cells", "r") if kind == "backed" else open_reference(tmp_path / "cells")
    pd.testing.assert_frame_equal(cpm.tl.evaluate(cells, **options), expected)


def test_scores_depend_on_the_seed_and_not_on_the_other_methods(cells):
    def dcq(**options):
        return cpm.tl.evaluate(cells, **WHERE, **QUICK | options).query("method == 'dcq'")["state_r"].tolist()

    assert dcq() == dcq(methods=["enrichment", "dcq"], n_jobs=1) != dcq(rng=1)


def test_one_group_per_type_sees_types_but_no_states(cells):
    scores = cpm.tl.evaluate(cells, **WHERE, **QUICK, granularity=1, design=["cell_type", "gradual"])
    scores = scores.query("method == 'dcq'")
    assert (scores["state_r"] == 0).all()
    assert (scores["type_r"] > 0.7).all()


def test_noise_settings_and_genes_reach_their_targets(cells, trials):
    def state_r(**options):
        return cpm.tl.evaluate(cells, **WHERE, **QUICK | options, groups="clear", design="gradual")["state_r"][0]

    assert max(state_r(noise=5), state_r(state_noise=5), state_r(depth=20)) < 0.6 < state_r()
    assert state_r(methods="svr", settings={"svr": {"n_neighbors": 1}}) < state_r(methods="svr")
    state_r(mask_var=np.arange(300) < 120)
    assert trials[-1].bulk.n_vars == trials[-1].reference.n_vars == 120


def test_a_rare_type_can_be_left_unscored(cells):
    cells.obs["kind"] = np.where(np.arange(360) < 5, "rare", cells.obs["kind"])
    with pytest.warns(UserWarning, match="Too few cells to split 'rare'"):
        assert "rare" not in set(cpm.tl.evaluate(cells, **WHERE, **QUICK)["group"])
    assert set(cpm.tl.evaluate(cells, **WHERE, **QUICK, groups=["clear", "other"])["group"]) == {"clear", "other"}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groups": "claer"}, KeyError, "'claer' is not in the cell types.*Choose from: 'clear'"),
        ({"donor": "site"}, ValueError, "at least two donors, but donor='site' has only 'lab'"),
        ({"donor": "kind"}, ValueError, "from different donors.*leave donor out"),
        ({"donor": "patient"}, KeyError, "'patient' is not in adata.obs"),
        ({"max_cells": 40}, ValueError, "Too few cells to split.*raise max_cells"),
        ({"reference_size": 20}, ValueError, "Too few cells to split.*raise reference_size"),
        ({"methods": ["density", "nnls"]}, ValueError, "methods must be one or more of"),
        ({"design": []}, ValueError, "design must be one or more of"),
        ({"design": "cell_type", "groupby": None}, ValueError, "at least two cell types"),
        ({"n_controls": 0}, ValueError, "n_controls must be an integer of at least 1"),
        ({"granularity": 0}, ValueError, "granularity must be"),
        ({"nois": 1}, TypeError, "Choose from: 'noise'"),
        ({"settings": {"n_neighbors": 5}}, ValueError, "settings has 'n_neighbors'"),
        ({"methods": "svr", "settings": {"svr": {"n_neighbors": 0}}}, ValueError, "n_neighbors must be"),
    ],
)
def test_impossible_designs_are_refused(cells, options, error, message):
    cells.obs["site"] = "lab"
    with pytest.raises(error, match=message):
        cpm.tl.evaluate(cells, **WHERE | options)


def test_the_benchmark_draws_its_figures_for_any_reference(cells, tmp_path, monkeypatch, capsys):
    cells.write_h5ad(tmp_path / "mine.h5ad")
    script = Path(__file__).parents[2] / "benchmarks" / "paper_figure.py"
    options = ["--use-rep", "state", "--groupby", "kind", "--donor", "person", "--methods", "dcq", "--seeds", "1"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name, "mine.h5ad", *options])
    runpy.run_path(str(script), run_name="__main__")
    assert "| Gradual, relative | `state_r` | 0." in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("*.png")} == {"mine_designs.png", "mine_sweeps.png"}
