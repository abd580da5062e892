"""The commands and their options. An option that is not given is not passed on, so Python's defaults apply."""

import argparse
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from cpm._cli._settings import Arguments, settings_of
from cpm._methods import METHODS

_MANY = {"nargs": "+", "action": "extend"}
_SCALES = ("auto", "linear", "log1p", "log2p1")

REFERENCE: Arguments = {
    "use_rep": {"metavar": "KEY", "help": "the state space: an obsm key or a numeric obs column"},
    "groupby": {"metavar": "COLUMN", "help": "the obs column of cell types (default: one type)"},
    "method": {"choices": METHODS, "help": "density (the default) gives fractions; svr is the published algorithm"},
    "layer": {"help": "the layer that holds the cells' expression, if not X"},
    "use_raw": {"action": "store_true", "help": "read the cells' expression from raw"},
    "scale": {"choices": _SCALES, "help": "how the cells' values were transformed"},
    "rng": {"type": int, "metavar": "SEED", "help": "seeds the SVR's subsets (default: 0)"},
    "n_jobs": {"type": int, "metavar": "N", "help": "threads (default: one for each core)"},
}
FITTING: Arguments = {
    "control": {**_MANY, "metavar": "NAME", "help": "relative mode: control samples, or COLUMN=VALUE of the metadata"},
    "bulk_layer": {"metavar": "LAYER", "help": "the layer of a bulk h5ad that holds its expression, if not X"},
    "bulk_scale": {
        "choices": (*_SCALES, "log2p0.001", "log2", "log2ratio"),
        "metavar": "SCALE",
        "help": "how the bulk's values were transformed: %(choices)s",
    },
    "gene_symbols": {"metavar": "COLUMN", "help": "the var column to match genes on (default: found)"},
    "mask_var": {**_MANY, "metavar": "NAME", "help": "the genes to use: a boolean var column, or gene names"},
    "max_map_bytes": {"type": float, "metavar": "BYTES", "help": "a larger map is saved only as its model"},
    "key_added": {"metavar": "KEY", "help": "the key of the result in the h5ad (default: cpm)"},
}
READING: Arguments = {
    "measure": {"help": "the column to read where a sample has several, such as TPM (default: the counts)"},
    "metadata": {"type": Path, "metavar": "FILE", "help": "a table with a row for each sample, joined by name"},
    "annotations": {**_MANY, "metavar": "COLUMN", "help": "columns of numbers that are not samples"},
    "missing": {"choices": ("error", "drop", "zero"), "help": "what to do with genes that lack a value"},
    "transpose": {"action": "store_true", "help": "the file has samples in rows"},
    "sheet": {"help": "the sheet of a workbook, if several hold a table"},
    "header_row": {"type": int, "metavar": "N", "help": "the row of sample names, from 1; 0 for none (default: found)"},
    "decimal": {"choices": (".", ","), "metavar": "MARK", "help": "the decimal mark, . or , (default: found)"},
    "encoding": {"help": "the encoding of text files (default: utf-8)"},
}
REPORTING: Arguments = {
    "along": {"metavar": "KEY", "help": "the obs column or obsm key to bin along (default: the state space)"},
    "n_bins": {"type": int, "metavar": "N", "help": "bins along each axis (default: 9)"},
    "spacing": {"choices": ("width", "count"), "help": "bins of equal width (the default) or equal numbers of cells"},
    "basis": {"metavar": "KEY", "help": "the embedding to draw the map on (default: the state space, or a UMAP)"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cpm: error: {message}. See {self.prog} --help.\n")


def flag(name: str) -> str:
    """Spell a Python argument as an option."""
    return "--" + name.replace("_", "-")


def build_parser(*, with_settings: bool) -> tuple[argparse.ArgumentParser, set[str]]:
    """Return the parser, and the Python names of its options."""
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

    settings = {f"settings of --method {method}": settings_of(method) for method in METHODS if with_settings}
    groups = {"reference": REFERENCE, "fit": FITTING, "bulk files": READING, "tables and figure": REPORTING, **settings}
    usage = "REFERENCE BULK... --use-rep KEY [--groupby COLUMN] -o OUT [options]"
    deconvolve = add_command("deconvolve", "map bulk samples onto a single-cell reference", usage, groups)
    deconvolve.add_argument("reference", type=Path, metavar="REFERENCE", help="an h5ad file, a zarr store or a summary")
    deconvolve.add_argument("bulk", type=Path, nargs="+", metavar="BULK", help="files of bulk expression")
    deconvolve.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="the folder to write")

    usage = "REFERENCE --use-rep KEY [--groupby COLUMN] -o FILE.h5ad [options]"
    needed = {**REFERENCE, "use_rep": {**REFERENCE["use_rep"], "required": True}}
    summarize = add_command(
        "summarize", "read a reference once, for many runs", usage, {"reference": needed, **settings}
    )
    summarize.add_argument("reference", type=Path, metavar="REFERENCE", help="an h5ad file or a zarr store")
    summarize.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.h5ad", help="the file to write")

    demo = add_command("demo", "map example mixtures, and compare with their truth", "[-o FIGURE]", {})
    demo.add_argument(
        "-o", "--output", type=Path, default=Path("cpm_demo.png"), metavar="FIGURE", help="default: %(default)s"
    )
    return parser, {name for arguments in groups.values() for name in arguments}
