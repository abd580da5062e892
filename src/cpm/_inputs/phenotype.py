"""Check a phenotype and its covariates, align them with samples by name, and set up their tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._checks import check_count, draw_seed
from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.lookup import column, encode, in_memory, numeric, select
from cpm._limits import check_size
from cpm._messages import listing, logger
from cpm._stats.correlation import MIN_DEGREES_OF_FREEDOM, Bootstrap, Design
from cpm._stats.permutation import PermutationTest
from cpm._types import Floats, Ints, Seed, Selection

MAX_DRAWS = 1_000_000
MAX_COVARIATE_LEVELS = 2000


class Phenotype(NamedTuple):
    """The fields of a `Study` that come from the samples' annotations."""

    contrast: str
    n_left_out: int
    samples: Ints
    values: Floats


@dataclass(frozen=True)
class Study:
    """All that is needed to repeat the tests of one phenotype. Every field can be saved in `uns`."""

    phenotype: str
    contrast: str  # "b vs a" for two groups, and otherwise empty
    covariates: str
    method: str
    n_permutations: int
    seed: int
    n_left_out: int
    samples: Ints  # positions among the map's samples
    values: Floats  # samples x (the phenotype, then the encoded covariates)

    @property
    def label(self) -> str:
        """The phenotype, in words that give the direction of a correlation."""
        return f"{self.phenotype} ({self.contrast})" if self.contrast else self.phenotype

    def design(self, resolution: float = 0.0) -> Design:
        """Take the covariates out of the phenotype."""
        ranked = self.method == "spearman"
        return Design.build(self.values[:, 0], self.values[:, 1:], ranked=ranked, resolution=resolution)

    def test(self, design: Design) -> PermutationTest:
        """Draw the study's permutations, which are the same on every call."""
        return PermutationTest(design, int(self.n_permutations), np.random.default_rng([int(self.seed), 0]))

    def bootstrap(self, design: Design, n_bootstraps: int) -> Bootstrap:
        """Draw the study's resamples, which are the same on every call."""
        _check_draws(n_bootstraps, "n_bootstraps", len(self.samples))
        return Bootstrap(design, n_bootstraps, np.random.default_rng([int(self.seed), 1]))


def read_study(
    names: pd.Index,
    bulk: AnnData | pd.DataFrame,
    phenotype: str,
    *,
    covariates: str | Sequence[str] | None,
    samples: Selection | None,
    method: str,
    n_permutations: int,
    rng: Seed,
) -> Study:
    """Set up a study on those samples of `names` that `bulk` annotates in full and `samples` selects."""
    if method not in ("pearson", "spearman"):
        raise InputValueError(f"method must be 'pearson' or 'spearman', not {method!r}.")
    covariates = [covariates] if isinstance(covariates, str) else [] if covariates is None else list(covariates)
    found = read_phenotype(names, bulk, phenotype, covariates, samples)
    _check_draws(n_permutations, "n_permutations", len(found.samples))
    described = (phenotype, found.contrast, ", ".join(map(str, covariates)), method)
    study = Study(*described, int(n_permutations), draw_seed(rng), found.n_left_out, found.samples, found.values)
    _check_design(study)
    if found.n_left_out:
        logger.warning(
            "Left out %d samples that lack abundances or a value of %s. %d remain.",
            *(found.n_left_out, listing([phenotype, *covariates]), len(found.samples)),
        )
    return study


def read_phenotype(
    names: pd.Index, bulk: AnnData | pd.DataFrame, phenotype: str, covariates: Sequence[str], samples: Selection | None
) -> Phenotype:
    """Align a phenotype and its covariates with the samples of `names`, and encode them as numbers."""
    if not isinstance(phenotype, str):
        raise InputTypeError("phenotype must be the name of a column. Add the values to bulk.obs first.")
    annotations = _annotations(bulk)
    table = pd.concat(
        [column(annotations, name, "the samples' annotations") for name in [phenotype, *covariates]], axis=1
    )
    if samples is not None:
        table = table.iloc[np.unique(select(annotations.index, samples, "samples", annotations))]
    positions = _align(table.index, names)
    kept = np.flatnonzero((positions >= 0) & table.notna().all(axis=1).to_numpy())
    # In order of name, so that the order of the samples does not change the permutations.
    kept = kept[np.argsort(np.asarray(table.index.astype(str))[kept])]
    n_left_out = len(names if samples is None else table) - len(kept)
    if len(kept) < MIN_DEGREES_OF_FREEDOM + 2:
        raise InputValueError(
            f"Only {len(kept)} of the selected samples have abundances and values of {listing(table.columns)}, and a "
            f"correlation needs at least {MIN_DEGREES_OF_FREEDOM + 2}. Select more samples."
        )

    response, *others = (values.infer_objects() for _, values in table.iloc[kept].items())
    values, contrast = _encode_phenotype(response)
    encoded = np.column_stack([values, *map(_encode_covariate, others)])
    return Phenotype(contrast, n_left_out, positions[kept], encoded)


def _annotations(bulk: AnnData | pd.DataFrame) -> pd.DataFrame:
    if not isinstance(bulk, AnnData | pd.DataFrame):
        raise InputTypeError(
            f"bulk must be an AnnData, or a DataFrame with a row per sample, not {type(bulk).__name__}."
        )
    return in_memory(bulk.obs) if isinstance(bulk, AnnData) else bulk


def _align(annotated: pd.Index, names: pd.Index) -> Ints:
    annotated, names = annotated.astype(str), names.astype(str)
    for index in (annotated, names):
        if index.has_duplicates:
            raise InputValueError(
                f"Samples are matched by name, but {listing(index[index.duplicated()])} repeat. Rename them."
            )
    positions = names.get_indexer(annotated)
    if (positions < 0).all():
        raise InputValueError(
            f"Samples are matched by name, and none match: the annotations are of {listing(annotated, 3)}, and the "
            f"abundances of {listing(names, 3)}. Index the annotations by sample name."
        )
    return positions


def _is_measurement(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def _measurements(values: pd.Series) -> Floats:
    numbers = numeric(values, repr(values.name))
    if np.isinf(numbers).any():
        raise InputValueError(
            f"{values.name!r} is infinite in samples {listing(values.index[np.isinf(numbers)])}. "
            "Set those to NaN to leave them out."
        )
    return numbers


def _encode_phenotype(values: pd.Series) -> tuple[Floats, str]:
    codes, levels = encode(values)
    if len(levels) == 1:
        raise InputValueError(
            f"The phenotype {values.name!r} is constant ({listing(levels)}) in these {len(values):,} samples, so "
            "nothing can correlate with it. Select samples in which it varies."
        )
    if _is_measurement(values):
        return _measurements(values), ""
    if len(levels) == 2:
        return codes.astype(float), f"{levels[1]} vs {levels[0]}"
    raise InputValueError(
        f"The phenotype {values.name!r} must be numeric or have two groups, but has {len(levels):,}: "
        f"{listing(levels)}. Convert it to numbers, or choose two with samples={{{values.name!r}: [..., ...]}}."
    )


def _encode_covariate(values: pd.Series) -> Floats:
    if _is_measurement(values):
        return _measurements(values)
    codes, levels = encode(values)
    if len(levels) > MAX_COVARIATE_LEVELS:
        raise InputValueError(
            f"The covariate {values.name!r} has {len(levels):,} groups, and the limit is {MAX_COVARIATE_LEVELS:,}. "
            "If it is a measurement, convert it to numbers."
        )
    return (codes[:, None] == np.arange(1, len(levels))).astype(float)


def _check_design(study: Study) -> None:
    design = study.design()
    if (missing := MIN_DEGREES_OF_FREEDOM - design.degrees_of_freedom) > 0:
        raise InputValueError(
            f"{len(study.samples):,} samples are too few for the covariates ({study.covariates}), which need at least "
            f"{len(study.samples) + missing:,}. Use fewer covariates, or fewer groups in them."
        )
    if not design.response.any():
        cause = (
            f"explained entirely by {study.covariates}. Leave that out" if study.covariates else "constant. Check it"
        )
        raise InputValueError(f"The phenotype {study.phenotype!r} is {cause}.")


def _check_draws(n_draws: Any, argument: str, n_samples: int) -> None:
    check_count(argument, n_draws, 2, MAX_DRAWS)
    check_size(24 * int(n_draws) * n_samples, f"{argument}={n_draws:,} on {n_samples:,} samples", "Lower it.")
