"""Match the genes of a reference with those of bulk samples."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product, repeat
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cpm._errors import InputValueError
from cpm._inputs import gene_names
from cpm._inputs.gene_map import find_ids, translations
from cpm._inputs.lookup import unknown
from cpm._messages import assigned, listing, logger, spelled, warn
from cpm._types import Ints, Mask

MIN_SHARED = 20
# Of the smaller gene list. Fewer matches than this are accidents between different kinds of name.
MIN_SHARED_SHARE = 0.05
_FEW_SHARED = 500
INDEX = "var_names"

# What spreadsheets make of symbols such as MARCH1 and SEPT2. Both `re` and pyarrow read this pattern.
DATE = (
    r"(?i)^(\d{1,2}[-. ]+(feb|mar|apr|sep|sept|oct|nov|dec)(-\d{2,4})?|(Mar|Sep|Dec)-\d\d"
    r"|\d{4}-\d\d-\d\d( 00:00:00)?|\d{1,2}[/.]\d{1,2}[/.]\d{2,4})$"
)

_TRANSCRIPT = re.compile(r"ENS[A-Z]*T\d|[NX][MR]_\d|FBtr\d|AT[1-5CM]G\d{5}\.\d|uc\d{3}[a-z]{3}|.+_(T\d{3}|mRNA)$")
_PROBES = re.compile(r"id[\W_]?ref|probe|cluster|spot|reporter", re.IGNORECASE)
_NUMERIC_IDS = re.compile(r"entrez|ncbi|gene[\W_]?id", re.IGNORECASE)
# Row numbers stay below this. Any long list of Entrez IDs goes beyond it.
_MAX_ROW_NUMBER = 100_000


class TooFewGenesError(InputValueError):
    """The reference and the bulk have too few genes in common."""


@dataclass(frozen=True)
class GeneMatch:
    """The shared genes in sorted order, and which of them each input column holds (-1: none)."""

    table: pd.DataFrame
    of_reference: Ints
    of_bulk: Ints
    record: dict[str, Any]


@dataclass(frozen=True)
class _Names:
    """One column of a `var` table, or its index."""

    label: str
    values: Any
    heading: str | None = None  # of an index, or of a map's column

    @cached_property
    def given(self) -> list[str]:
        return gene_names.text(self.values)

    @cached_property
    def keys(self) -> list[str]:
        return gene_names.tidied(self.given)

    @cached_property
    def numbers(self) -> list[int]:
        """The names in ascending order, if all are integers."""
        return sorted(int(name) for name in self.given if name) if _all_digits(self.given) else []


def tidy(names: Any) -> list[str]:
    """Strip stray spaces, and versions and `_PAR_Y` from Ensembl IDs. A missing name becomes empty."""
    return gene_names.tidied(gene_names.text(names))


def last_copies(var: pd.DataFrame) -> Ints:
    """Point each row at the last that is the same gene by every kind of name, and so under any matching."""
    genes = list(zip(*(names.keys for names in _name_columns(var, None) or [_Names(INDEX, var.index)]), strict=True))
    last = {gene: row for row, gene in enumerate(genes)}
    return np.array([last[gene] for gene in genes])


def merging(genes: Ints, n_genes: int) -> sparse.csr_array:
    """Return the columns x genes matrix that drops unmatched columns and sums duplicates."""
    used = np.flatnonzero(genes >= 0)
    return sparse.csr_array((np.ones(len(used), np.float32), (used, genes[used])), shape=(len(genes), n_genes))


def match_genes(
    reference: pd.DataFrame,
    bulk: pd.DataFrame,
    *,
    gene_symbols: str | None = None,
    mask: Mask | None = None,
    gene_map: pd.DataFrame | None = None,
) -> GeneMatch:
    """Match two `var` tables on the pair of name columns that shares the most genes, through `gene_map` if given."""
    if gene_symbols not in (None, INDEX, *reference.columns, *bulk.columns):
        raise unknown(gene_symbols, "adata.var or bulk.var (gene_symbols)", [*reference.columns, *bulk.columns])
    smaller, pairs, ids = min(len(reference), len(bulk)), _pairs(reference, bulk, gene_symbols), None
    if gene_map is not None:
        ids, translated = _translate(bulk, gene_symbols, gene_map)
        smaller = min(len(reference), max(len(set(names.keys)) for names in translated))
        pairs = product(_name_columns(reference, gene_symbols), translated)
    n_shared, best_score, best = 0, 0, None
    for ours, theirs in pairs:
        partners = gene_names.partners(ours.keys, theirs.keys)
        shared = set(partners) - {""}
        # A table of orthologues also holds the bulk's own symbols, which match but for their case.
        score = len(shared) + (0 if ids is None else len(shared.intersection(theirs.keys)))
        is_forced = gene_symbols == INDEX or gene_symbols == ours.label == theirs.label
        if (
            score > best_score
            and (is_forced or _one_kind(ours, theirs))
            and not _only_unnamed(shared, ours.keys, theirs.keys)
        ):
            n_shared, best_score, best = len(shared), score, (ours, theirs, partners, shared)
        if n_shared > 0.9 * smaller and ids is None:
            break
    if best is None or n_shared < max(MIN_SHARED, MIN_SHARED_SHARE * smaller):
        raise TooFewGenesError(
            f"The reference and the bulk share only {n_shared} genes, which is too few. The reference has "
            f"{listing(reference.index, 3)}; the bulk has {listing(bulk.index, 3)}"
            + (_advice(bulk.index) if ids is None else _advice_on_map(translated))
        )
    ours, theirs, partners, shared = best
    if mask is not None:
        # The bulk sums all copies of a gene, so choosing one copy chooses all.
        shared &= {key for key, keep in zip(ours.keys, mask, strict=True) if keep}
    if len(shared) < MIN_SHARED:
        raise InputValueError(
            f"{spelled('mask_var')} leaves {len(shared)} shared genes, and at least {MIN_SHARED} are needed. Widen it."
        )
    keys, labels = _in_order(shared, ours, reference)
    position = dict(zip(keys, range(len(keys)), strict=True))
    of_reference, of_bulk = (
        np.fromiter(map(position.get, side, repeat(-1)), np.intp) for side in (ours.keys, partners)
    )
    in_reference, in_bulk = (np.bincount(genes[genes >= 0]) for genes in (of_reference, of_bulk))
    # From lists, pandas would search the names for numbers and dates.
    columns = {"key": np.array(keys, object), "reference_copies": in_reference, "bulk_copies": in_bulk}
    table = pd.DataFrame(columns, index=np.array(labels, object))
    unmatched = (name for name, partner in zip(theirs.keys, partners, strict=True) if not partner)
    n_tidied = _n_changed(ours.given, ours.keys, of_reference) + _n_changed(theirs.given, theirs.keys, of_bulk)
    renamed = [(name, key) for name, key in zip(theirs.keys, partners, strict=True) if key != name and key in shared]
    n_respelled = sum(name.upper() != key.upper() for name, key in renamed)
    record = {
        "reference_column": ours.label,
        "bulk_column": theirs.label,
        "n_shared": len(keys),
        "n_dropped_reference": int((of_reference < 0).sum()),
        "n_dropped_bulk": int((of_bulk < 0).sum()),
        "n_merged_reference": int(in_reference.sum() - len(keys)),
        "n_merged_bulk": int(in_bulk.sum() - len(keys)),
        "n_other_case": len(renamed) - n_respelled,
        "n_tidied": n_tidied + n_respelled,
        "dates": np.array(list(filter(re.compile(DATE).match, unmatched)), str),
    }
    if ids is not None:
        # Kept so that the bulk can be read again as the fit saw it.
        used = np.flatnonzero(of_bulk >= 0)
        record["map"] = {"id": np.array(ids.given, object)[used], "gene_id": np.array(partners, object)[used]}
    return GeneMatch(table, of_reference, of_bulk, record)


def report(match: GeneMatch, bulk_names: pd.Index, *, dates_reported: bool) -> None:
    """Log what was matched, and warn of names that suggest a mistake."""
    logger.info(
        "Matched %(n_shared)d genes (reference %(reference_column)s, bulk %(bulk_column)s): %(n_other_case)d in another"
        " letter case, %(n_tidied)d without spaces, versions or dots. Summed %(n_merged_reference)d duplicates in the"
        " reference and %(n_merged_bulk)d in the bulk. Dropped %(n_dropped_reference)d and %(n_dropped_bulk)d.",
        match.record,
    )
    if len(match.table) < _FEW_SHARED and match.record["n_dropped_reference"] > 4 * len(match.table):
        logger.warning("Only %d of the reference's genes are used, so the map will resolve little.", len(match.table))
    if match.record["n_other_case"] > len(match.table) / 2:
        styles = {_case_style(match.table["key"].tolist()), _case_style(tidy(bulk_names[match.of_bulk >= 0]))}
        if styles == {"human", "mouse"}:
            warn(
                "Most genes match only when letter case is ignored, which looks like mouse against human. "
                "If the species differ, convert one side to its orthologues first."
            )
    if len(dates := match.record["dates"]) and not dates_reported:
        logger.warning("Left out bulk genes that a spreadsheet has turned into dates: %s.", listing(dates))


def _translate(bulk: pd.DataFrame, preferred: str | None, gene_map: pd.DataFrame) -> tuple[_Names, list[_Names]]:
    """Return the bulk's IDs, and their genes by each column of the map."""
    columns = _name_columns(bulk, preferred)
    if preferred not in bulk.columns:  # Probes may be numbered like rows.
        columns = [_Names(INDEX, bulk.index), *(names for names in columns if names.label != INDEX)]
    own, position, n_found = find_ids(gene_map, [names.given for names in columns])
    if not n_found:
        raise TooFewGenesError(
            f"{spelled('gene_map')} has none of the bulk's IDs ({listing(bulk.index, 3)}); it starts with "
            f"{listing(gene_map.to_numpy()[:2].ravel())}. Pass the annotation with which the bulk was made."
        )
    ids = columns[own]
    return ids, [_Names(ids.label, genes, heading) for heading, genes in translations(gene_map, position, ids.given)]


def _advice(names: pd.Index) -> str:
    gene_map = f"{assigned('gene_map')} (a table, a GTF or a GEO platform file)"
    if any(_TRANSCRIPT.match(name) for name in gene_names.text(names[:20])):
        return f", which are transcripts. Sum them to genes with {gene_map}."
    return (
        f". Translate probes, transcripts or another kind of name with {gene_map}. If a var column holds the "
        f"right names, pass it as {assigned('gene_symbols')}; {INDEX!r} means the index, even if it holds numbers."
    )


def _advice_on_map(translated: list[_Names]) -> str:
    genes = max((list(filter(None, names.keys)) for names in translated), key=len)
    return (
        f", of which {spelled('gene_map')} gives {len(genes):,} one gene ({listing(genes[:3])}). "
        "It must lead from all of the bulk's IDs to the reference's names."
    )


def _one_kind(ours: _Names, theirs: _Names) -> bool:
    """Whether two lists are not just numbers that overlap by chance, as those of probes do with Entrez IDs."""
    if not (ours.numbers or theirs.numbers):
        return True
    headings = [names.heading or names.label for names in (ours, theirs)]
    if sum(bool(_PROBES.search(heading)) for heading in headings) == 1:
        return False
    first, second = ({int(key) for key in names.keys if key.isdecimal()} for names in (ours, theirs))
    both, either = first & second, first | second
    if all(map(_NUMERIC_IDS.search, headings)) or len(both) > 0.9 * len(either):
        return True
    # Lists of one kind have their gaps in the same places. Unrelated ones as often have one's gap at the other's ID.
    agreeing = sum(number + 1 not in either for number in both)
    opposed = sum(number + 1 in second and number + 1 not in first for number in first - second)
    return bool(agreeing > 2 * opposed and agreeing - opposed > 3 * np.sqrt(agreeing + opposed))


def _all_digits(names: list[str]) -> bool:
    return "".join(names).isdecimal()


def _pairs(reference: pd.DataFrame, bulk: pd.DataFrame, preferred: str | None) -> Iterator[tuple[_Names, _Names]]:
    """Yield the pairs of columns that may be compared, likeliest first."""
    ours, theirs = _name_columns(reference, preferred), _name_columns(bulk, preferred)
    yield from product(ours, theirs)
    # Two tables without any names can only mean the same genes if they have the same rows.
    if not ours and not theirs and len(reference) == len(bulk):
        yield _Names(INDEX, reference.index), _Names(INDEX, bulk.index)


def _name_columns(var: pd.DataFrame, preferred: str | None) -> list[_Names]:
    """Return the columns that could name genes, likeliest first. Row numbers would match other numbers by accident."""
    index = _Names(INDEX, var.index, str(var.index.name))
    if preferred in var.columns:
        return [_Names(str(preferred), var[preferred])]
    if preferred == INDEX:
        return [index]
    columns = [_Names(str(name), values) for name, values in var.items() if _could_be_names(str(name), values)]
    if (numbers := index.numbers) and numbers[-1] < _MAX_ROW_NUMBER and not _NUMERIC_IDS.search(str(var.index.name)):
        consecutive = numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1
        if consecutive or columns:
            return columns
    return [index, *columns]


def _could_be_names(label: str, values: pd.Series) -> bool:
    numeric_ids = bool(_NUMERIC_IDS.search(label))
    if pd.api.types.is_numeric_dtype(values) and not numeric_ids:
        return False
    # Chromosomes and biotypes repeat, and lengths are numbers even when they are stored as text.
    names = [name for name in gene_names.text(values) if name]
    distinct = Counter(names)
    # The commonest entry may be a placeholder for genes that have no such name.
    n_named = len(names) - max(distinct.values(), default=0)
    return len(distinct) >= max(MIN_SHARED, n_named / 4) and (numeric_ids or not _all_digits(names))


def _only_unnamed(shared: set[str], *sides: list[str]) -> bool:
    """Whether symbols met Ensembl IDs, and only the obscure genes whose ID stands in for a symbol matched."""
    return _ensembl_share(shared) > 0.9 and any(_ensembl_share(list(filter(None, keys))) < 0.6 for keys in sides)


def _ensembl_share(names: Collection[str]) -> float:
    return "\n".join(["", *names]).count("\nENS") / len(names)


def _n_changed(before: list[str], after: list[str], genes: Ints) -> int:
    return 0 if before == after else int((np.array(before, object) != np.array(after, object))[genes >= 0].sum())


def _in_order(shared: set[str], matched: _Names, var: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the keys and their labels, sorted by symbol where there is one, so that the kind of ID changes nothing."""

    def are_symbols(names: _Names) -> bool:
        return not names.numbers and _ensembl_share(names.keys) < 0.5

    symbols = matched if are_symbols(matched) else next(filter(are_symbols, _name_columns(var, None)), matched)
    if symbols is matched:
        # A reference's own order is often nearly sorted, and that of a set never is.
        keys = sorted(sorted(dict.fromkeys(filter(shared.__contains__, matched.keys))), key=str.upper)
        return keys, keys
    pairs = sorted(
        (symbol or key, key) for key, symbol in zip(matched.keys, symbols.keys, strict=True) if key in shared
    )
    labels = {key: label for label, key in pairs}
    keys = sorted(labels, key=lambda key: labels[key].upper())
    return keys, [labels[key] for key in keys]


def _case_style(names: list[str]) -> str:
    share = Counter("human" if name.isupper() else "mouse" if name[:1].isupper() else "other" for name in names)
    return share.most_common(1)[0][0]
