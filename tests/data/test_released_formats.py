"""Files that a release wrote must open in every later one. Never regenerate them: add a folder for each new format."""

from pathlib import Path

import numpy as np
import pytest
from anndata import read_h5ad

import cpm
from cpm._results import migrations
from tissue import Tissue, fitted

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("name", ["format_1/density", "format_1/svr", "format_2/density"])
def test_a_stored_model_gives_the_map_and_the_bounds_that_were_stored_with_it(name):
    adata = read_h5ad(FOLDER / f"{name}.h5ad")
    np.testing.assert_allclose(cpm.get.abundance(adata), adata.obsm["cpm"], atol=1e-4)
    np.testing.assert_allclose(cpm.get.interval(adata, "cells").upper, adata.obsm["upper"], atol=1e-4)
    assert len(cpm.get.association_totals(adata, "dose")) == 2


@pytest.mark.parametrize("folder", ["format_1", "format_2"])
def test_a_stored_summary_maps_new_samples_as_its_cells_do(folder):
    tissue = Tissue(2, 120)
    reference, bulk = read_h5ad(FOLDER / folder / "summary.h5ad"), tissue.cohort(4)
    cpm.tl.deconvolve(reference, bulk)
    # The summary keeps the anchors that it was made with, and today's may lie a little differently.
    fresh = fitted(tissue.reference(30), bulk)
    np.testing.assert_allclose(cpm.get.fractions(reference), cpm.get.fractions(fresh), atol=0.01)
    assert (reference.obsm["cpm"] - fresh.obsm["cpm"]).abs().sum().max() < 0.03


def test_a_model_of_format_1_says_what_it_lacks():
    adata = read_h5ad(FOLDER / "format_1/density.h5ad")
    for getter in (cpm.get.resolution, cpm.get.unknown_genes):
        with pytest.raises(ValueError, match="Deconvolve again"):
            getter(adata)


def test_reading_takes_each_missing_step_once_and_leaves_the_object_alone(monkeypatch):
    def doubled(entry):
        return {**entry, "model": {**entry["model"], "weights": 2 * entry["model"]["weights"]}}

    adata = read_h5ad(FOLDER / "format_1/svr.h5ad")
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, doubled, doubled])
    np.testing.assert_allclose(cpm.get.abundance(adata), 4 * adata.obsm["cpm"], atol=1e-4)
    assert adata.uns["cpm"]["format_version"] == 1

    cpm.tl.associate(adata, adata.uns["cpm"]["samples"], "fit_r")
    assert adata.uns["cpm"]["format_version"] == migrations.current_format()
    np.testing.assert_allclose(cpm.get.abundance(adata), 4 * adata.obsm["cpm"], atol=1e-4)
