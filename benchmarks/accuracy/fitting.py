"""Fit a map without showing cpm the truth."""

import time
from typing import Any

import pandas as pd
from anndata import AnnData

import cpm


def fit_blind(cells: AnnData, bulk: pd.DataFrame, *, use_donors: bool, **options: Any) -> tuple[AnnData, float]:
    """Return the cells with their map, and the CPU seconds of the fit."""
    columns = ["cell_type"]
    if use_donors and "donor" in cells.obs:
        columns.append("donor")
        options["donor"] = "donor"
    blind = AnnData(cells.X, obs=cells.obs[columns].copy(), var=cells.var, obsm={"X_state": cells.obsm["X_state"]})
    started = time.process_time()
    cpm.tl.deconvolve(blind, bulk, use_rep="X_state", groupby="cell_type", **options)
    return blind, time.process_time() - started
