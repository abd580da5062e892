import matplotlib.pyplot as plt
import numpy as np
import pytest
from anndata import concat

import cpm
from tissue import Tissue, fitted


def test_the_worst_sample_comes_first_with_its_genes_and_its_name_as_text():
    tissue = Tissue()
    foreign = Tissue(seed=5).cohort(1)
    foreign.obs_names = ["$liver^$"]
    bulk = concat([tissue.cohort(6), foreign])
    with pytest.warns(UserWarning, match="Poor fit"):
        adata = fitted(tissue.reference(), bulk)
    axes = cpm.pl.fit(adata, bulk, show=False)
    axes[0].figure.canvas.draw()
    assert [ax.get_title().endswith("poor fit") for ax in axes] == [True, False, False, False]
    assert axes[0].get_title().startswith(r"\$liver^\$")

    points = np.asarray(axes[0].collections[0].get_offsets())
    assert np.corrcoef(points.T)[0, 1] == pytest.approx(adata.uns["cpm"]["samples"]["fit_r"].iloc[-1], abs=1e-4)
    observed = bulk[-1, adata.uns["cpm"]["genes"].index].X.ravel()
    assert (np.diff(points[np.argsort(observed), 1]) >= 0).all()
    highest = adata.uns["cpm"]["genes"].index[np.argsort(points[:, 0] - points[:, 1])[:3]]
    assert [text.get_text() for text in axes[0].texts] == list(highest)
    np.testing.assert_allclose([text.xy for text in axes[0].texts], points[np.argsort(points[:, 0] - points[:, 1])[:3]])
    plt.close("all")
