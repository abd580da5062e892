"""Scores on mixtures of real cells. docs/benchmarks.md defines them."""

from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad

import cpm
from benchmarks.accuracy.fitting import fit_blind
from benchmarks.accuracy.measures import mean_r, misplaced, shares
from benchmarks.accuracy.mixing import CHANGES, N_REGIONS, N_TREATED, Mixture, mix


def score_cells(path: Path, seeds: list[int], method: str = "density") -> dict[str, float]:
    """Return the mean scores of one file of cells, over every kind of change and every seed."""
    cells = read_h5ad(path)
    rows = [
        _score_mixture(mix(cells, change, np.random.default_rng(len(CHANGES) * seed + number)), method)
        for seed in seeds
        for number, change in enumerate(CHANGES.values())
    ]
    return pd.DataFrame(rows).mean().to_dict()


def _score_mixture(mixture: Mixture, method: str) -> dict[str, float]:
    # The SVR gives signed scores, and needs controls. Donors go unnamed, as they did for the recorded tools.
    signed = method == "svr"
    control = mixture.bulk.index[N_TREATED:] if signed else None
    fitted, seconds = fit_blind(mixture.reference, mixture.bulk, use_donors=False, method=method, control=control)
    scores = score_types(cpm.get.abundance(fitted).to_numpy(float), mixture, signed=signed).mean()
    return {**scores, **({} if signed else _coverage(fitted, mixture)), "seconds": seconds}


def score_types(abundance: np.ndarray, mixture: Mixture, *, signed: bool = False) -> pd.DataFrame:
    """Score a map of reference cells x samples within each type."""
    types, regions = np.divmod(mixture.regions, N_REGIONS)
    n_types, rows = mixture.fractions.shape[1], []
    for code in range(n_types):
        own = types == code
        values, weights = np.nan_to_num(abundance[own]), mixture.weights[own, :N_TREATED]
        members, truth = np.eye(N_REGIONS)[regions[own]], mixture.fractions[:N_TREATED, code]
        row = (
            _score_signed(values, weights, members, truth) if signed else _score_shares(values, weights, members, truth)
        )
        if n_types > 1:
            row["type_r"] = mean_r(values.sum(axis=0)[:N_TREATED, None], truth.sum(axis=1)[:, None])
        rows.append(row)
    return pd.DataFrame(rows)


def _score_signed(values: np.ndarray, weights: np.ndarray, members: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    centred = (values - values.mean(axis=0))[:, :N_TREATED]
    return {"state_r": mean_r(centred, weights), "cohort_r": mean_r(centred.T @ members, shares(truth))}


def _score_shares(values: np.ndarray, weights: np.ndarray, members: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    treated, controls = np.split(shares(values.T), [N_TREATED])
    usual = controls.mean(axis=0)
    # Tools differ in whether a change shows best as a difference or as a ratio, so the better one counts.
    changes = (treated - usual, treated / (usual + 0.01 / len(usual)))
    return {
        "state_r": max(mean_r(change.T, weights) for change in changes),
        "cohort_r": mean_r(treated @ members, shares(truth)),
        "shape_error": misplaced(treated @ members, shares(truth)),
    }


def _coverage(fitted: AnnData, mixture: Mixture) -> dict[str, float]:
    groupings = {"region_cover": (mixture.regions, mixture.fractions.reshape(len(mixture.bulk), -1))}
    if mixture.fractions.shape[1] > 1:
        groupings["type_cover"] = (mixture.regions // N_REGIONS, mixture.fractions.sum(axis=2))
    covered = {}
    for name, (codes, fractions) in groupings.items():
        fitted.obs[name] = codes
        lower, upper = cpm.get.interval(fitted, groupby=name)
        truth = fractions[:, lower.columns]
        covered[name] = (lower.le(truth) & upper.ge(truth)).to_numpy().mean()
    return covered
