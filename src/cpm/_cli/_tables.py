"""A result as tables for spreadsheets and pipelines."""

from typing import Any

import numpy as np
import pandas as pd

from cpm import get
from cpm._messages import quietly
from cpm._report._contents import LEVEL, Contents, Tested


def tables(contents: Contents) -> dict[str, pd.DataFrame]:
    """Return the tables that this result supports, by file name."""
    by_sample = {name: table.rename_axis("sample") for name, table in _of_samples(contents).items()}
    found = {}
    if contents.resolution is not None:
        found["resolution.csv"] = contents.resolution.rename_axis("cell_type")
    if contents.unknown_genes is not None:
        found["unknown_genes.csv"] = contents.unknown_genes.rename_axis("gene")
    studies = {tested.association.study.phenotype: _of_test(tested) for tested in contents.tests}
    for name in dict.fromkeys(name for study in studies.values() for name in study):
        parts = {phenotype: study[name] for phenotype, study in studies.items() if name in study}
        found[f"test_{name}.csv"] = pd.concat(parts, names=["phenotype"])
    return by_sample | found


def _of_samples(contents: Contents) -> dict[str, pd.DataFrame]:
    adata, result, key = contents.adata, contents.result, contents.key
    found = {"intervals.csv": _intervals(contents)}
    if result.has_fractions:
        found["fractions.csv"] = contents.totals
    if result.type_scores is not None:
        found["type_scores.csv"] = get.type_scores(adata, key=key)
    if contents.n_binned_dimensions in (1, 2):
        rows = _long({name: _bins(contents, name) for name in contents.binned_types})
        found["bins.csv"] = rows.drop(columns=["lower", "upper"], errors="ignore")
        if "lower" in rows:
            found["bin_intervals.csv"] = rows
    metadata = result.annotations.rename(columns={name: f"{name}_metadata" for name in ("sample", *result.samples)})
    found["samples.csv"] = result.samples.join(metadata)
    return found


def _intervals(contents: Contents) -> pd.DataFrame:
    totals, (lower, upper) = contents.totals, contents.bounds
    unit = "fraction" if contents.result.has_fractions else contents.result.unit.replace(" ", "_")
    columns = {name: table.to_numpy().ravel() for name, table in {unit: totals, "lower": lower, "upper": upper}.items()}
    types = np.tile(totals.columns, len(totals))
    return pd.DataFrame({"cell_type": types, **columns}, totals.index.repeat(totals.shape[1]))


def _of_test(tested: Tested) -> dict[str, pd.DataFrame]:
    found = {name: table.rename_axis("cell_type") for name, table in tested.tables.items()}
    if tested.bins:
        found["bins"] = pd.concat(tested.bins, names=["cell_type", "midpoint"])
    return found


def _bins(contents: Contents, cell_type: Any) -> dict[str, pd.DataFrame]:
    """Return samples x bins of one type's values, and along a trajectory of their bounds too."""
    arguments = {"group": [cell_type], "key": contents.key, **contents.view.binning}
    with quietly():  # The fit has named the flat types.
        tables = {contents.result.unit.replace(" ", "_"): get.bins(contents.adata, **arguments)}
    if contents.n_binned_dimensions == 1:
        tables |= get.interval(contents.adata, "bins", level=LEVEL, **arguments)._asdict()
    return tables


def _long(by_type: dict[Any, dict[str, pd.DataFrame]]) -> pd.DataFrame:
    """Give each sample and bin a row, because every type has its own bins."""
    bins, bin_of_row, sample_of_row, values, n_bins = [], [], [], [], 0
    for cell_type, tables in by_type.items():
        samples, midpoints = next(iter(tables.values())).axes
        names = ["midpoint"] if midpoints.nlevels == 1 else ["midpoint_1", "midpoint_2"]
        labels = pd.DataFrame({"cell_type": cell_type, "bin": np.arange(len(midpoints)) + 1})
        bins.append(labels.join(midpoints.set_names(names).to_frame(index=False)))
        bin_of_row.append(np.tile(n_bins + np.arange(len(midpoints)), len(samples)))
        sample_of_row.append(np.arange(len(samples)).repeat(len(midpoints)))
        values.append(pd.DataFrame({name: table.to_numpy().ravel() for name, table in tables.items()}))
        n_bins += len(midpoints)
    # As categories, the labels of a million rows are each written out once.
    rows = pd.concat(bins).astype("category").take(np.concatenate(bin_of_row)).reset_index(drop=True)
    index = pd.CategoricalIndex(samples).take(np.concatenate(sample_of_row))
    return rows.join(pd.concat(values, ignore_index=True)).set_axis(index)
