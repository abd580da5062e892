"""What each command does. Each takes the parsed options, and returns the lines of its summary."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import matplotlib
import numpy as np
import pandas as pd

import cpm
from cpm._cli import _figures
from cpm._cli._csv import write_table
from cpm._cli._design import read_design, run_tests
from cpm._cli._h5ad import save_result, write_h5ad
from cpm._cli._options import READING, SETTINGS, TESTING, flag
from cpm._cli._output import check_folder, not_ours, replacing, seal, write_manifest
from cpm._cli._tables import tables
from cpm._cli._words import as_typed, sample_selection
from cpm._errors import InputValueError
from cpm._inputs.disk import open_reference
from cpm._messages import logger
from cpm._methods.estimators import DEFAULT_METHOD
from cpm._report._contents import Contents, View
from cpm._report._figures import Picture, overview, picture
from cpm._report._findings import count, of_test
from cpm._report._page import TITLE, is_report, render
from cpm._results import storage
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
    reading, testing, title = _take(options, READING), _take(options, TESTING), options.pop("title", TITLE)
    view = View(options.pop("by", None), options.pop("basis", None), _take(options, ("along", "n_bins", "spacing")))
    key = options.get("key_added", "cpm")
    inputs = [reference, *bulk_files, *_take(dict(given), _FILE_OPTIONS).values()]
    matplotlib.use("agg")
    with replacing(output, inputs, check_folder) as folder:
        logger.info("Step: reading the inputs.")
        adata = _open_cells(reference, options.pop("cell_metadata", None), reading)
        _check_settings(options, adata)
        bulk = cpm.read_bulk(bulk_files, **reading)
        view.check(adata, pd.DataFrame(bulk.obs), options.get("use_rep"))
        calls = read_design(testing, bulk, _types(options, adata) if "within" in testing else [], key)
        logger.info("Step: fitting.")
        cpm.tl.deconvolve(adata, bulk, **_for_python(options, adata, bulk))
        run_tests(adata, bulk, calls, **_take(options, ("rng", "n_jobs")))
        contents = Contents(adata, bulk, key, view)
        digests = _write_folder(folder, contents, bulk, title)
        written = _close_folder(folder, "deconvolve", given, digests)

    result = contents.result
    fit, unknown = (result.samples.get(name, pd.Series()).dropna() for name in ("fit_r", "unknown"))
    return [
        f"Mapped {count(bulk.n_obs, 'sample')} onto {_cells(result.cells)}, using {len(result.genes):,} genes.",
        f"Method: {result.method}. Unit: {result.unit}.",
        *([f"Fit: median r {fit.median():.2f}, lowest {fit.min():.2f} ({fit.idxmin()})."] if len(fit) else []),
        *(
            [f"Unknown RNA: median {unknown.median():.0%}, highest {unknown.max():.0%} ({unknown.idxmax()})."]
            if len(unknown)
            else []
        ),
        *(sentence for tested in contents.tests for sentence in of_test(contents, tested)),
        *(
            ["No bins: the state space has more than two dimensions. Name a trajectory with --along."]
            if contents.n_binned_dimensions > 2
            else []
        ),
        written,
    ]


def evaluate(options: dict[str, Any]) -> list[str]:
    """Score a state space by simulation, and write a folder with the scores."""
    given = dict(options)
    reference, output = options.pop("reference"), options.pop("output")
    inputs = [reference, *_take(dict(given), _FILE_OPTIONS).values()]
    if settings := _take(options, SETTINGS["svr"]):
        if "svr" not in options.get("methods", ()):
            raise InputValueError(f"{flag(next(iter(settings)))} is a setting of the SVR. Add --methods svr.")
        options["settings"] = {"svr": settings}
    matplotlib.use("agg")
    with replacing(output, inputs, partial(check_folder, command="evaluate")) as folder:
        adata = _open_cells(reference, options.pop("cell_metadata", None), {})
        if "groups" in options:
            options["groups"] = [as_typed(word, _types(options, adata)) for word in options["groups"]]
        scores = cpm.tl.evaluate(adata, **_with_mask(options))
        folder.mkdir()
        write_table(scores.set_index(["group", "method"]), folder / "scores.csv")
        # Where only totals were changed, states have no score.
        score = "state_r" if scores["state_r"].notna().any() else "type_r"
        _write_pictures({"accuracy": picture("accuracy.png", partial(cpm.pl.accuracy, scores, score=score))}, folder)
        written = _close_folder(folder, "evaluate", given)
    shown = scores[["group", "method", "state_r", "state_error", "type_r"]]
    return [shown.to_string(index=False, float_format="{:.2f}".format), "", written]


def summarize(options: dict[str, Any]) -> list[str]:
    """Save the summary of a reference."""
    reference, output = options.pop("reference"), options.pop("output")
    if output.suffix.lower() != ".h5ad":
        raise InputValueError(f"The summary is an h5ad file. End its name in .h5ad, unlike {str(output)!r}.")
    with replacing(output, [reference, *_take(dict(options), _FILE_OPTIONS).values()], _check_summary) as path:
        adata = _open_cells(reference, options.pop("cell_metadata", None), {})
        _check_settings(options, adata)
        summary = cpm.tl.summarize(adata, **_with_cell_sizes(options, adata))
        summary.uns[_WRITER] = "summarize"
        write_h5ad(summary, path)
        size = path.stat().st_size
    return [f"Summarised {count(summary.n_obs, 'cell')} in {output} ({size / 1e6:,.1f} MB)."]


def demo(options: dict[str, Any]) -> list[str]:
    """Map the example mixtures, and compare with what was mixed."""
    output = options["output"]
    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputValueError(f"End the figure's name in .png, .svg or .pdf, unlike {str(output)!r}.")
    page = output.with_suffix(".html")
    matplotlib.use("agg")
    with replacing(output, [], _check_demo) as path, replacing(page, [], _check_page) as page_path:
        adata, bulk = cpm.datasets.pbmc()
        cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
        truth = pd.DataFrame(bulk.obsm["true_fractions"])
        fractions = cpm.get.fractions(adata)[truth.columns]
        maps: dict[str, Any] = {"estimated": cpm.get.abundance(adata).to_numpy().T, "true": bulk.obsm["true_weights"]}
        states = {name: _mean_states(adata, weights, bulk.obs_names) for name, weights in maps.items()}
        comparisons = {"fraction": (truth, fractions), "mean state": (states["true"], states["estimated"])}
        _figures.write_demo(path, adata, comparisons, _DEMO_TITLE)
        cpm.tl.associate(adata, bulk, "group", within="type")
        cpm.report(adata, page_path, bulk=bulk, along="trajectory", title="Simulated blood samples")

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
        f"Wrote {output} and {page}.",
    ]


def _take(options: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _check_settings(options: dict[str, Any], adata: ad.AnnData) -> None:
    saved = storage.read_summary(adata)
    chosen = saved.method if saved else options.get("method", DEFAULT_METHOD)
    for method, settings in SETTINGS.items():
        if method != chosen and (given := [name for name in settings if name in options]):
            raise InputValueError(f"{flag(given[0])} is a setting of --method {method}, not {chosen}. Leave it out.")


def _open_cells(reference: Path, metadata: Path | None, reading: dict[str, Any]) -> ad.AnnData:
    adata = open_reference(reference)
    if metadata is not None:
        options, record = Options(**_take(dict(reading), ("decimal", "encoding"))), Record()
        adata.obs = join_metadata(pd.DataFrame(adata.obs), metadata.expanduser(), options, record, "cell")
        record.report()
    return adata


def _for_python(options: dict[str, Any], adata: ad.AnnData, bulk: ad.AnnData) -> dict[str, Any]:
    """Turn lists of words into the selections and mappings that the Python call takes."""
    options = _with_mask(_with_cell_sizes(options, adata))
    if "control" in options:
        options["control"] = sample_selection(options["control"], pd.DataFrame(bulk.obs), "control")
    return options


def _with_mask(options: dict[str, Any]) -> dict[str, Any]:
    return {**options, "mask_var": options["mask_var"][0]} if len(options.get("mask_var", ())) == 1 else options


def _with_cell_sizes(options: dict[str, Any], adata: ad.AnnData) -> dict[str, Any]:
    if "cell_sizes" not in options:
        return dict(options)
    types = _types(options, adata)
    return {**options, "cell_sizes": {as_typed(name, types): size for name, size in options["cell_sizes"]}}


def _types(options: dict[str, Any], adata: ad.AnnData) -> Iterable[Any]:
    saved = storage.read_summary(adata)
    return saved.summary.cells.groups if saved else pd.DataFrame(adata.obs).get(options.get("groupby"), [])


def _write_folder(folder: Path, contents: Contents, bulk: ad.AnnData, title: str) -> dict[str, str]:
    """Write a result's files, and return the digests of those that were flushed while the others were made."""
    folder.mkdir()
    logger.info("Step: writing result.h5ad.")
    save_result(contents.adata, bulk, contents.key, saved := folder / "result.h5ad")
    with ThreadPoolExecutor(1) as background:
        sealed = {saved.name: background.submit(seal, saved)}
        logger.info("Step: writing the tables.")
        for name, table in tables(contents).items():
            write_table(table, folder / name)
            sealed[name] = background.submit(seal, folder / name)
        logger.info("Step: drawing the figures and the report.")
        pictures = overview(contents)
        _write_pictures(pictures, folder)
        (folder / "report.html").write_bytes(render(contents, pictures, title))
        logger.info("Step: finishing.")
        return {name: digest.result() for name, digest in sealed.items()}


def _write_pictures(pictures: dict[str, Picture], folder: Path) -> None:
    for name, drawn in pictures.items():
        if drawn.png:
            (folder / f"{name}.png").write_bytes(drawn.png)


def _close_folder(folder: Path, command: str, arguments: dict[str, Any], digests: dict[str, str] | None = None) -> str:
    """Add the manifest, and return the line that says what was written."""
    written = sorted(path.name for path in folder.iterdir())
    write_manifest(folder, digests, command=command, version=version("cellpopmap"), arguments=arguments)
    return f"Wrote {', '.join(written)} in {arguments['output']}."


def _check_summary(path: Path) -> None:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if f"uns/{_WRITER}" in file:
                return
    raise not_ours(path, "summarize")


def _check_demo(path: Path) -> None:
    if not (path.is_file() and _DEMO_TITLE.encode() in path.read_bytes()):
        raise not_ours(path, "demo")


def _check_page(path: Path) -> None:
    if not is_report(path):
        raise not_ours(path, "demo")


def _mean_states(adata: ad.AnnData, weights: np.ndarray, samples: pd.Index) -> pd.DataFrame:
    """Return samples x types: where along its trajectory a type's cells lie on average."""
    by_type = pd.DataFrame(weights.T, adata.obs_names, samples)
    types = adata.obs["cell_type"].astype(str)
    return (by_type.mul(adata.obs["trajectory"], axis=0).groupby(types).sum() / by_type.groupby(types).sum()).T


def _cells(cells: Any) -> str:
    return f"{count(int(cells.used.sum()), 'cell')} of {count(len(cells.groups), 'type')}"
