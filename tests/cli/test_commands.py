import inspect
import subprocess
import sys
from dataclasses import fields
from typing import get_args, get_type_hints

import anndata as ad
import h5py
import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import cpm
from cpm._cli import _commands, _options
from cpm._methods import METHODS
from cpm._methods.estimators import estimator
from cpm.tl._evaluate import _SIMULATION

BASE = "deconvolve cells.h5ad bulk.csv --groupby type -o out"
LINE = f"{BASE} --use-rep time"
# X_wide is noise.
FLAT = "cpm: warning: The bulk says little about the states of '=B', 'NK/T',"


def table(name):
    return pd.read_csv(f"out/{name}.csv", dtype={"sample": str}, keep_default_na=False)


def in_python(data, **options):
    return cpm.tl.deconvolve(data[0], data[1].T, groupby="type", copy=True, **options)


def assert_same_map(expected, key="cpm"):
    saved = ad.read_h5ad("out/result.h5ad")
    pd.testing.assert_frame_equal(cpm.get.abundance(saved, key=key), cpm.get.abundance(expected), rtol=1e-4)


def test_deconvolve_writes_what_python_gives(run, data, folder):
    status, out, errors = run(f"{LINE} --metadata samples.csv --n-bins 3")
    assert (status, errors) == (0, [])
    assert "4 samples onto 120 cells of 2 types, using 150 genes" in out
    expected = in_python(data, use_rep="time")
    assert_same_map(expected)
    np.testing.assert_allclose(table("fractions").iloc[:, 1:], cpm.get.fractions(expected), rtol=1e-5)
    bins = table("bins").query("cell_type == 'NK/T'")
    expected_bins = cpm.get.bins(expected, group="NK/T", n_bins=3)
    np.testing.assert_allclose(bins["fraction"].to_numpy().reshape(4, 3), expected_bins, rtol=1e-5)
    np.testing.assert_allclose(bins["midpoint"][:3], expected_bins.columns, rtol=1e-5)
    bounded = table("bin_intervals").query("cell_type == 'NK/T'")
    pd.testing.assert_frame_equal(bounded.iloc[:, :-2], bins)
    for name, values in cpm.get.interval(expected, group="NK/T", n_bins=3)._asdict().items():
        np.testing.assert_allclose(bounded[name].to_numpy().reshape(4, 3), values, rtol=1e-4)
    assert f"highest {expected.uns['cpm']['samples']['unknown'].max():.0%}" in out
    intervals = table("intervals")
    for name, values in zip(("lower", "upper"), cpm.get.interval(expected), strict=True):
        np.testing.assert_allclose(intervals[name].to_numpy().reshape(4, 2), values, rtol=1e-4)
    np.testing.assert_allclose(intervals["fraction"], cpm.get.fractions(expected).to_numpy().ravel(), rtol=1e-5)
    np.testing.assert_allclose(table("resolution")["resolution"], cpm.get.resolution(expected)["resolution"], rtol=1e-4)
    assert table("unknown_genes")["gene"][0] == cpm.get.unknown_genes(expected).index[0]
    for name in ("composition", "trajectory"):
        assert matplotlib.image.imread(f"out/{name}.png").std() > 0.05

    # A spreadsheet must not run these.
    assert list(table("fractions")["sample"]) == ["001", "NA", "'=1+1", "'@home"]
    assert list(table("fractions").columns) == ["sample", "'=B", "NK/T"]
    assert set(table("bins")["cell_type"]) == {"'=B", "NK/T"}
    assert list(table("samples")["note"]) == ["a", "b", "'+SUM(A1)", "'-cmd"]


def test_the_svr_and_its_settings(run, data, folder):
    options = "--method svr --n-repeats 2 --subset-size 20 --type-scores --rng 3 --key-added scores --mask-var chosen"
    assert run(f"{BASE} --use-rep state --metadata samples.csv --control dose=0 {options}")[0] == 0
    settings = {"n_repeats": 2, "subset_size": 20, "type_scores": True, "rng": 3, "mask_var": "chosen"}
    assert_same_map(in_python(data, use_rep="state", method="svr", control=["001", "NA"], **settings), "scores")
    assert {path.name for path in (folder / "out").iterdir()} == {
        *("bins.csv", "samples.csv", "type_scores.csv", "map.png", "result.h5ad", "cpm.json"),
        *("intervals.csv", "report.html"),
    }
    assert list(table("bins").columns) == ["sample", "cell_type", "bin", "midpoint_1", "midpoint_2", "score"]


def test_zarr_named_controls_and_cell_sizes(run, data):
    data[0].write_zarr("cells.zarr")
    assert run(f"{LINE.replace('.h5ad', '.zarr')} --control =1+1 NA --cell-sizes =B=2 NK/T=1")[0] == 0
    assert_same_map(in_python(data, use_rep="time", control=["=1+1", "NA"], cell_sizes={"=B": 2, "NK/T": 1}))


def test_numbered_types_have_sizes_too(run, data):
    cells = data[0].copy()
    cells.obs["type"] = cells.obs["type"].cat.codes
    cells.write_h5ad("cells.h5ad")
    assert run(f"{LINE} --cell-sizes 0=2 1=1")[0] == 0
    assert_same_map(in_python(data, use_rep="time", cell_sizes={"=B": 2, "NK/T": 1}))


def test_a_wide_state_space_has_no_bins_of_its_own(run, folder):
    status, out, errors = run(f"{BASE} --use-rep wide")
    assert (status, len(errors)) == (0, 1)
    assert errors[0].startswith(FLAT)
    assert errors[0].endswith("See resolution.csv.")
    assert "--along" in out
    assert (folder / "out/map.png").exists()
    assert not (folder / "out/bins.csv").exists()


def test_a_trajectory_of_one_type(run, data):
    cells = data[0].copy()
    cells.obs["activation"] = cells.obs["time"].where(cells.obs["type"] == "NK/T")
    cells.write_h5ad("cells.h5ad")
    status, _, (warning,) = run(f"{BASE} --use-rep wide --along activation")
    assert (status, warning[: len(FLAT)]) == (0, FLAT)
    assert set(table("bins")["cell_type"]) == {"NK/T"}


@pytest.mark.usefixtures("undrawn")
def test_a_summary_stands_in_for_the_cells(run, data):
    for _ in range(2):
        assert run("summarize cells.h5ad --use-rep time --groupby type -o summary.h5ad")[0] == 0
    assert run("deconvolve summary.h5ad bulk.csv -o out")[0] == 0
    assert_same_map(in_python(data, use_rep="time"))


def test_a_summary_brings_its_method(run):
    assert run("summarize cells.h5ad --use-rep time --groupby type --method svr -o summary.h5ad")[0] == 0
    assert "Method: svr" in run("deconvolve summary.h5ad bulk.csv --n-repeats 1 --control NA -o out")[1]


@pytest.mark.usefixtures("undrawn")
def test_warnings_are_single_lines(run, data):
    data[1].assign(empty=np.nan).to_csv("bulk.csv")
    status, _, errors = run(LINE)
    assert (status, len(errors)) == (0, 1)
    assert errors[0].startswith("cpm: warning: Dropped columns that have no values: 'empty'.")


@pytest.mark.parametrize(
    ("line", "expected_status", "message"),
    [
        ("", 2, "COMMAND"),
        ("deconvolve cells.h5ad bulk.csv", 2, "--output"),
        (f"{LINE} --n-repeats many", 2, "--n-repeats"),
        (f"{LINE} --cell-sizes 3", 2, "a name and a number"),
        ("deconvolve cells.h5ad bulk.csv -o out", 1, "cell types with --groupby"),
        (LINE.replace("cells.h5ad", "../nowhere"), 1, "does not exist"),
        (f"{BASE} --use-rep tme", 1, "error: 'tme' is not in"),
        (LINE.replace("bulk.csv", "absent.csv"), 1, "no file absent.csv"),
        (LINE.replace("cells.h5ad", "bulk.csv"), 1, "neither an h5ad file nor"),
        (f"{LINE} --measure TPM", 1, "Leave out --measure."),
        (f"{LINE} --n-repeats 3", 1, "--n-repeats is a setting of --method svr"),
        (f"{LINE} --layer counts", 1, "not in the reference's layers. That is empty."),
        (f"{LINE} --groupby kind", 1, "not in the reference's obs (--groupby)"),
        (f"{LINE} --control dose=0", 1, "--metadata"),
        (f"{LINE} --metadata samples.csv --control dose=0 NA", 1, "not both"),
        (f"{LINE} --metadata samples.csv --control dose=7", 1, "'7' is not in"),
        (f"{LINE} --along nowhere", 1, "'nowhere' is not in"),
        (f"{LINE} --n-bins 0", 1, "--n-bins must be"),
        (f"{LINE} --basis time", 1, "--basis time has one dimension"),
        ("summarize cells.h5ad --use-rep time -o summary.csv", 1, ".h5ad"),
        ("demo -o figure.txt", 1, ".png"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(run, folder, line, expected_status, message):
    before = set(folder.iterdir())
    status, out, errors = run(line)
    assert (status, out, len(errors)) == (expected_status, "", 1)
    assert errors[0].startswith("cpm: error: ")
    assert message in errors[0]
    assert set(folder.iterdir()) == before


def test_messages_name_options_but_leave_the_users_words_alone(run, data):
    data[1].mask(data[1] == data[1].max()).add_prefix("n_jobs=").to_csv("bulk.csv")
    (error,) = run(LINE)[2]
    assert "'n_jobs=001'" in error
    assert "Pass --missing drop" in error
    with pytest.raises(cpm.InputValueError, match="Pass missing='drop'"):
        cpm.read_bulk("bulk.csv")


@pytest.mark.parametrize("kind", [KeyError, TypeError, ValueError])
def test_a_fault_in_cpm_is_not_called_bad_input(run, monkeypatch, kind):
    def fail(*_):
        raise kind("fault")

    monkeypatch.setattr(_commands, "open_reference", fail)
    status, _, errors = run(LINE)
    assert status == 70
    assert errors[0].startswith("Traceback")
    assert errors[-1].startswith("cpm: internal error: ")


@pytest.mark.filterwarnings("ignore:Element .* without encoding metadata")  # Hidden outside pytest.
def test_another_kind_of_hdf5_file_is_bad_input(run):
    with h5py.File("other.h5ad", "w") as file:
        file["matrix"] = [1, 2]
    status, _, (error,) = run(LINE.replace("bulk.csv", "other.h5ad"))
    assert status == 1
    assert "holds no AnnData" in error


def test_demo(run, folder):
    status, out, errors = run("demo")
    assert (status, errors) == (0, [])
    adata, bulk = cpm.datasets.pbmc()
    cpm.tl.deconvolve(adata, bulk, use_rep="X_state", groupby="cell_type")
    own = (adata.obs["cell_type"] == "Monocytes").to_numpy()
    maps = np.stack([adata.obsm["cpm"].to_numpy().T, bulk.obsm["true_weights"]])[..., own]
    fractions = maps.sum(axis=2)
    states = maps @ adata.obs["trajectory"].to_numpy()[own] / fractions
    expected = [np.abs(np.diff(fractions, axis=0)).mean(), np.corrcoef(fractions)[0, 1], np.corrcoef(states)[0, 1]]
    printed = next(line for line in out.splitlines() if "Monocytes" in line).split()[1:]
    np.testing.assert_allclose(list(map(float, printed)), expected, atol=6e-4)
    assert min(expected[1:]) > 0.8
    assert matplotlib.image.imread("cpm_demo.png").std() > 0.05
    _commands._check_demo(folder / "cpm_demo.png")  # A second run may replace it.
    _commands._check_page(folder / "cpm_demo.html")
    assert "The mix of states changes with group within" in (folder / "cpm_demo.html").read_text("utf-8")


def test_demo_leaves_another_page_alone(run, folder):
    (folder / "cpm_demo.html").write_text("mine")
    status, _, (error,) = run("demo")
    assert (status, (folder / "cpm_demo.html").read_text()) == (1, "mine")
    assert "did not write it" in error
    assert not (folder / "cpm_demo.png").exists()


def test_options_are_those_of_the_python_calls():
    def keywords(function):
        return {name for name, item in inspect.signature(function).parameters.items() if item.kind is item.KEYWORD_ONLY}

    options = _options.REFERENCE | _options.FITTING
    density = set(_options.SETTINGS["density"])
    assert set(options) | density == keywords(cpm.tl.deconvolve) - {"copy"}
    assert set(_options.REFERENCE) | density == keywords(cpm.tl.summarize)
    assert set(_options.READING) == keywords(cpm.read_bulk)
    renamed = {name.removeprefix("test_") for name in _options.TESTING} - {"test"}
    assert renamed - {"order"} == keywords(cpm.tl.associate) - {"rng", "n_jobs", "key", "key_added", "copy"}
    evaluation = keywords(cpm.tl.evaluate) - {"settings"} | set(_SIMULATION)
    assert set(_options.EVALUATED | _options.SIMULATION) == evaluation
    hints = get_type_hints(cpm.tl.deconvolve)
    for name in ("method", "scale", "bulk_scale"):
        assert set(options[name]["choices"]) == set(get_args(hints[name]))
    for method in METHODS:
        settings = fields(estimator(method).Settings)
        assert list(_options.SETTINGS[method]) == [field.name for field in settings]
        for field in settings:
            assert not field.default or f"(default: {field.default})" in _options.SETTINGS[method][field.name]["help"]


@pytest.mark.parametrize(
    ("line", "shown"), [("--version", "cpm 0."), ("--help", "demo"), ("deconvolve --help", "--n-repeats")]
)
def test_help_loads_no_heavy_library(line, shown):
    command = [sys.executable, "-X", "importtime", "-m", "cpm", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "argparse" in loaded
    assert not loaded & {"anndata", "matplotlib", "numba", "pandas", "scipy"}
