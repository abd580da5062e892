import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import cpm

ANALYSE = """
import anndata, numpy as np, pandas as pd
rng = np.random.default_rng(0)
counts = rng.poisson(rng.gamma(1, 5, (2, 300)).repeat(30, axis=0)).astype(np.float32)
var = pd.DataFrame(index=[f"gene{i}" for i in range(300)])
adata = anndata.AnnData(counts, var=var, obsm={"X_state": rng.random((60, 2))})
bulk = anndata.AnnData(rng.integers(1, 9, (4, 60)) @ counts, var=var)
for method in ("density", "svr"):
    cpm.tl.deconvolve(adata, bulk, use_rep="X_state", method=method, control=["0"], key_added=method)
    assert adata.obsm[method].shape == (60, 4)
cpm.tl.associate, cpm.tl.associate_table, cpm.tl.activation, cpm.tl.extrapolate
cpm.tl.transition_rates, cpm.get.as_anndata, cpm.get.association_bins, cpm.get.event_shares
"""


def modules_after(code):
    script = f"import sys, cpm\n{code}\nprint(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
    return set(run.stdout.split())


def test_importing_loads_nothing_heavy():
    assert not modules_after("") & {"scanpy", "matplotlib", "anndata", "numba"}


def test_deconvolving_and_analyses_load_neither_scanpy_nor_pyplot():
    loaded = modules_after(ANALYSE)
    assert {"cpm._density", "cpm._svr"} <= loaded
    assert not loaded & {"scanpy", "matplotlib.pyplot"}


def test_every_imported_package_is_declared():
    imported = set()
    for path in Path(cpm.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    providers = packages_distributions()
    extras = {"dask", "distributed", "liblinear"}
    undeclared = {
        name
        for name in imported - sys.stdlib_module_names - extras - {"cpm"}
        if not declared & {provider.lower().replace("_", "-") for provider in providers.get(name, [])}
    }
    assert "numpy" in imported
    assert not undeclared
