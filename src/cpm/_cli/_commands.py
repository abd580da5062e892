"""What each command does. Each takes the parsed options, and returns the lines of its summary."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import numpy as np
import pandas as pd

import cpm
from cpm._cli import _figures
from cpm._cli._options import READING
from cpm._cli._output import check_folder, not_ours, replacing, write_manifest
from cpm._cli._tables import tables, write_table
from cpm._errors import InputValueError
from cpm._inputs.disk import open_reference
from cpm._inputs.lookup import NO_STATES, coordinates, space_name
from cpm._messages import assigned, listing
from cpm._results import storage
from cpm._stats.bins import make_bins
from cpm.io._metadata import join_metadata
from cpm.io._options import Options
from cpm.io._record import Record

_WRITER = "cpm_command"
_FILE_OPTIONS = ("metadata", "cell_metadata", "gene_map")
_DEMO_TITLE = "Written by cpm demo"


def deconvolve(options: dict[str, Any]) -> list[str]:
    """Map bulk files onto a reference, and write a folder of results."""
    given = dict(options)
    reference, bulk_files, output = (options.pop(name) for name in ("reference", "bulk", "output"))
    reading, binning = _take(options, READING), _take(options, ("along", "n_bins", "spacing"))
    basis, key = options.pop("basis", None), options.get("key_added", "cpm")
    inputs = [reference, *bulk_files, *_take(dict(given), _FILE_OPTIONS).values()]
    with replacing(output, inputs, check_folder) as folder:
        adata = _open_cells(reference, options.pop("cell_metadata", None), reading)
        _check_reporting(adata, binning, basis, options.get("use_rep"))
        bulk = cpm.read_bulk(bulk_files, **reading)
        cpm.tl.deconvolve(adata, bulk, **_for_python(options, adata, bulk))

        result = storage.read_result(adata, key)
        has_states = result.params["use_rep"] != NO_STATES
        can_bin = "along" in binning or (has_states and result.cells.positions.shape[1] <= 2)
        folder.mkdir()
        for name, table in tables(adata, result, key, binning if can_bin else None).items():
            write_table(table, folder / name)
        _figures.write_overview(folder, adata, result, key, basis, binning)
        uns = {name: value for name, value in adata.uns.items() if name == key or name.endswith("_colors")}
        obsm = {name: value for name, value in adata.obsm.items() if not name.startswith(storage.SUMMARY_KEY)}
        cells = ad.AnnData(obs=adata.obs, obsm=obsm, uns={**uns, "read_bulk": bulk.uns["read_bulk"]})
        _write_h5ad(cells, folder / "result.h5ad")
        written = sorted(path.name for path in folder.iterdir())
        write_manifest(folder, version=version("cellpopmap"), arguments=given)

    fit = result.samples.get("fit_r", pd.Series()).dropna()
    return [
        f"Mapped {_count(bulk.n_obs, 'sample')} onto {_cells(result.cells)}, using {len(result.genes):,} genes.",
        f"Method: {result.method}. Unit: {result.unit}.",
        *([f"Fit: median r {fit.median():.2f}, lowest {fit.min():.2f} ({fit.idxmin()})."] if len(fit) else []),
        *(
            []
            if can_bin or not has_states
            else ["No bins: the state space has more than two dimensions. Name a trajectory with --along."]
        ),
        f"Wrote {', '.join(written)} in {output}.",
    ]


def summarize(options: dict[str, Any]) -> list[str]:
    """Save the summary of a reference."""
    reference, output = options.pop("reference"), options.pop("output")
    if output.suffix.lower() != ".h5ad":
        raise InputValueError(f"The summary is an h5ad file. End its name in .h5ad, unlike {str(output)!r}.")
    with replacing(output, [reference, *_take(dict(options), _FILE_OPTIONS).values()], _check_summary) as path:
        adata = _open_cells(reference, options.pop("cell_metadata", None), {})
        summary = cpm.tl.summarize(adata, **_with_cell_sizes(options, adata))
        summary.uns[_WRITER] = "summarize"
        _write_h5ad(summary, path)
        size = path.stat().st_size
    return [f"Summarised {_count(summary.n_obs, 'cell')} in {output} ({size / 1e6:,.1f} MB)."]


def demo(options: dict[str, Any]) -> list[str]:
    """Map the example mixtures, and compare with what was mixed."""
    output = options["output"]
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputValueError(f"End the figure's name in .png, .svg or .pdf, unlike {str(output)!r}.")
    with replacing(output, [], _check_demo) as path:
        adata, bulk = cpm.datasets.pbmc()
        cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
        truth = pd.DataFrame(bulk.obsm["true_fractions"])
        fractions = cpm.get.fractions(adata)[truth.columns]
        maps: dict[str, Any] = {"estimated": cpm.get.abundance(adata).to_numpy().T, "true": bulk.obsm["true_weights"]}
        states = {name: _mean_states(adata, weights, bulk.obs_names) for name, weights in maps.items()}
        comparisons = {"fraction": (truth, fractions), "mean state": (states["true"], states["estimated"])}
        _figures.write_demo(path, adata, comparisons, _DEMO_TITLE)

    accuracy = pd.DataFrame(
        {
            "fraction: mean error": (fractions - truth).abs().mean(),
            "fraction: r": fractions.corrwith(truth),
            "mean state: r": states["estimated"].corrwith(states["true"]),
        }
    )
    return [
        f"Mapped {bulk.n_obs} mixtures of other cells onto {_cells(storage.read_result(adata, 'cpm').cells)}.",
        "Estimates against the truth, over the mixtures:",
        "",
        accuracy.rename_axis(None).to_string(float_format="{:.3f}".format),
        "",
        f"Wrote {output}.",
    ]


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _open_cells(reference: Path, metadata: Path | None, reading: dict[str, Any]) -> ad.AnnData:
    adata = open_reference(reference)
    if metadata is not None:
        options, record = Options(**_take(dict(reading), ("decimal", "encoding"))), Record()
        adata.obs = join_metadata(pd.DataFrame(adata.obs), metadata.expanduser(), options, record, "cell")
        record.report()
    return adata


def _check_reporting(adata: ad.AnnData, binning: dict[str, Any], basis: str | None, use_rep: str | None) -> None:
    """Refuse now what would otherwise fail only after the fit."""
    if basis is not None and coordinates(adata, basis).shape[1] < 2:
        raise InputValueError(
            f"{assigned('basis', basis)} has one dimension. Name an embedding, or pass it to {assigned('along')}."
        )
    if binning:
        along = binning.get("along", None if use_rep is None else space_name(use_rep))
        positions = np.zeros((1, 1)) if along is None else coordinates(adata, along)
        make_bins(positions, **{"n_bins": 1, **_take(dict(binning), ["n_bins"])})


def _for_python(options: dict[str, Any], adata: ad.AnnData, bulk: ad.AnnData) -> dict[str, Any]:
    """Turn lists of words into the selections and mappings that the Python call takes."""
    options = _with_cell_sizes(options, adata)
    if len(options.get("mask_var", ())) == 1:
        options["mask_var"] = options["mask_var"][0]
    if "control" in options:
        options["control"] = _controls(options["control"], bulk.obs)
    return options


def _with_cell_sizes(options: dict[str, Any], adata: ad.AnnData) -> dict[str, Any]:
    if "cell_sizes" not in options:
        return dict(options)
    saved = storage.read_summary(adata)
    types = saved.summary.cells.groups if saved else pd.DataFrame(adata.obs).get(options.get("groupby"), [])
    return {**options, "cell_sizes": {_as_typed(name, types): size for name, size in options["cell_sizes"]}}


def _controls(words: list[str], obs: pd.DataFrame) -> list[str] | dict[str, list[Any]]:
    conditions = [word for word in words if "=" in word and word not in obs.index]
    if not conditions:
        return words
    if len(conditions) < len(words):
        raise InputValueError(
            f"{assigned('control')} takes sample names or conditions such as treatment=pbs, not both: {listing(words)}."
        )
    if not len(obs.columns):
        raise InputValueError(
            f"The samples have no metadata in which to find {conditions[0]!r}. "
            f"Pass a table with {assigned('metadata')}."
        )
    wanted: dict[str, list[Any]] = {}
    for condition in conditions:
        column, _, text = condition.partition("=")
        wanted.setdefault(column, []).append(_as_typed(text, obs.get(column, [])))
    return wanted


def _as_typed(word: str, values: Iterable[Any]) -> Any:
    """Find the value that a word spells, because the shell has only text and a column may hold 0.0 or True."""
    spelled = (value for value in set(values) if word in (str(value), isinstance(value, float) and f"{value:g}"))
    return next(spelled, word)


def _write_h5ad(adata: ad.AnnData, path: Path) -> None:
    with ad.settings.override(allow_write_nullable_strings=True):  # As a reference saved with pandas 3 has them.
        adata.write_h5ad(path)


def _check_summary(path: Path) -> None:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if f"uns/{_WRITER}" in file:
                return
    raise not_ours(path, "summarize")


def _check_demo(path: Path) -> None:
    if not (path.is_file() and _DEMO_TITLE.encode() in path.read_bytes()):
        raise not_ours(path, "demo")


def _mean_states(adata: ad.AnnData, weights: np.ndarray, samples: pd.Index) -> pd.DataFrame:
    """Return samples x types: where along its trajectory a type's cells lie on average."""
    by_type = pd.DataFrame(weights.T, adata.obs_names, samples)
    types = adata.obs["cell_type"].astype(str)
    return (by_type.mul(adata.obs["trajectory"], axis=0).groupby(types).sum() / by_type.groupby(types).sum()).T


def _cells(cells: Any) -> str:
    return f"{_count(int(cells.used.sum()), 'cell')} of {_count(len(cells.groups), 'type')}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
