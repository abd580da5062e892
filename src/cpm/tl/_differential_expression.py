from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._docs import shared_parameters
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import select
from cpm._inputs.phenotype import read_study
from cpm._parallel import Workers, single_threaded_blas
from cpm._results.associations import as_table
from cpm._results.grouping import by_column
from cpm._results.observed import observed_values
from cpm._results.states import mean_profiles
from cpm._results.storage import read_result
from cpm._stats.differential import GeneModel, log_ratios
from cpm._stats.permutation import benjamini_hochberg
from cpm._types import Floats, Selection

_RESOLVED = 0.9
# Genes past this false discovery rate count as unchanged, and keep a p-value that is uniform under the null.
_CHANGED_FDR = 0.25
_TASK_VALUES = 2**17


@shared_parameters
def differential_expression(
    adata: AnnData,
    bulk: AnnData,
    phenotype: str,
    *,
    samples: Selection | None = None,
    covariates: str | Sequence[str] | None = None,
    contrast: Sequence[Any] | None = None,
    subject: str | None = None,
    event: str | None = None,
    genes: Selection | None = None,
    n_jobs: int | None = None,
    key: str = "cpm",
) -> pd.DataFrame:
    """Find the genes that change with a phenotype within cells, and the cell type in which they do.

    Each gene is first tested for a change beyond what the map's shifts in composition and state explain. The change
    is then credited to a type if that type is at least 90% likely to be a source of it: because it makes most of
    the gene's RNA, or because the change is largest in the samples that are rich in it.

    Parameters
    ----------
    adata
        $fitted_density
    bulk
        $same_bulk Its `obs` holds the phenotype.
    phenotype, samples, covariates, contrast, subject, event
        As in :func:`cpm.tl.associate`.
    genes
        Names of shared genes. None means all.
    n_jobs
        $n_jobs
    key
        $key

    Returns
    -------
    A row for each `gene` and type (`group`). A gene that the bulk does not express gets NaN.

    `log2fc`, `contrast`
        The change in the type's cells, averaged over the explanations by their probability, and what it compares.
    `pval`, `fdr`
        The gene's p-value, and Benjamini-Hochberg over all rows. For a gene that changed (`gene_fdr` up to 0.25),
        they are 1 in the types that are not credited.
    `probability`
        That this type changed, if the gene did.
    `resolved`
        Whether any type is credited with the gene. Where it is False, the type cannot be told.
    `share`
        The type's share of the gene's RNA in the average sample.
    `gene_log2fc`, `gene_pval`, `gene_fdr`
        The change of the gene as a whole, beyond composition and state, in whichever types.

    Examples
    --------
    >>> import cpm
    >>> adata, bulk = cpm.datasets.pbmc()
    >>> bulk.obs["drug"] = ["no", "yes"] * 16
    >>> bulk.X[bulk.obs["drug"] == "yes", bulk.var_names == "CD79A"] *= 4
    >>> cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    >>> table = cpm.tl.differential_expression(adata, bulk, "drug")
    >>> table.query("gene == 'CD79A' and fdr < 0.05")["group"].tolist()
    ['B cells']
    """
    result, workers = read_result(adata, key), Workers.available(n_jobs)
    model, names = result.require_fractions("cpm.tl.differential_expression"), result.samples.index
    if not isinstance(bulk, AnnData):
        raise InputTypeError(
            f"bulk must be an AnnData with the expression and the phenotype, not {type(bulk).__name__}. "
            "Read it with cpm.read_bulk(..., metadata=...)."
        )
    study = read_study(
        names,
        bulk,
        phenotype,
        samples=samples,
        covariates=covariates,
        contrast=contrast,
        subject=subject,
        event=event,
        controls=names[result.controls],
    )
    chosen, types = select(result.genes.index, genes, "shared genes"), by_column(adata, result, None).filled()
    observed, expected = observed_values(result, bulk, study.samples), model.expected_expression(study.samples)
    with single_threaded_blas():
        ratios = log_ratios(observed, expected)[chosen]
        ratios[observed.max(axis=0)[chosen] == 0] = 0
        gene_model = GeneModel.build(study.linear_design, expected)
        if not np.isfinite(gene_model.test(ratios[:1]).degrees_of_freedom).all():
            raise InputValueError(
                f"The effect of {study.label} rests on a single sample or subject, so genes cannot be tested. "
                "Each group needs at least two."
            )
        profiles = mean_profiles(result, model, types, study.samples)[0][:, chosen]
    # Types that a subset has dropped are still possible sources.
    fractions = model.type_fractions(study.samples).T[result.select_types(types.labels)]
    fractions = np.vstack([fractions, np.maximum(1 - fractions.sum(axis=0), 0)])[: len(profiles)]
    step = max(16, _TASK_VALUES // len(study.samples))
    tasks = [(ratios[start : start + step], profiles[:, start : start + step]) for start in range(0, len(chosen), step)]
    parts = list(workers.map(_test_genes, tasks, gene_model, fractions, description="Testing genes"))
    pvals, changes, contrasts, probability, own_changes = map(np.concatenate, zip(*parts, strict=True))

    n_types, gene_fdr, tested = len(types.labels), benjamini_hochberg(pvals), np.isfinite(pvals)
    probability, own_changes = (np.where(tested[:, None], values, np.nan) for values in (probability, own_changes))
    credited = probability >= _RESOLVED
    own_pvals = np.where((gene_fdr <= _CHANGED_FDR)[:, None] & ~credited, 1, pvals[:, None])[:, :n_types].ravel()
    shares = profiles.T * fractions.mean(axis=1)
    columns = {
        "gene": result.genes.index[chosen].repeat(n_types),
        "group": np.tile(types.labels, len(chosen)),
        "log2fc": own_changes[:, :n_types].ravel() / np.log(2),
        "pval": own_pvals,
        "fdr": benjamini_hochberg(own_pvals),
        "probability": probability[:, :n_types].ravel(),
        "resolved": credited[:, :n_types].any(axis=1).repeat(n_types),
        "share": (shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300))[:, :n_types].ravel(),
        "gene_log2fc": np.where(tested, changes / np.log(2), np.nan).repeat(n_types),
        "gene_pval": pvals.repeat(n_types),
        "gene_fdr": gene_fdr.repeat(n_types),
        "contrast": np.array(study.contrast_names, object)[contrasts].repeat(n_types),
    }
    return as_table(columns, pd.RangeIndex(len(own_pvals)), study)


def _test_genes(task: tuple[Floats, Floats], model: GeneModel, fractions: Floats) -> tuple[Any, ...]:
    """Return per gene its p-value, change and strongest contrast, then genes x types of `Sources`."""
    ratios, profiles = task
    estimates = model.test(ratios)
    contrasts, sources = estimates.strongest, np.empty((2, len(ratios), len(profiles)))
    for contrast in np.unique(contrasts):
        own = contrasts == contrast
        sources[:, own] = model.sources(ratios[own], profiles[:, own], fractions, int(contrast))
    return estimates.p_values(), estimates.coefficients[np.arange(len(ratios)), contrasts], contrasts, *sources
