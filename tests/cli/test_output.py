"""Output is whole or absent, and replaces only earlier output."""

import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from cpm._cli import _commands
from cpm._cli._output import check_folder, replacing, write_manifest

LINE = "deconvolve cells.h5ad bulk.csv --use-rep time --groupby type -o out"
# The real command, which stops after its first table so that the signal is sure to arrive while it writes.
PAUSING = """
import sys
from cpm._cli import _commands, main

def write_and_wait(table, path, write=_commands.write_table):
    write(table, path)
    print("writing", flush=True)
    sys.stdin.read()

_commands.write_table = write_and_wait
sys.exit(main())
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_folder(path, text, name="fractions.csv"):
    with replacing(Path(path), [], check_folder) as new:
        new.mkdir()
        (new / name).write_text(text)
        write_manifest(new)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_killing_it_while_it_writes_leaves_the_earlier_output(folder, name):
    write_folder("out", "earlier")
    before = contents("out")
    command = [sys.executable, "-c", PAUSING, *LINE.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "writing\n"
        process.send_signal(getattr(signal, name))
        assert process.wait() != 0
    assert contents("out") == before
    assert bool(list(folder.glob(".cpm-partial-*"))) == (name == "SIGKILL")
    write_folder("out", "later")
    assert (folder / "out/fractions.csv").read_text() == "later"


@pytest.mark.parametrize(("failure", "status"), [(OSError("No space left"), 1), (KeyboardInterrupt(), 130)])
def test_a_failure_while_it_writes_changes_nothing(run, folder, monkeypatch, failure, status):
    def fail(*_):
        raise failure

    write_folder("out", "earlier")
    before = contents(folder)
    monkeypatch.setattr(_commands, "write_table", fail)
    assert run(LINE)[0] == status
    assert contents(folder) == before


def test_a_failed_swap_puts_the_earlier_folder_back(folder, monkeypatch):
    def fail(*_):
        raise OSError("busy")

    write_folder("out", "earlier")
    before = contents(folder)
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(OSError, match="busy"):
        write_folder("out", "later")
    assert contents(folder) == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")
def test_a_link_to_an_input_is_never_replaced(run, folder):
    (folder / "link").symlink_to("bulk.csv")
    assert "overlaps the input" in run(f"{LINE} -o link")[2][0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_private_output_stays_private(run, folder):
    summarize = "summarize cells.h5ad --use-rep time -o summary.h5ad"
    write_folder("out", "earlier")
    run(summarize)
    modes = {"out": 0o700, "out/fractions.csv": 0o640, "summary.h5ad": 0o600}
    for name, mode in modes.items():
        (folder / name).chmod(mode)
    write_folder("out", "later")
    assert run(summarize)[0] == 0
    assert {name: stat.S_IMODE((folder / name).stat().st_mode) for name in modes} == modes


def test_earlier_output_is_replaced_whole(folder):
    write_folder("results/out", "earlier", "stale.csv")
    write_folder("results/out", "later")
    assert sorted(map(str, contents("results/out"))) == ["cpm.json", "fractions.csv"]


@pytest.mark.parametrize("name", ["notes.txt", "fractions.csv", "cpm.json"])
def test_added_or_changed_files_are_never_replaced(run, folder, name):
    write_folder("out", "earlier")
    (folder / "out" / name).write_text("mine")
    before = contents(folder)
    status, _, errors = run(LINE)
    assert status == 1
    assert name in errors[0]
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{LINE} -o .", "overlaps the input"),
        (f"{LINE} -o bulk.csv", "overlaps the input"),
        (f"{LINE} --metadata out/fractions.csv", "overlaps the input"),
        (f"{LINE} --gene-map out/fractions.csv", "overlaps the input"),
        (f"{LINE} --cell-metadata out/fractions.csv", "overlaps the input"),
        (f"{LINE} -o samples.csv", "is a file"),
        (f"{LINE} -o samples.csv/out", "Cannot write in"),
        ("summarize cells.h5ad --use-rep time -o cells.h5ad", "overlaps the input"),
        ("summarize cells.h5ad --use-rep time -o other.h5ad", "did not write it"),
        ("demo -o photo.png", "did not write it"),
    ],
)
def test_inputs_and_other_files_are_never_replaced(run, folder, data, line, message):
    write_folder("out", "earlier")
    data[0].write_h5ad("other.h5ad")
    (folder / "photo.png").write_bytes(b"mine")
    before = contents(folder)
    status, _, errors = run(line)
    assert status == 1
    assert message in errors[0]
    assert contents(folder) == before
