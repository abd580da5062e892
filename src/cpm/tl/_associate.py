from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.phenotype import read_study
from cpm._messages import logger
from cpm._parallel import Workers, single_threaded_blas
from cpm._results.associations import STATISTICS, Association, choose_name, write_association
from cpm._results.result import Result
from cpm._results.storage import check_writable, read_result
from cpm._stats.permutation import PermutationTest, Tally
from cpm._types import Ints, Seed, Selection

_TASK_VALUES = 2**22


@shared_parameters
def associate(
    adata: AnnData,
    bulk: AnnData | pd.DataFrame,
    phenotype: str,
    *,
    samples: Selection | None = None,
    covariates: str | Sequence[str] | None = None,
    method: Literal["pearson", "spearman"] = "pearson",
    n_permutations: int = 1000,
    rng: Seed = 0,
    n_jobs: int | None = None,
    key: str = "cpm",
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Correlate the abundance of every cell's state with a phenotype, across samples.

    P-values are two-sided and come from permuting samples, which are assumed to be independent given the
    covariates. :func:`cpm.get.association_bins`, :func:`cpm.get.association_trend` and
    :func:`cpm.get.association_totals` then summarise the same study.

    Parameters
    ----------
    adata
        $fitted
    bulk
        The bulk samples, or a table of annotations indexed by sample name, in any order.
    phenotype
        A column of `bulk.obs`: numbers, or two groups. With groups, a positive r means more in the second category.
        Samples without a value are left out.
    samples
        Names, a boolean mask, or `{column: value}` of `bulk.obs`. None means all, controls included.
    covariates
        Numeric or categorical columns of `bulk.obs` to adjust for. The correlation is then partial, and the
        phenotype's residuals are permuted (Freedman-Lane).
    method
        `"spearman"` replaces abundances, the phenotype and covariates by their ranks.
    n_permutations
        The smallest p-value is 1 / (`n_permutations` + 1).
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
        The false discovery rate among the cells, if this cell and all stronger ones are called.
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
    result, workers = read_result(adata, key), Workers.available(n_jobs)
    study = read_study(
        result.samples.index,
        bulk,
        phenotype,
        covariates=covariates,
        samples=samples,
        method=method,
        n_permutations=n_permutations,
        rng=rng,
    )
    association = Association(choose_name(key, phenotype, key_added), result, study)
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
        test = study.test(association.design())
    # Workers need the model, but no cells beyond those of their task.
    model = replace(result, cells=Cells(cells.types[:0], cells.positions[:0], cells.groups))
    tally = Tally.join(workers.map(_tally, tasks, model, study.samples, test, description="Permuting samples"))

    per_cell = np.full((len(STATISTICS), adata.n_obs), np.nan)
    per_cell[:, rows] = tally.r, tally.pval, tally.fdr()
    if n_constant := int(np.isnan(tally.r).sum()):
        logger.warning("The abundance of %d cells does not vary between these samples, so they hold NaN.", n_constant)
    logger.info("Correlated %d cells with %s over %d samples.", len(rows), study.label, len(study.samples))
    adata = adata.copy() if copy else adata
    write_association(adata, key, association, per_cell)
    return adata if copy else None


def _tally(task: tuple[Ints, np.ndarray], result: Result, samples: Ints, test: PermutationTest) -> Tally:
    """Test cells that are sorted by type, which is the order that their blocks come in."""
    blocks = result.blocks(samples, cells=Cells(*task, result.cells.groups))
    return Tally.join(
        test.tally(*test.design.standardize(values.astype(np.float32, copy=False))) for _, values in blocks
    )
