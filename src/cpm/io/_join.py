"""Join the samples of several files by gene."""

import re
from collections.abc import Sequence
from os.path import abspath
from pathlib import Path

import numpy as np
import pandas as pd

from cpm._errors import InputValueError
from cpm._messages import listing
from cpm._types import Floats
from cpm.io._frames import categorical
from cpm.io._table import Table

# What quantifiers add to a sample's name.
_ENDING = re.compile(
    r"(?i)(ReadsPerGene\.out|(^|[._-])(quant|rna_seq|augmented_star_gene_counts|htseq|genes?|counts?|reads|abundance))*"
    r"(\.(txt|tsv|csv|tab|sf|results|gct|out|xls[xmb]?|ods))?(\.gz)?$"
)


def join(tables: Sequence[Table]) -> tuple[Floats, pd.DataFrame, pd.DataFrame]:
    """Return values, obs and var. A gene that a file lacks is NaN in that file's samples."""
    obs = _samples(tables)
    var = tables[0].var
    if len(tables) == 1:
        return tables[0].values, obs, var
    aligned = [table.var.index.equals(var.index) for table in tables]
    if all(aligned):
        return np.concatenate([table.values for table in tables]), obs, var

    keys, positions = _keys(var.index), []
    for table in tables:
        own = _keys(table.var.index)
        rows = keys.get_indexer(own)
        if (new := rows < 0).all():
            raise InputValueError(
                f"{table.path} ({listing(table.var.index, 3)}) shares no gene with {tables[0].path} "
                f"({listing(var.index, 3)}). Quantify all samples with one annotation."
            )
        if new.any():
            rows[new] = np.arange(len(keys), len(keys) + new.sum())
            keys, var = keys.append(own[new]), _concat([var, table.var[new]])
        positions.append(rows)
    values, start = np.full((len(obs), len(var)), np.nan), 0
    for table, rows in zip(tables, positions, strict=True):
        values[start : start + len(table.obs), rows] = table.values
        start += len(table.obs)
    return values, obs, var


def names_from_paths(paths: Sequence[Path]) -> list[str]:
    """Name samples after their files or, where that does not tell them apart, after their folders."""
    folders = [Path(abspath(path)).parent.parts[1:] for path in paths]  # noqa: PTH100  Links keep their own names.
    parts = [
        (*folder, stem) if (stem := _ENDING.sub("", path.name, count=1).rstrip("._-")) else folder or (path.name,)
        for path, folder in zip(paths, folders, strict=True)
    ]
    if len({own[-1] for own in parts}) == len(paths):
        return [own[-1] for own in parts]
    if len(set(parts)) < len(paths):
        parts = [(*folder, path.name) for path, folder in zip(paths, folders, strict=True)]
    start, end = _n_shared(parts), _n_shared([own[::-1] for own in parts])
    return ["_".join(own[start : len(own) - end]) or own[-1] for own in parts]


def _n_shared(parts: Sequence[tuple[str, ...]]) -> int:
    return next((count for count, level in enumerate(zip(*parts, strict=False)) if len(set(level)) > 1), 0)


def _samples(tables: Sequence[Table]) -> pd.DataFrame:
    obs = _concat([table.obs for table in tables])
    names = np.array(obs.index, dtype=object)
    paths = np.array([table.path for table in tables for _ in range(len(table.obs))])
    # One name over a single column in every file, such as "value", says nothing about the sample.
    is_generic = len(names) == len(tables) > 1 and len(set(names)) == 1
    unnamed = (names == "") | is_generic
    names[unnamed] = names_from_paths(list(paths[unnamed]))
    obs = obs.set_axis(list(names))
    if len(tables) > 1:
        obs["file"] = pd.Categorical([str(path) for path in paths])
    return obs


def _keys(genes: pd.Index) -> pd.Index:
    """Tell repeated genes apart, so that the second of one file meets the second of another."""
    if genes.is_unique:
        return genes
    repeats = genes.to_series().groupby(level=0, sort=False).cumcount()
    return pd.Index([f"{gene}\n{repeat}" if repeat else gene for gene, repeat in repeats.items()])


def _concat(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    frame = pd.concat(frames)
    for name, column in frame.items():
        if not pd.api.types.is_numeric_dtype(column):
            frame[name] = categorical(column).array
    return frame
