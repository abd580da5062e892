"""References on disk, maps too large to write, threads and clusters."""

import os
import threading
import tracemalloc
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import anndata
import dask.array
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin, get_task_stream
from scipy import sparse

import cpm
from cpm import _limits, _parallel
from cpm._inputs import blocks
from cpm._inputs.disk import open_reference
from cpm._parallel import Workers
from tissue import Tissue, fitted

TISSUE = Tissue()
CELLS, BULK = TISSUE.reference(), TISSUE.cohort(150)
BULK.obs["dose"] = BULK.obsm["fractions"][:, 0]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 3000)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    CELLS.write_h5ad(folder / "cells.h5ad")
    CELLS.write_zarr(folder / "cells.zarr")
    return folder


@pytest.fixture(scope="module")
def expected():
    return {method: fitted(CELLS, BULK, method=method, n_jobs=1).obsm["cpm"] for method in ("density", "svr")}


def assert_same_map(adata, expected, method="density", **options):
    cpm.tl.deconvolve(adata, BULK, use_rep="state", groupby="type", method=method, **options)
    np.testing.assert_allclose(cpm.get.abundance(adata), expected[method], rtol=1e-4, atol=1e-7)


def with_dask_matrix(folder):
    adata = CELLS.copy()
    adata.X = anndata.experimental.read_lazy(folder / "cells.zarr").X.rechunk((100, -1))
    return adata


OPENERS = {
    "memory": lambda folder: CELLS.copy(),
    "backed": lambda folder: anndata.read_h5ad(folder / "cells.h5ad", backed="r"),
    "zarr": lambda folder: open_reference(folder / "cells.zarr"),
    "dask": with_dask_matrix,
}


@pytest.mark.parametrize("method", ["density", "svr"])
@pytest.mark.parametrize("kind", OPENERS)
def test_threads_and_storage_do_not_change_the_map(kind, method, stored, expected):
    assert_same_map(OPENERS[kind](stored), expected, method, n_jobs=2)


def test_evaluate_keeps_every_block_that_it_reads_from_disk(stored):
    options = {"use_rep": "state", "groupby": "type", "n_splits": 1, "design": "gradual"}
    on_disk = cpm.tl.evaluate(open_reference(stored / "cells.h5ad"), **options)
    pd.testing.assert_frame_equal(on_disk, cpm.tl.evaluate(CELLS, **options))


@pytest.mark.parametrize(
    ("layout", "opener"),
    [("csr", open_reference), ("csc", lambda path: anndata.read_h5ad(path, backed="r"))],
)
def test_a_reference_on_disk_is_never_loaded_whole(layout, opener, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 50_000)
    cells = Tissue(1).reference(12_000)
    cells.X = cells.X.asformat(layout)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    adata = opener(tmp_path / "cells.h5ad")
    cpm.tl.summarize(CELLS, use_rep="state")
    tracemalloc.start()
    cpm.tl.summarize(adata, use_rep="state", n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (cells.X.data.nbytes + cells.X.indices.nbytes) / 4


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_of_a_matrix_stored_by_columns(lazy, tmp_path):
    values = np.random.default_rng(0).poisson(0.05, (90, 2100)).astype(np.float32)
    values[:, :3] = values[:, -3:] = 0
    anndata.AnnData(sparse.csc_matrix(values)).write_zarr(tmp_path / "cells.zarr")
    matrix = blocks.by_rows((anndata.experimental.read_lazy if lazy else open_reference)(tmp_path / "cells.zarr").X)
    parts = [blocks.load_sparse(blocks.point_at(matrix, rows)) for rows in blocks.row_blocks(matrix)]
    assert len(parts) > 2
    np.testing.assert_array_equal(sparse.vstack(parts).toarray(), values)
    np.testing.assert_array_equal(matrix[np.arange(1, 90, 7)].toarray(), values[1::7])


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_result_on_a_lazy_reference_is_saved_as_the_manual_says(suffix, stored, expected, tmp_path):
    adata = anndata.experimental.read_lazy(stored / f"cells.{suffix}")
    assert_same_map(adata, expected)
    anndata.AnnData(obs=adata.obs, obsm=adata.obsm, uns=adata.uns).to_memory().write_h5ad(tmp_path / "result.h5ad")
    saved = anndata.read_h5ad(tmp_path / "result.h5ad")
    pd.testing.assert_frame_equal(cpm.get.fractions(saved, groupby="type"), cpm.get.fractions(adata, groupby="type"))


def test_every_core_is_used_where_blas_cannot_be_asked(monkeypatch):
    monkeypatch.setattr(_parallel, "_blas", lambda: SimpleNamespace(info=list))
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert Workers.available(None).n_threads == 12
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert Workers.available(None).n_threads == 3


def test_each_thread_limits_a_blas_whose_limit_is_per_thread(monkeypatch):
    own = threading.local()
    monkeypatch.setattr(
        _parallel, "_blas", lambda: SimpleNamespace(limit=lambda limits: nullcontext(setattr(own, "n", limits)))
    )
    assert list(Workers(3).map(lambda _: getattr(own, "n", 8), range(6), description="")) == [1] * 6


def test_a_call_within_a_task_of_a_threaded_cluster(stored, expected):
    def task(kind):
        assert_same_map(OPENERS[kind](stored), expected, n_jobs=2)
        return kind

    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with Client(host="127.0.0.1", protocol="tcp", **options) as client:
        assert [client.submit(task, kind).result(timeout=60) for kind in ("backed", "dask")] == ["backed", "dask"]


def die_once(marker):
    """Return a plugin that kills the first worker to start a third task, as a job scheduler would."""

    class DieOnce(WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing"
            if self.started == 3 and not marker.exists():
                marker.touch()
                os._exit(1)

    return DieOnce()


def test_a_cluster_gives_the_same_map_even_when_a_worker_dies(stored, expected, tmp_path, monkeypatch):
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        for kind, method in [*((kind, "density") for kind in OPENERS), ("backed", "svr")]:
            with get_task_stream(client) as stream:
                assert_same_map(OPENERS[kind](stored), expected, method)
            assert len(stream.data) > 3
        persisted = with_dask_matrix(stored)
        persisted.X = persisted.X.persist()
        assert_same_map(persisted, expected)
        persisted.obsm["state"] = dask.array.from_array(CELLS.obs[["state"]].to_numpy()).rechunk(100).persist()
        assert_same_map(persisted, expected)

        CELLS.write_h5ad(tmp_path / "locked.h5ad")
        assert_same_map(anndata.read_h5ad(tmp_path / "locked.h5ad", backed="r+"), expected)

        # The workers have started in another folder.
        monkeypatch.chdir(stored)
        assert_same_map(open_reference("cells.zarr"), expected)
        with pytest.raises(cpm.InputValueError, match=r"worker cannot see cells\.zarr"):
            assert_same_map(anndata.experimental.read_lazy("cells.zarr"), expected)
        with pytest.raises(cpm.InputValueError, match=r"worker cannot see cells\.zarr"):
            assert_same_map(with_dask_matrix(Path()), expected)

        client.register_plugin(die_once(tmp_path / "died"))
        assert_same_map(OPENERS["backed"](stored), expected)
        assert (tmp_path / "died").exists()


@pytest.mark.parametrize("method", ["density", "svr"])
def test_a_compact_model_serves_every_reader(method, tmp_path):
    whole = fitted(CELLS, BULK, method=method)
    with pytest.warns(UserWarning, match="max_map_bytes"):
        fitted(CELLS, BULK, method=method, max_map_bytes=1000).write_h5ad(tmp_path / "compact.h5ad")
    compact = anndata.read_h5ad(tmp_path / "compact.h5ad")
    assert "cpm" not in compact.obsm
    np.testing.assert_array_equal(cpm.get.abundance(compact), whole.obsm["cpm"])
    pd.testing.assert_frame_equal(cpm.get.bins(compact, group="t0"), cpm.get.bins(whole, group="t0"))
    for adata in (whole, compact):
        cpm.tl.associate(adata, BULK, "dose", n_permutations=20)
    np.testing.assert_allclose(
        compact.obs["cpm_dose_r"], whole.obsm["cpm"].corrwith(BULK.obs["dose"], axis=1), atol=1e-4
    )
    assert len(cpm.pl.trajectory(compact, show=False)) == 3
    plt.close("all")


def test_a_table_past_the_limit_is_refused_with_the_way_out(monkeypatch):
    adata = fitted(CELLS, BULK)
    monkeypatch.setattr(_limits, "MAX_ARRAY_BYTES", 10_000)
    with pytest.raises(MemoryError, match=r"600 cells and 150 samples needs .* GB .* cells= or samples="):
        cpm.get.abundance(adata)
    assert cpm.get.abundance(adata, samples=["s1"]).shape == (600, 1)


def test_donors_and_batches_are_read_alike_in_memory_and_on_a_cluster(tmp_path):
    rng, cells = np.random.default_rng(0), CELLS.copy()
    cells.obs["donor"], cells.obs["study"] = rng.integers(30, size=600), rng.integers(2, size=600)
    cells.obs.loc["c0", "state"] = np.nan
    listed = np.where(cells.obs[["study"]], 2 * (rng.random(600) < 0.8), 1)
    cells.X = sparse.csr_matrix(cells.X.multiply(listed), dtype=np.float32)
    cells.write_zarr(tmp_path / "cells.zarr")
    options = {"use_rep": "state", "groupby": "type", "donor": "donor", "batch": "study"}
    wanted = cpm.get.abundance(cpm.tl.deconvolve(cells, BULK[:8], copy=True, **options))
    with LocalCluster(n_workers=2, processes=False, dashboard_address=None) as cluster, Client(cluster):
        summary = cpm.tl.summarize(anndata.experimental.read_lazy(tmp_path / "cells.zarr"), **options)
    cpm.tl.deconvolve(summary, BULK[:8])
    np.testing.assert_allclose(cpm.get.abundance(summary), wanted, rtol=0.01)
    assert not np.allclose(cpm.get.abundance(fitted(cells, BULK[:8]))[1:], wanted[1:], rtol=0.05)
