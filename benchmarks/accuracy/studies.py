"""Real bulk samples whose composition was measured. docs/benchmarks.md has the format and the scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy.stats import rankdata

import cpm
from benchmarks.accuracy.fitting import fit_blind
from benchmarks.accuracy.measures import mean_r, misplaced, shares

_REFERENCE_ENDINGS = ("_cells", "_reference")
# A measured fraction is itself this uncertain.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class Study:
    """The files of a reference, and of a bulk that carries its truth."""

    reference: Path
    bulk: Path


def find_studies(folder: Path) -> dict[str, Study]:
    """Pair each bulk that has a truth with the reference of its name, or else with the one that no bulk names."""
    files = {path.stem: path for path in sorted(folder.glob("*.h5ad"))}
    references = {name.rpartition("_")[0]: files.pop(name) for name in list(files) if name.endswith(_REFERENCE_ENDINGS)}
    common = [path for name, path in references.items() if name not in files]
    studies = {}
    for name, path in files.items():
        bulk = read_h5ad(path)
        if not ({"truth", "labels", "expected"} & set(bulk.obsm) or "order" in bulk.obs):
            continue
        if name not in references and len(common) != 1:
            raise FileNotFoundError(f"{path} has no reference. Put {name}_cells.h5ad beside it.")
        studies[name] = Study(references.get(name) or common[0], path)
    return studies


def score_study(study: Study) -> dict[str, float]:
    """Fit with the defaults, and return every score that the study's truth allows."""
    cells, bulk = read_h5ad(study.reference), read_h5ad(study.bulk)
    fitted, seconds = fit_blind(cells, bulk.to_df(), use_donors=True)
    fitted.obs["label"] = cells.obs["label" if "label" in cells.obs else "cell_type"]
    return {
        **score_map(cpm.get.abundance(fitted), fitted, bulk),
        **_score_intervals(fitted, bulk),
        "poor_fit": fitted.uns["cpm"]["samples"]["poor_fit"].mean(),
        "seconds": seconds,
    }


def score_map(abundance: pd.DataFrame, cells: AnnData, bulk: AnnData) -> dict[str, float]:
    """Score a map of cells x samples."""
    abundance = abundance.astype(float).fillna(0)
    abundance /= abundance.sum()
    types, labels = (cells.obs[column].astype(str) for column in ("cell_type", "label"))
    by_type, by_label = abundance.groupby(types).sum().T, abundance.groupby(labels).sum().T
    scores: dict[str, float] = {}
    if "truth" in bulk.obsm:
        estimate, truth = _aligned(by_type, bulk.obsm["truth"])
        scores["type_error"], scores["type_r"] = _error_and_r(estimate, truth)
        if _sorted_samples(truth):
            scores["purity"] = (estimate * truth).sum() / len(truth)
        else:
            scores["type_rmse"] = np.sqrt(np.mean((estimate - truth) ** 2))
    if "labels" in bulk.obsm:
        measured = bulk.obsm["labels"]
        siblings = measured.columns.groupby(types.groupby(labels).first()[measured.columns].to_numpy()).values()
        per_type = pd.DataFrame([_error_and_r(*_aligned(by_label, measured[names])) for names in siblings])
        scores["state_error"], scores["state_r"] = per_type.mean()
    if "expected" in bulk.obsm:
        allowed = bulk.obsm["expected"].dropna()
        scores["state_error"] = 1 - by_label.reindex_like(allowed).mul(allowed).to_numpy().sum() / len(allowed)
    if "order" in bulk.obs:
        own, timed = (types == bulk.uns["type"]).to_numpy(), bulk.obs["order"].notna().to_numpy()
        progress = shares(abundance.to_numpy()[own].T) @ rankdata(np.asarray(cells.obsm["X_state"])[own, 0])
        # Rounded, so that a flat map ties.
        ranks = [rankdata(values[timed])[:, None] for values in (progress.round(6), bulk.obs["order"].to_numpy())]
        scores["state_r"] = mean_r(*ranks)
    return scores


def _aligned(estimate: pd.DataFrame, truth: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Keep the groups that both tables have, and the samples in which some of them were measured."""
    truth = truth.loc[:, truth.columns.isin(estimate.columns)].astype(float).dropna()
    truth = truth.loc[truth.any(axis=1)]
    return estimate.reindex_like(truth).to_numpy(), truth.to_numpy()


def _sorted_samples(truth: np.ndarray) -> bool:
    return bool(np.isin(truth, (0, 1)).all())


def _error_and_r(estimate: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    estimate, truth = shares(estimate), shares(truth)
    if _sorted_samples(truth):
        return misplaced(estimate, truth), np.nan
    varies = truth.std(axis=0) > 1e-9
    return misplaced(estimate, truth), mean_r(estimate[:, varies].round(9), truth[:, varies])


def _score_intervals(fitted: AnnData, bulk: AnnData) -> dict[str, float]:
    rows = []
    for column, slot in {"cell_type": "truth", "label": "labels"}.items():
        if slot in bulk.obsm and not _sorted_samples(bulk.obsm[slot].dropna().to_numpy()):
            bounds = cpm.get.interval(fitted, groupby=column)
            (lower, truth), (upper, _) = (_aligned(bound.rename(columns=str), bulk.obsm[slot]) for bound in bounds)
            inside = (truth >= lower - _TOLERANCE) & (truth <= upper + _TOLERANCE)
            rows.append({"cover": inside.mean(), "width": np.mean(upper - lower)})
    return pd.DataFrame(rows).mean().to_dict()
