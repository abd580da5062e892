"""The commands and their options. An option that is not given is not passed on, so Python's defaults apply."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from cpm._cli._options import (
    CELLS,
    EVALUATED,
    FITTING,
    READING,
    REFERENCE,
    REPORTING,
    SETTINGS,
    SIMULATION,
    TESTING,
    Arguments,
    flag,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cpm: error: {message}. See {self.prog} --help.\n")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = _Parser(prog="cpm", description="Map the abundance of every cell state in bulk RNA samples.")
    parser.add_argument("--version", action="version", version=f"cpm {version('cellpopmap')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str, usage: str, groups: dict[str, Arguments]) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose.capitalize()}.",
            usage=f"%(prog)s {usage}",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,  # A script's abbreviation would break when an option is added.
        )
        command.add_argument("-v", "--verbose", action="store_true", help="log each step, and show tracebacks")
        for title, arguments in groups.items():
            group = command.add_argument_group(title)
            for argument, spec in arguments.items():
                group.add_argument(flag(argument), **spec)
        return command

    settings = {f"settings of --method {method}": arguments for method, arguments in SETTINGS.items()}
    groups = {
        "reference": REFERENCE | CELLS,
        "fit": FITTING,
        "bulk files": READING,
        "tests": TESTING,
        "tables, figures and report": REPORTING,
        **settings,
    }
    usage = "REFERENCE BULK... [--groupby COLUMN] [--use-rep KEY] -o OUT [options]"
    deconvolve = add_command("deconvolve", "map bulk samples onto a single-cell reference", usage, groups)
    deconvolve.add_argument("reference", type=Path, metavar="REFERENCE", help="h5ad, zarr, 10x or a summary")
    deconvolve.add_argument("bulk", type=Path, nargs="+", metavar="BULK", help="files of bulk expression")
    deconvolve.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the folder to write")

    usage = "REFERENCE [--groupby COLUMN] [--use-rep KEY] -o FILE.h5ad [options]"
    summarize = add_command(
        "summarize", "read a reference once, for many runs", usage, {"reference": REFERENCE | CELLS, **settings}
    )
    summarize.add_argument("reference", type=Path, metavar="REFERENCE", help="h5ad, zarr, or a 10x folder or .h5")
    summarize.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.h5ad", help="the file to write")

    usage = "REFERENCE --use-rep KEY [--groupby COLUMN] -o OUT [options]"
    groups = {"reference": EVALUATED | CELLS, "simulation": SIMULATION, "settings of --methods svr": SETTINGS["svr"]}
    evaluate = add_command("evaluate", "measure by simulation which states a bulk can resolve", usage, groups)
    evaluate.add_argument("reference", type=Path, metavar="REFERENCE", help="h5ad, zarr, or a 10x folder or .h5")
    evaluate.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the folder to write")

    demo = add_command("demo", "map example mixtures, and compare with their truth", "[-o FIGURE]", {})
    demo.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("cpm_demo.png"),
        metavar="FIGURE",
        help="default: %(default)s. The report goes beside it, as .html",
    )
    return parser
