from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.phenotype import read_study, with_permutations
from cpm._inputs.study import Study
from cpm._messages import listing, logger, warn
from cpm._parallel import Workers, single_threaded_blas
from cpm._results.associations import STATISTICS, Association, choose_name, write_association
from cpm._results.result import Result
from cpm._results.shapes import SEEMING, judge_shapes, with_gene_changes
from cpm._results.states import spread_over
from cpm._results.storage import check_writable, read_result
from cpm._results.within import Within, read_within
from cpm._stats.permutation import PermutationTest, Tally
from cpm._types import Floats, Ints, Mask, Seed, Selection

_TASK_VALUES = 2**22
_NULL_DRAWS = 2**22
_PROBE_VALUES = 2**21
_MIN_PROBES = 64
_LOOSEST_FDR = 0.25


@shared_parameters
def associate(
    adata: AnnData,
    bulk: AnnData | pd.DataFrame,
    phenotype: str,
    *,
    samples: Selection | None = None,
    covariates: str | Sequence[str] | None = None,
    contrast: Sequence[Any] | None = None,
    subject: str | None = None,
    event: str | None = None,
    within: Any = None,
    method: Literal["pearson", "spearman"] = "pearson",
    n_permutations: int | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    key: str = "cpm",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Correlate the abundance of every cell's state with a phenotype, across samples.

    P-values are two-sided, and come from a studentised statistic under permutations of the samples.
    :func:`cpm.get.association_shapes`, :func:`cpm.get.association_bins`, :func:`cpm.get.association_trend` and
    :func:`cpm.get.association_totals` then summarise the same study, with effect sizes.

    Parameters
    ----------
    adata
        $fitted
    bulk
        The bulk samples, or a table of annotations indexed by sample name, in any order.
    phenotype
        A column of `bulk.obs`: numbers, groups, ordered groups (an ordered categorical), or a time with `event`.
        With two groups, a positive r means more than in the baseline: the group of the map's controls, or else the
        first category. With three or more, any difference is tested, and r has no sign. Samples without a value are
        left out.
    samples
        Names, a boolean mask, or `{column: value}` of `bulk.obs`. None means all, controls included.
    covariates
        Numeric or categorical columns of `bulk.obs` to adjust for, or a formula such as `"age + sex * batch"`. The
        correlation is then partial, and the phenotype's residuals are permuted (Freedman-Lane).
    contrast
        Two groups of the phenotype, as `(tested, baseline)`. Samples of other groups are left out.
    subject
        The column that names each sample's donor, for paired or repeated samples.
    event
        For survival, the column that is true where the event happened and false where the time is censored. A
        positive r means a higher hazard.
    within
        $within
    method
        `"spearman"` replaces abundances, the phenotype and covariates by their ranks.
    n_permutations
        The smallest p-value is 1 / (`n_permutations` + 1). None means 1,000 for cells, and up to 10,000 for tables.
    rng
        Seeds the permutations, and the bootstraps of the summaries.
    n_jobs
        $n_jobs
    key
        $key
    key_added
        The start of the new columns' names. None means `f"{key}_{phenotype}"`.
    copy
        $copy

    Returns
    -------
    None, or the copy. Sets these fields, with NaN for cells that are left out or whose abundance does not vary:

    `adata.obs[key_added + "_r"]`
        The correlation.
    `adata.obs[key_added + "_pval"]`
        Its p-value.
    `adata.obs[key_added + "_fdr"]`
        The false discovery rate among the cells, if this cell and all stronger ones are called. With
        `within="type"`, it is 1 in types whose change the bulk cannot tell from that of others.
    `adata.uns[key]["associations"][key_added]`
        The samples, the phenotype's values and the settings. A new map under `key` discards them.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> cpm.tl.associate(adata, bulk, "severity")
    >>> list(adata.obs.filter(like="severity"))
    ['cpm_severity_r', 'cpm_severity_pval', 'cpm_severity_fdr']
    """
    whole, workers = read_result(adata, key), Workers.available(n_jobs)
    names, result = whole.samples.index, read_within(whole, within)
    study = read_study(
        names,
        bulk,
        phenotype,
        samples=samples,
        covariates=covariates,
        contrast=contrast,
        subject=subject,
        event=event,
        controls=names[whole.controls],
    )
    study = with_permutations(study, method, n_permutations, rng)
    name = choose_name(key, phenotype, key_added)
    study = with_gene_changes(study, whole, bulk)
    if isinstance(result, Within):
        study = replace(study, compartments=result.compartments)
    association = Association(name, whole, study)
    check_writable(adata, copy)
    cells = result.cells
    if not cells.used.any():
        raise InputValueError(
            f"None of these cells is part of the map {key!r}. Keep cells that have a type and a position."
        )

    rows = np.argsort(cells.types, kind="stable")[(~cells.used).sum() :]
    step = max(256, _TASK_VALUES // len(study.samples))
    tasks = [(cells.types[part], cells.positions[part]) for part in np.split(rows, range(step, len(rows), step))]
    with single_threaded_blas():
        test = study.test(association.design(), of_cells=True)
    # Workers need the model, but no cells beyond those of their task.
    model = replace(result, cells=Cells(cells.types[:0], cells.positions[:0], cells.groups))
    tally = Tally.join(workers.map(_tally, tasks, model, study.samples, test, description="Permuting samples"))

    with single_threaded_blas():
        null = _pooled_null(result, study, rows[np.isfinite(tally.r)], test)
        fdr = tally.pooled_fdr(null)
        if isinstance(result, Within) and result.is_per_type:
            fdr = tally.pooled_fdr(null, _credible_cells(association, cells.types[rows], fdr))

    per_cell = np.full((len(STATISTICS), adata.n_obs), np.nan)
    per_cell[:, rows] = tally.r, tally.pval, fdr
    if n_constant := int(np.isnan(tally.r).sum()):
        logger.warning("The abundance of %d cells does not vary between these samples, so they hold NaN.", n_constant)
    logger.info("Correlated %d cells with %s over %d samples.", len(rows), study.label, len(study.samples))
    adata = adata.copy() if copy else adata
    write_association(adata, key, association, per_cell)
    return adata if copy else None


def _pooled_null(result: Result, study: Study, rows: Ints, test: PermutationTest) -> Floats:
    """Draw the null of the tested cells from some of them, each several times if they are few."""
    if not len(rows):
        return np.empty(0)
    n_probes = max(_MIN_PROBES, min(_NULL_DRAWS // study.n_permutations, _PROBE_VALUES // len(study.samples)))
    probes, _ = test.design.standardize(result.values(study.samples, spread_over(rows, n_probes)))
    return test.pooled_null(np.tile(probes, (n_probes // len(probes), 1)), study.stream(2))


def _credible_cells(association: Association, types: Ints, fdr: Floats) -> Mask:
    """Return the cells of the types in which a change of states can be told from the changes of others."""
    names = association.whole.cells.groups
    suspects = np.bincount(types, fdr <= _LOOSEST_FDR, len(names)) > 0
    shapes = judge_shapes(association, association.study.test(association.design()), suspects)
    if (masked := ~shapes.resolved & suspects & (shapes.apparent <= SEEMING)).any():
        warn(
            f"The states of {listing(names[masked], 20)} seem to change, but what other types did could look the same "
            "in the bulk, so their cells' fdr is 1. See cpm.get.association_shapes."
        )
    return shapes.resolved[types]


def _tally(task: tuple[Ints, np.ndarray], result: Result, samples: Ints, test: PermutationTest) -> Tally:
    """Test cells that are sorted by type, which is the order that their blocks come in."""
    blocks = result.blocks(samples, cells=Cells(*task, result.cells.groups))
    return Tally.join(
        test.tally(*test.design.standardize(values.astype(np.float32, copy=False))) for _, values in blocks
    )
