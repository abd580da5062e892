"""Where the results of `tl.associate` live.

A study is kept inside `uns[key]`, so a new map under that key takes the old studies with it. It describes samples
only, so it outlives any subsetting of cells.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputKeyError, InputValueError
from cpm._inputs.lookup import column, loaded
from cpm._inputs.names import storable_name
from cpm._inputs.study import Study
from cpm._messages import listing
from cpm._results.grouping import Grouping
from cpm._results.result import FOLD_CHANGE, SCORE, Result
from cpm._results.storage import STATISTICS, read_result, read_studies, write_study
from cpm._results.within import in_compartments
from cpm._stats.correlation import Design
from cpm._types import Floats, Ints, Mask

# The log2 of a float32 ratio is this uncertain however near zero it is.
_FOLD_CHANGE_RESOLUTION = 1e-5


@dataclass(frozen=True)
class Association:
    """A study of one phenotype on one map. Its `obs` columns start with `name`."""

    name: str
    whole: Result  # the map over all cells
    study: Study

    @cached_property
    def result(self) -> Result:
        """The map as the study reads it: within its compartments, if it has any."""
        return in_compartments(self.whole, self.study.compartments) if len(self.study.compartments) else self.whole

    def design(self) -> Design:
        """Return the study's design, told what is mere rounding in this map."""
        return self.study.design(_FOLD_CHANGE_RESOLUTION * (self.whole.unit == FOLD_CHANGE))

    def amounts(self, groups: Grouping) -> Floats:
        """Return groups x the study's samples: total fractions, even in relative mode, or mean scores."""
        read = self.result.aggregate if self.whole.unit == SCORE else self.result.sums
        return read(groups.codes, len(groups.labels), self.study.samples)

    def effects(self, amounts: Floats, tested: Mask, n_candidates: Any = 1) -> dict[str, Any]:
        """Return the columns that say how much the `tested` rows of `amounts` change."""
        return self.study.effects(amounts, tested, fold_change=self.whole.unit != SCORE, n_candidates=n_candidates)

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
    study = {field.name: getattr(association.study, field.name) for field in fields(Study)}
    write_study(adata, key, association.name, {name: value for name, value in study.items() if np.size(value)})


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
    return Association(names[0], result, Study(**{field: loaded(value) for field, value in stored.items()}))


def as_table(statistics: dict[str, Any], index: pd.Index, study: Study) -> pd.DataFrame:
    """Label statistics, and note what they are correlations with."""
    table = pd.DataFrame(statistics).set_axis(index)
    table.attrs.update(phenotype=study.label, n_samples=len(study.samples))
    return table


def sample_table(result: Result, values: Floats, samples: Ints, columns: pd.Index, unit: str) -> pd.DataFrame:
    """Label samples x states, and note what `tl.associate_table` cannot see in the numbers."""
    table = pd.DataFrame(values, result.samples.index[samples], columns)
    table.attrs.update(unit=unit, controls=result.samples.index[result.controls].astype(str).tolist())
    return table


def _default_name(key: str, phenotype: str | None) -> str:
    return f"{key}_{phenotype}"
