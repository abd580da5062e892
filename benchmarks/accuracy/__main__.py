"""Score the installed cpm against known truth, and print Markdown tables."""

import argparse
import logging
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.mixtures import score_cells
from benchmarks.accuracy.studies import find_studies, score_study
from benchmarks.accuracy.tables import report

_STUDY_SCORES = ("state_error", "state_r", "type_error", "type_r", "type_rmse", "purity", "cover", "width", "poor_fit")
_MIXTURE_SCORES = ("state_r", "cohort_r", "shape_error", "type_r", "region_cover", "type_cover")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    paths = {"type": Path, "nargs": "+", "default": []}
    parser.add_argument("--studies", **paths, metavar="FOLDER", help="references, and bulks with measured truth")
    parser.add_argument("--mixtures", **paths, metavar="FOLDER", help="h5ad files of cells to mix")
    parser.add_argument("--peers", **paths, metavar="CSV", help="recorded scores, with the columns data and tool")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the mixtures (default: 0)")
    parser.add_argument("--method", default="density", help="for the mixtures (default: density)")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="score only these studies or files of cells")
    options = parser.parse_args(argv)

    studies = {name: study for folder in options.studies for name, study in find_studies(folder).items()}
    cells = {path.stem: path for folder in options.mixtures for path in sorted(folder.glob("*.h5ad"))}
    if not (studies or cells):
        parser.error("found nothing to score. Name a folder with --studies or --mixtures")
    if absent := set(options.only or ()) - {*studies, *cells}:
        parser.error(f"the folders do not hold {', '.join(sorted(absent))}")
    peers = pd.concat(map(pd.read_csv, options.peers), ignore_index=True) if options.peers else None

    warnings.filterwarnings("ignore", "Poor fit")  # It has its own column.
    for title, sources, score, order in (
        ("Studies", studies, score_study, _STUDY_SCORES),
        ("Mixtures", cells, partial(score_cells, seeds=options.seeds, method=options.method), _MIXTURE_SCORES),
    ):
        if rows := {name: score(source) for name, source in sources.items() if name in (options.only or sources)}:
            scores = pd.DataFrame(rows).T.reindex(columns=[*order, "seconds"]).dropna(axis=1, how="all")
            print(*report(title, scores, peers), sep="\n")


if __name__ == "__main__":
    logging.getLogger("cpm").disabled = True
    main()
