"""Vary the density model's constants one at a time, and score each choice on studies that were left out of it."""

import argparse
import logging
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from benchmarks.accuracy.studies import Study, find_studies, score_study
from benchmarks.accuracy.tables import markdown
from cpm._density import constants

ALTERNATIVES: dict[str, list[Any]] = {
    "WEAK_CONTRAST": [0.001, 0.35, 0.7],
    "N_GENES": [1000, 3000],
    "ABUNDANCE_RANKING_SD": [0.2],
    "HALF_WEIGHT_RELEVANCE": [0.0, 4.0],
    "PSEUDOCOUNT": [0.1, 1.0],
    "DETECTION_QUANTILE": [0.0, 0.15],
    "ERROR_FREEDOM": [4.0, 30.0],
    "MAX_VOTES": [6.0, 1000.0],
    "PRIOR_FREEDOM": [1000.0],
    "COHORT_SHAPE_SDS": [(0.15, 0.15), (3.0, 3.0)],
    "BREADTH_COST": [0.0],
    "UNKNOWN_COST": [0.0],
    "FOREIGN_SD": [float("inf")],
    "CELL_SIZE_SD": [0.0],
    "EVENING": [0.0, 0.25],
    "SHARPENING": [0.0, 0.75],
}
SCORES = ["state_error", "type_error", "state_r", "type_r"]


def _scores(studies: dict[str, Study], **changes: Any) -> pd.DataFrame:
    with patch.dict(vars(constants), changes):
        return pd.DataFrame({name: score_study(study) for name, study in studies.items()}).T[SCORES]


def left_out(scores: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Score each study under the setting with the least error on all the others."""
    rows = {}
    for study in next(iter(scores.values())).index:
        errors = {name: table.drop(study)[SCORES[:2]].mean().sum() for name, table in scores.items()}
        rows[study] = scores[min(errors, key=errors.__getitem__)].loc[study]
    return pd.DataFrame(rows).T


def main() -> None:
    """Print the mean scores of every setting, and those of the left-out studies."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy.constants", description=__doc__)
    parser.add_argument("studies", type=Path, nargs="+", metavar="FOLDER")
    studies = {name: study for folder in parser.parse_args().studies for name, study in find_studies(folder).items()}
    warnings.simplefilter("ignore", UserWarning)
    logging.getLogger("cpm").disabled = True
    scores = {"Defaults": _scores(studies)}
    for name, values in ALTERNATIVES.items():
        scores |= {f"{name} = {value}": _scores(studies, **{name: value}) for value in values}
    means = pd.DataFrame({name: table.mean() for name, table in scores.items()}).T
    print(markdown("Constants", means, left_out(scores).mean(), "**Chosen on the other studies**"))


if __name__ == "__main__":
    main()
