"""What was found and how far to trust it, in plain sentences."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from cpm._inputs.expression import EQUAL_SIZES
from cpm._inputs.study import Study
from cpm._report._contents import LEVEL, MAX_FDR, Contents, Tested
from cpm._results.result import SCORE
from cpm._results.within import Within
from cpm._stats.permutation import benjamini_hochberg

_FEW_GENES = 1000
_FEW_SAMPLES = 10
_MUCH_UNKNOWN = 0.2


class Caveat(NamedTuple):
    """A sentence, and whether it is `good`, a `note`, a `caution` or a `problem`."""

    level: str
    text: str


def count(number: int, noun: str) -> str:
    """Write a number of things."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def names(items: Iterable[Any], limit: int = 8) -> str:
    """List the first few names as a sentence would, and count the rest."""
    words = list(map(str, items))
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def of_composition(contents: Contents) -> list[str]:
    """Name the largest types."""
    if not contents.result.has_fractions or not contents.has_composition:
        return []
    largest = [f"{name} ({share:.0%})" for name, share in contents.totals.mean().nlargest(3).items()]
    return [f"On average, the largest cell types are {names(largest)}."]


def of_test(contents: Contents, tested: Tested) -> list[str]:
    """Say which types and states go with a phenotype."""
    study, tables = tested.association.study, tested.tables
    result = tested.association.result
    sentences = [*_totals(study, tables["totals"], "score" if result.unit == SCORE else "share")]
    if isinstance(result, Within) and not result.is_per_type:
        whole = names(result.cells.groups[result.compartments >= 0])
        sentences = [f"Among {whole}, {sentence[0].lower()}{sentence[1:]}" for sentence in sentences]
    if "shapes" in tables:
        shapes = tables["shapes"]
        changed = shapes.index[shapes["fdr"] <= MAX_FDR]
        place = f" within {names(changed)}" * contents.has_composition
        subject = "No type's mix of states was" if contents.has_composition else "The mix of states was not"
        sentences.append(
            f"The mix of states changes with {study.phenotype}{place}."
            if len(changed)
            else f"{subject} shown to change with {study.phenotype}."
        )
        if len(flat := changed.intersection(contents.result.flat_types)):
            sentences.append(f"The bulk says little about the states of {names(flat)}, so confirm that another way.")
        seems_to_change = benjamini_hochberg(shapes["apparent_pval"].to_numpy()) <= MAX_FDR
        unresolved = ~shapes["resolved"].astype("boolean").fillna(True) & seems_to_change
        if unresolved.any():
            sentences.append(
                f"The states of {names(shapes.index[unresolved])} seem to change, but changes in other types could "
                "look the same in the bulk."
            )
    if "trend" in tables:
        sentences += _trends(study, tables["trend"], contents.has_composition)
    return sentences


def _trends(study: Study, trend: pd.DataFrame, named: bool) -> Iterator[str]:
    found = trend[(trend["fdr"] <= MAX_FDR) & trend["resolved"].astype("boolean").fillna(True)]
    for word, rows in (("later", found[found["slope"] > 0]), ("earlier", found[found["slope"] < 0])):
        if len(rows):
            subject = f"The states of {names(rows.index)}" if named else "The cells"
            yield f"{subject} lie {word} along the trajectory {_where(study)}."


def _totals(study: Study, totals: pd.DataFrame, amount: str) -> Iterator[str]:
    if totals["fdr"].isna().all():
        return
    found = totals[totals["fdr"] <= MAX_FDR].sort_values("pval", kind="stable")
    if found.empty:
        yield f"No cell type's {amount} was shown to change with {study.phenotype}."
    elif study.is_omnibus:
        yield f"The groups of {study.phenotype} differ in the {amount} of {names(found.index)}."
    else:
        for word, rows in (("higher", found[found["r"] > 0]), ("lower", found[found["r"] < 0])):
            if len(rows):
                yield f"The {amount} of {'each of ' * (len(rows) > 1)}{names(rows.index)} is {word} {_where(study)}."


def _where(study: Study) -> str:
    if study.is_survival:
        return "in samples with a higher risk of the event"
    if study.ordered:
        return f"at later steps of {study.phenotype} ({study.contrast})"
    if study.group_names:
        return f"where {study.phenotype} is {study.group_names[1]} than where it is {study.group_names[0]}"
    return f"where {study.phenotype} is higher"


def caveats(contents: Contents) -> list[Caveat]:
    """Say how far to trust the result, the gravest point first."""
    found = [*_fit(contents), *_unknown(contents), *_limits(contents)]
    return sorted(found, key=lambda caveat: ("problem", "caution", "good", "note").index(caveat.level))


def _fit(contents: Contents) -> Iterator[Caveat]:
    samples, poor = contents.result.samples, contents.flagged("poor_fit")
    if len(poor):
        is_tested = any(samples.index[t.association.study.samples].isin(poor).any() for t in contents.tests)
        yield Caveat(
            "problem",
            f"The reference does not explain {len(poor):,} of {count(len(samples), 'sample')}: {names(poor)}. Check "
            "their tissue, species and gene names, and do not trust their estimates."
            + " The tests include such samples, so repeat them without."
            * is_tested,
        )
    elif "poor_fit" in samples:
        yield Caveat("good", "No sample was flagged as a poor fit to the reference.")
    if len(unfinished := contents.flagged("converged", False)):
        yield Caveat("caution", f"The fit did not converge in {names(unfinished)}, whose estimates may be inexact.")


def _unknown(contents: Contents) -> Iterator[Caveat]:
    samples = contents.result.samples
    if "unknown_upper" not in samples:
        yield Caveat("note", "This result does not estimate how much of a sample the reference lacks.")
        return
    # In a sample that does not fit at all, even the unknown share is wrong, unless it is why.
    is_judged = ~samples["poor_fit"] | (samples["unknown"] >= _MUCH_UNKNOWN)
    if not is_judged.any():
        return
    unknown, upper = samples["unknown"][is_judged], samples["unknown_upper"][is_judged]
    text = (
        f"{'T' if is_judged.all() else 'Poor fits aside, t'}he reference leaves about {unknown.median():.0%} of a "
        f"typical sample's RNA unexplained, or up to {upper.median():.0%} within its interval. The highest estimate is "
        f"{unknown.max():.0%} ({unknown.idxmax()}). Fractions and maps describe the rest."
    )
    if unknown.max() < _MUCH_UNKNOWN:
        yield Caveat("good", text)
        return
    text += " A missing type is partly credited to the types that resemble it, whose shares may then seem to change."
    if contents.unknown_genes is not None:
        text += f" The genes most in excess are {names(contents.unknown_genes.index[:6])}."
    yield Caveat("caution", text)


def _limits(contents: Contents) -> Iterator[Caveat]:
    result = contents.result
    if len(result.flat_types):
        yield Caveat(
            "caution",
            f"The bulk says little about the states of {names(result.flat_types)}. A flat map there is no evidence "
            "that nothing changed.",
        )
    if contents.resolution is not None and (confused := contents.resolution["confused_with"] != "").any():
        yield Caveat("note", f"Types that look alike may trade cells. That concerns {names(confused.index[confused])}.")
    if len(result.genes) < _FEW_GENES:
        yield Caveat("caution", f"Only {len(result.genes):,} genes were used, which limits what can be resolved.")
    for study in (tested.association.study for tested in contents.tests):
        if len(study.samples) < _FEW_SAMPLES:
            yield Caveat(
                "caution", f"The test of {study.phenotype} has {len(study.samples)} samples, and so can find little."
            )
    if result.unit == SCORE:
        yield Caveat("note", "The values are signed scores. They are not fractions of cells.")
        if not len(result.controls):
            yield Caveat("problem", "There are no control samples, and without them these scores are close to noise.")
    elif not result.has_fractions:
        yield Caveat("note", "The bulk holds ratios, which give fold changes and no fractions.")
    elif contents.has_composition:
        lower, upper = contents.bounds
        yield Caveat(
            "note",
            f"A fraction's {LEVEL:.0%} interval is typically {100 * (upper - lower).stack().median():.1f} percentage "
            "points wide. All samples share part of that error, so their differences are surer than their levels.",
        )
        if result.inputs.get("cell_sizes") == EQUAL_SIZES and "cell_sizes" not in result.params:
            yield Caveat("caution", "The reference holds no cell sizes, so fractions are shares of RNA, not of cells.")
