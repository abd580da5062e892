"""Read a bulk again as a result saw it, to compare it with the fit."""

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputValueError
from cpm._inputs.bulk import load_bulk
from cpm._inputs.lookup import select
from cpm._inputs.scales import BULK_SCALES
from cpm._messages import listing
from cpm._results.result import Result
from cpm._stats.logs import padded_logs
from cpm._types import Floats, Ints


def observed_values(result: Result, bulk: AnnData | pd.DataFrame, samples: Ints) -> Floats:
    """Return `samples` x the result's genes, on the linear scale. Samples are found by name."""
    keys, scale = pd.Index(result.genes["key"].tolist()), result.inputs["bulk_scale"]
    column = result.inputs["genes"]["bulk_column"]
    loaded = load_bulk(
        bulk,
        pd.DataFrame({column: keys}, index=keys),
        layer=result.params.get("bulk_layer"),
        scale=scale if scale in BULK_SCALES else "auto",
        gene_symbols=column,
        gene_map=pd.DataFrame(stored) if (stored := result.inputs["genes"].get("map")) else None,
    )
    genes = pd.Index(loaded.genes.table["key"].tolist()).get_indexer(keys)
    if (genes < 0).any():
        raise InputValueError(
            f"This bulk lacks genes that the map was fitted with: {listing(result.genes.index[genes < 0])}. "
            "Pass the bulk that cpm.tl.deconvolve was given."
        )
    rows = select(loaded.obs.index, result.samples.index[samples], "samples of this bulk")
    return loaded.values[np.ix_(rows, genes)]


def fit_tables(result: Result, bulk: AnnData | pd.DataFrame, samples: Ints) -> list[pd.DataFrame]:
    """Return the observed and the expected expression, as `samples` x genes on one relative log10 scale."""
    expected = result.require_fractions("Expected expression").expected_expression(samples)
    tables = padded_logs(observed_values(result, bulk, samples), expected)
    return [pd.DataFrame(logs / np.log(10), result.samples.index[samples], result.genes.index) for logs in tables]
