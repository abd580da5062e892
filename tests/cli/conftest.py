import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cpm._cli import main
from cpm._report import _figures

TYPES = ["=B", "NK/T"]
SAMPLES = ["001", "NA", "=1+1", "@home"]


@pytest.fixture(scope="session")
def data():
    """Two types that each move along a trajectory, and four mixtures of their cells."""
    rng = np.random.default_rng(0)
    types, time = np.repeat([0, 1], 60), rng.random(120)
    means = np.exp(rng.normal(1, 1, (2, 150))[types] + time[:, None] * rng.normal(0, 1, 150))
    counts = rng.poisson(means)
    cells = ad.AnnData(
        sparse.csr_matrix(counts, dtype=np.float32),
        obs=pd.DataFrame(
            {"type": pd.Categorical.from_codes(types, TYPES), "time": time}, [f"c{i}" for i in range(120)]
        ),
        var=pd.DataFrame({"chosen": np.arange(150) < 100}, [f"G{i}" for i in range(150)]),
        obsm={"X_state": np.column_stack([time, rng.random(120)]), "X_wide": rng.normal(size=(120, 4))},
    )
    mixtures = rng.multinomial(300, rng.dirichlet(np.full(120, 0.3), 4)) @ counts
    return cells, pd.DataFrame(mixtures.T, cells.var_names.rename("gene"), SAMPLES)


@pytest.fixture
def folder(data, tmp_path, monkeypatch):
    """Work in a folder with cells.h5ad, bulk.csv and samples.csv."""
    monkeypatch.chdir(tmp_path)
    data[0].write_h5ad("cells.h5ad")
    data[1].to_csv("bulk.csv")
    metadata = {"sample": SAMPLES, "dose": [0, 0, 2.5, 5], "note": ["a", "b", "+SUM(A1)", "-cmd"]}
    pd.DataFrame(metadata).to_csv("samples.csv", index=False)
    return tmp_path


@pytest.fixture
def undrawn(monkeypatch):
    """Leave out the figures, where they would be those that another test draws."""
    monkeypatch.setattr(_figures, "picture", lambda *_: _figures.Picture())


@pytest.fixture
def run(folder, capsys):
    """Run a command line, and return its exit status, its output and its lines of errors."""

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, out, err.splitlines()

    return run
