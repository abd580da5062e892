"""Where the results of `tl.associate` live.

A study is kept inside `uns[key]`, so a new map under that key takes the old studies with it. It describes samples
only, so it outlives any subsetting of cells.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputKeyError, InputValueError
from cpm._inputs.lookup import column
from cpm._inputs.names import storable_name
from cpm._inputs.phenotype import Study
from cpm._messages import listing
from cpm._results.result import FOLD_CHANGE, Result
from cpm._results.storage import STATISTICS, read_result, read_studies, write_study
from cpm._stats.correlation import Design
from cpm._types import Floats

# The log2 of a float32 ratio is this uncertain however near zero it is.
_FOLD_CHANGE_RESOLUTION = 1e-5


@dataclass(frozen=True)
class Association:
    """A study of one phenotype on one map. Its `obs` columns start with `name`."""

    name: str
    result: Result
    study: Study

    def design(self) -> Design:
        """Return the study's design, told what is mere rounding in this map."""
        return self.study.design(_FOLD_CHANGE_RESOLUTION * (self.result.unit == FOLD_CHANGE))

    def per_cell(self, adata: AnnData, statistic: str) -> Floats:
        """Return one of `STATISTICS` for every cell."""
        return column(adata.obs, f"{self.name}_{statistic}", "adata.obs (run cpm.tl.associate again)").to_numpy(float)


def choose_name(key: str, phenotype: str, key_added: str | None) -> str:
    """Return the start of the `obs` columns, and refuse one that could not be saved."""
    name = _default_name(key, phenotype) if key_added is None else key_added
    if not (storable_name(name) and storable_name(f"{name}_pval")):
        raise InputValueError(f"Columns named after {name!r} could not be saved. Set key_added to a plain name.")
    return name


def write_association(adata: AnnData, key: str, association: Association, per_cell: Floats) -> None:
    """Store the study, and `STATISTICS` x cells."""
    for statistic, values in zip(STATISTICS, per_cell, strict=True):
        adata.obs[f"{association.name}_{statistic}"] = values
    write_study(adata, key, association.name, dict(vars(association.study)))


def read_association(adata: AnnData, key: str, phenotype: str | None) -> Association:
    """Find a study by its phenotype or its `key_added`, neither of which is needed where there is only one."""
    result = read_result(adata, key)
    studies = read_studies(adata, key)
    names = [name for name in (phenotype, _default_name(key, phenotype)) if name is not None and name in studies][:1]
    names = names or [name for name, study in studies.items() if phenotype in (None, study["phenotype"])]
    if len(names) > 1:
        raise InputValueError(f"There are several associations. Set phenotype to one of {listing(names)}.")
    if not names:
        wanted = "" if phenotype is None else f" with {phenotype!r}"
        known = f", or choose from {listing(studies)}" if studies else ""
        raise InputKeyError(f"The current map {key!r} has no association{wanted}. Run cpm.tl.associate on it{known}.")
    stored = studies[names[0]]
    # A file that was opened lazily holds even these small arrays lazily.
    arrays = {field: np.asarray(stored[field]) for field in ("samples", "values")}
    return Association(names[0], result, Study(**{**stored, **arrays}))


def as_table(statistics: dict[str, Any], index: pd.Index, study: Study) -> pd.DataFrame:
    """Label statistics, and note what they are correlations with."""
    table = pd.DataFrame({name: np.asarray(values) for name, values in statistics.items()}, index)
    table.attrs.update(phenotype=study.label, n_samples=len(study.samples))
    return table


def _default_name(key: str, phenotype: str | None) -> str:
    return f"{key}_{phenotype}"
