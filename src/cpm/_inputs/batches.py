"""The donors and batches of reference cells, and the batches of bulk samples, as codes."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import column, encode
from cpm._messages import assigned, listing, spelled
from cpm._types import Ints, Mask

BulkBatch: TypeAlias = str | pd.Series | Mapping[Any, Any]

# The summary holds a row of genes for each batch.
MAX_BATCHES = 1000


def renumbered(codes: Ints, used: Mask) -> Ints:
    """Give the `used` rows codes from 0, without gaps. Other rows get 0."""
    numbers = np.zeros(len(codes), np.intp)
    numbers[used] = pd.factorize(codes[used], sort=True)[0]
    return numbers


def cell_donors(obs: Any, donor: str | None, used: Mask) -> Ints:
    """Return each cell's donor. Cells without one form a donor of their own."""
    if donor is None:
        return np.zeros(len(used), np.intp)
    return renumbered(encode(column(obs, donor, f"adata.obs ({spelled('donor')})"))[0], used)


def cell_batches(obs: Any, batch: str | None, used: Mask) -> Ints:
    """Return each cell's batch. Only cells that are not `used` may lack one."""
    if batch is None:
        return np.zeros(len(used), np.intp)
    labels = column(obs, batch, f"adata.obs ({spelled('batch')})")
    _require_labels(labels[used], assigned("batch", batch), "cells")
    codes = renumbered(encode(labels)[0], used)
    if codes.max() >= MAX_BATCHES:
        raise InputValueError(
            f"{assigned('batch', batch)} has {codes.max() + 1:,} batches, and the limit is {MAX_BATCHES:,}. "
            f"Name a broader column, such as the study or the assay, and pass individuals as {spelled('donor')}."
        )
    return codes


def sample_batches(obs: pd.DataFrame, bulk_batch: BulkBatch | None) -> Ints:
    """Return each bulk sample's batch, from a column of `obs` or from labels by sample name."""
    name = spelled("bulk_batch")
    if bulk_batch is None:
        return np.zeros(len(obs), np.intp)
    if isinstance(bulk_batch, str):
        if not len(obs.columns):
            raise InputValueError(
                f"The bulk has no annotations in which to find {assigned('bulk_batch', bulk_batch)}. Read it with "
                f"{assigned('metadata')}, or in Python pass a Series or a dict of batches by sample name."
            )
        labels = column(obs, bulk_batch, f"the bulk's annotations ({name})")
    elif isinstance(bulk_batch, pd.Series | Mapping):
        labels = pd.Series(bulk_batch).rename(index=str)
        if labels.index.has_duplicates:
            repeated = labels.index[labels.index.duplicated()].unique()
            raise InputValueError(f"{name} lists samples {listing(repeated)} more than once. Keep one entry for each.")
        labels = labels.reindex(obs.index.astype(str))
    else:
        raise InputTypeError(
            f"{name} must be a column of bulk.obs, or a Series or a dict by sample name, "
            f"not {type(bulk_batch).__name__}."
        )
    _require_labels(labels, name, "samples")
    return encode(labels)[0]


def _require_labels(labels: pd.Series, argument: str, rows: str) -> None:
    if (missing := labels.isna()).any():
        raise InputValueError(
            f"{argument} gives no batch for {rows} {listing(labels.index[missing], 3)}. Label them, or remove them."
        )
