"""Maps with known values, stored as `tl.deconvolve` stores them, and small fitted ones."""

from functools import cache

import numpy as np
import pandas as pd
from anndata import AnnData

import cpm
from cpm._inputs.cells import read_cells
from cpm._results.result import Result
from cpm._results.storage import write_result
from cpm._svr import Model


def planted(values, positions=None, types="A", annotations=None, *, max_map_bytes=1e9):
    """Return cells whose map of scores is `values`, and the samples' annotations."""
    values = np.asarray(values, np.float32)
    n_cells, n_samples = values.shape
    positions = np.linspace(0, 1, n_cells) if positions is None else positions
    adata = AnnData(obs=pd.DataFrame({"type": types}, index=[f"c{i}" for i in range(n_cells)]))
    adata.obsm["X_state"] = np.reshape(positions, (n_cells, -1))
    annotations = pd.DataFrame(annotations)
    if isinstance(annotations.index, pd.RangeIndex):
        annotations = annotations.reindex(range(n_samples)).set_axis([f"s{i:04}" for i in range(n_samples)])
    cells, _ = read_cells(adata, "X_state", "type")
    used = cells.used
    # With one neighbour, every cell is its own landmark and keeps its value.
    model = Model(
        types=cells.types[used],
        positions=cells.positions[used],
        weights=values[used],
        variances=np.zeros_like(values[used]),
        n_neighbors=1,
        type_scores=np.zeros((0, 0)),
        fit_r=np.ones(n_samples),
        n_genes=1,
        n_subsets=1,
    )
    samples = pd.DataFrame({"control": False}, index=annotations.index)
    params, genes = {"use_rep": "X_state", "groupby": "type"}, pd.DataFrame({"key": ["g"]}, index=["g"])
    result = Result("svr", model, cells, samples, annotations, genes, params, {"bulk_scale": "linear"})
    write_result(adata, "cpm", result, max_map_bytes)
    return adata, annotations


def smooth_noise(rng, n_cells, n_samples):
    """Return cells x samples in which neighbouring cells move together, as they do in a real map."""
    waves = np.cos(np.pi * np.outer(np.linspace(0, 1, n_cells), np.arange(6)))
    return waves @ rng.normal(size=(6, n_samples)) / np.sqrt(3)


def fitted_pbmc(method="density", *, relative=False):
    """Return a copy of the example data with a real fit."""
    adata, bulk = _fit(method, relative)
    return adata.copy(), bulk.copy()


@cache
def _pbmc():
    return cpm.datasets.pbmc()


@cache
def _fit(method, relative):
    adata, bulk = _pbmc()
    control = {"group": "control"} if relative else None
    return cpm.tl.deconvolve(
        adata, bulk, use_rep="X_state", groupby="cell_type", method=method, control=control, copy=True
    ), bulk
