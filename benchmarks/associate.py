"""Time the tests of a study against the fit that they follow, on random mixtures."""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import cpm

N_TYPES = 10
DESIGNS = {
    "measurement": {"phenotype": "dose", "covariates": "age"},
    "within types": {"phenotype": "dose", "covariates": "age", "within": "type"},
    "three groups": {"phenotype": "arm"},
    "pairs": {"phenotype": "visit", "subject": "donor"},
    "survival": {"phenotype": "months", "event": "died", "covariates": "age"},
}


def random_study(n_cells: int, n_samples: int, n_genes: int) -> tuple[AnnData, AnnData]:
    """Mix cells whose expression changes along a trajectory. The dose shifts one type, and changes a tenth of genes."""
    rng = np.random.default_rng(0)
    types, positions = rng.integers(N_TYPES, size=n_cells), rng.random(n_cells)
    ends = rng.lognormal(-3, 1.5, (2, N_TYPES, n_genes))
    counts = [
        sparse.csr_matrix(rng.poisson(np.where(positions[rows, None] < 0.5, *ends[:, types[rows]])), dtype=np.float32)
        for rows in np.array_split(np.arange(n_cells), -(-n_cells * n_genes // 10**7))
    ]
    var = pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)])
    obs = pd.DataFrame({"type": types, "position": positions}, index=np.arange(n_cells).astype(str))
    number, dose = np.arange(n_samples), rng.normal(size=n_samples)
    annotations = {
        "dose": dose,
        "age": rng.normal(size=n_samples),
        "arm": rng.choice(list("abc"), n_samples),
        "donor": number // 2,
        "visit": number % 2,
        "months": rng.exponential(size=n_samples),
        "died": rng.random(n_samples) < 0.6,
    }
    weights = rng.dirichlet(np.full(2 * N_TYPES, 5), n_samples)
    weights[:, 0] *= np.exp(0.5 * dose)
    means = 1e4 * weights @ ends.reshape(-1, n_genes)
    means *= np.exp(0.3 * np.outer(dose, rng.random(n_genes) < 0.1) + rng.normal(0, 0.2, means.shape))
    return (
        AnnData(sparse.vstack(counts, format="csr"), obs=obs, var=var),
        AnnData(rng.poisson(means).astype(np.float32), obs=pd.DataFrame(annotations, number.astype(str)), var=var),
    )


def seconds_of_each_call(adata: AnnData, bulk: AnnData) -> pd.Series:
    """Fit, and then run every test once."""
    calls: dict[str, Callable[[], object]] = {
        "tl.deconvolve": partial(cpm.tl.deconvolve, adata, bulk, use_rep="position", groupby="type", max_map_bytes=0)
    }
    for name, design in DESIGNS.items():
        calls[f"tl.associate, {name}"] = partial(cpm.tl.associate, adata, bulk, **design, key_added=name)
        calls[f"get.association_totals, {name}"] = partial(cpm.get.association_totals, adata, name)
    calls["get.association_shapes"] = partial(cpm.get.association_shapes, adata, "measurement")
    calls["get.mean_state"] = partial(cpm.get.mean_state, adata)
    calls["tl.differential_expression"] = partial(cpm.tl.differential_expression, adata, bulk, **DESIGNS["measurement"])
    seconds = {}
    for name, call in calls.items():
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            call()
        seconds[name] = time.process_time() - start
    return pd.Series(seconds)


def main() -> None:
    """Print each call's CPU time, and its ratio to the fit's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=5000)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--genes", type=int, default=20_000)
    arguments = parser.parse_args()
    seconds_of_each_call(*random_study(500, 20, 300))  # pays for imports and compilation
    seconds = seconds_of_each_call(*random_study(arguments.cells, arguments.samples, arguments.genes))
    print(pd.DataFrame({"CPU seconds": seconds, "ratio to the fit": seconds / seconds["tl.deconvolve"]}).round(2))


if __name__ == "__main__":
    main()
