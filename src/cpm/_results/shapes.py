"""Whether the states of each type changed, and whether the bulk can tell that it was this type."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputError
from cpm._inputs.study import Study
from cpm._messages import logger
from cpm._model import FractionModel
from cpm._results.associations import Association
from cpm._results.grouping import Grouping
from cpm._results.observed import observed_values
from cpm._results.result import SCORE, Result
from cpm._results.states import mean_profiles
from cpm._stats.association import of_any_row
from cpm._stats.attribution import Changes, Mixture
from cpm._stats.differential import at_unit_depth
from cpm._stats.groups import members
from cpm._stats.partition import partition
from cpm._stats.permutation import PermutationTest
from cpm._types import Floats, Ints, Mask

_N_REGIONS = 12
# Changes that pass this p-value may be the source of a leak. It is lenient, since a missed source is the worse error.
SEEMING = 0.05
# Even good bulk data vary by a tenth from gene to gene and sample to sample.
_LEAST_NOISE = 0.1


@dataclass(frozen=True)
class Shapes:
    """The test of each of the map's types."""

    apparent: Floats  # the p-value of a change in the fitted states
    strongest: Floats  # types x samples: the share of the region that changed most
    n_regions: Ints
    resolved: Mask  # False where a change cannot be told from the changes of other types
    shared_with: list[str | None]
    is_judged: bool  # False for scores, which imply no expression to judge by

    def verdicts(self, types: Ints, tested: Mask) -> Any:
        """Return `resolved` as a table's column, which is missing for the types that were not tested or judged."""
        return pd.arrays.BooleanArray(self.resolved[types], ~(tested & self.is_judged))


def with_gene_changes(study: Study, result: Result, bulk: AnnData | pd.DataFrame) -> Study:
    """Note how each gene goes with the phenotype, if `bulk` holds the expression that the map was fitted to."""
    if not (isinstance(bulk, AnnData) and result.has_fractions):
        return study
    try:
        observed = observed_values(result, bulk, study.samples)
    except InputError as error:
        logger.info("Changes of states will be judged from the model alone. %s", error)
        return study
    changes = study.linear_design.relative_changes(at_unit_depth(observed).T)
    return replace(study, gene_changes=changes.astype(np.float32))


def judge_shapes(association: Association, test: PermutationTest, suspects: Mask | bool = False) -> Shapes:
    """Cut each type into regions, and test whether any region's share of its type goes with the phenotype.

    The source of a change is judged for the types that seem to change, and for any further `suspects`.
    """
    whole, study = association.whole, association.study
    n_types, (regions, types) = len(whole.cells.groups), _regions(whole)
    shares = replace(association, study=replace(study, compartments=np.arange(n_types))).amounts(regions)
    apparent, strongest = np.full(n_types, np.nan), np.zeros((n_types, len(study.samples)))
    for type_, own in enumerate(members(types, n_types)):
        if len(own) > 1:
            # The sums are no more precise than the float32 values in them.
            apparent[type_], best = of_any_row(shares[own].astype(np.float32), test)
            strongest[type_] = shares[own[best]]
    sizes = np.bincount(types, minlength=n_types)
    shapes = Shapes(apparent, strongest, sizes, np.ones(n_types, bool), [None] * n_types, whole.unit != SCORE)
    judged = np.flatnonzero(((apparent <= SEEMING) | suspects) & np.isfinite(apparent))
    if not (isinstance(whole.model, FractionModel) and len(judged)):
        return shapes

    # Cells that a subset has dropped make one more type, whose states are unknown and stay as they are.
    totals = whole.model.type_fractions(study.samples).T
    profiles, fractions = mean_profiles(whole, whole.model, regions, study.samples)
    n_rest = len(fractions) - len(types)
    fractions[: len(types)] = shares.mean(axis=1) * totals.mean(axis=1)[types]
    mixture = Mixture(np.pad(types, (0, n_rest), constant_values=n_types), n_types + 1, profiles, fractions)
    grew = test.tally(*test.design.standardize(totals.astype(np.float32))).pval <= SEEMING
    shifts, growth = (study.linear_design.relative_changes(rows) for rows in (shares, totals))
    for type_ in judged.tolist():
        column = np.linalg.norm(shifts[:, types == type_], axis=1).argmax()
        changes = Changes(
            np.pad(shifts[column], (0, n_rest)),
            np.append(growth[column] * grew, 0),
            np.append(apparent <= SEEMING, False),
            study.gene_changes[column] if len(study.gene_changes) else None,
        )
        evidence = mixture.judge(type_, changes)
        if not evidence.is_resolved(2 * _LEAST_NOISE / np.sqrt(len(test.design.basis))):
            rivals = np.argsort(-evidence.rivals)[: (evidence.rivals > evidence.own / 4).sum()]
            shapes.resolved[type_] = False
            shapes.shared_with[type_] = ", ".join(map(str, whole.cells.groups[rivals])) or None
    return shapes


def _regions(result: Result) -> tuple[Grouping, Ints]:
    """Return the regions of all types, and each region's type."""
    from scipy.stats import rankdata  # scipy.stats takes half a second to import

    cells, codes = result.cells, np.full(len(result.cells.types), -1)
    types: list[int] = []
    for type_, rows in enumerate(members(cells.types)):
        positions = cells.positions[rows]
        # Few axes are cut into a grid, which a stray cell would stretch until all the others share one region.
        positions = rankdata(positions, axis=0) if positions.shape[1] <= 3 else positions
        for region in partition(positions, _N_REGIONS) if len(rows) else []:
            codes[rows[region]] = len(types)
            types.append(type_)
    return Grouping(codes, pd.RangeIndex(len(types))), np.array(types, np.intp)
