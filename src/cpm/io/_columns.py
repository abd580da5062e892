"""Parse a table, and sort its columns into row names, annotations and numbers."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpm._errors import InputValueError
from cpm._messages import assigned, listing
from cpm.io import _numbers
from cpm.io._declared import check_complete
from cpm.io._layout import Layout
from cpm.io._options import Decimal, Options
from cpm.io._record import Record
from cpm.io._source import Source
from cpm.io._vocabulary import ANY_VALUES, TEST_RESULT, Values, is_corner, is_gene_label, named_annotations, plain

# A column with more numbers than this is a sample, perhaps spoiled by words, and not an annotation.
_DOUBTFUL_SHARE = 0.1


@dataclass
class Columns:
    """The columns of a table, by position. Those in `numbers` may still be text, until `floats` converts them."""

    names: list[str]
    id_position: int
    ids: pa.ChunkedArray
    mark: Decimal | None
    samples: set[int]  # declared by the format or by the caller
    doubtful: set[int]
    annotations: dict[int, pa.ChunkedArray] = field(default_factory=dict)
    numbers: dict[int, pa.ChunkedArray] = field(default_factory=dict)
    by_word: list[int] = field(default_factory=list)  # annotations of numbers that only a common word marks as such

    def check_samples(self, chosen: list[int]) -> None:
        """Refuse what could as well be a sample as not, such as a Length among the samples, or a lone width."""
        widths = [i for i in chosen if plain(self.names[i]) == "width" and pc.min(self.numbers[i]).as_py() >= 1]
        among = [position for position in self.by_word if min(chosen) < position < max(chosen)]
        if doubtful := sorted({*widths, *among, *self.doubtful.intersection(chosen)} - self.samples):
            raise InputValueError(
                f"columns {listing(self.names[position] for position in doubtful)} could be samples, or describe the "
                f"genes. Name them in {assigned('samples')} or in {assigned('annotations')}."
            )

    def floats(self, positions: list[int], record: Record) -> list[pa.ChunkedArray]:
        """Convert some columns of `numbers`."""
        texts = {position: cells for position in positions if (cells := self.numbers[position]).type == pa.string()}
        mark = self.mark = self.mark or (_numbers.decimal_mark(texts.values()) if texts else None)
        record.add("number_format", ["a decimal comma"] * (mark == ","))
        for position, cells in texts.items():
            if pc.any(misfits := _numbers.misfits(cells, mark or ".")).as_py():
                wrong = cells.filter(misfits)
                raise InputValueError(
                    f"column {self.names[position] or str(position + 1)!r} has {listing(wrong.to_pylist(), 3)} for "
                    f"{listing(self.ids.filter(misfits).to_pylist(), 3)}, where numbers with the decimal mark "
                    f"{mark!r} belong. {_numbers.advice(wrong)} If the column holds no expression values, name it "
                    f"in {assigned('annotations')}."
                )
            if pc.any(pc.match_substring_regex(cells, rf"\d[^\d{mark}eE]\d")).as_py():
                record.add("number_format", ["grouped thousands"])
            self.numbers[position] = _numbers.to_floats(cells, mark or ".")
        return [self.numbers[position] for position in positions]


def read_columns(source: Source, separator: str, layout: Layout, options: Options, record: Record) -> Columns:
    """Parse the table. A column of numbers is an annotation only if it is declared, or its name and values agree."""
    names = layout.names
    samples = layout.samples | _named(names, options.samples, "samples")
    declared = layout.annotations | _named(names, options.annotations, "annotations")
    # With samples in rows the header lists genes, which may be called anything.
    expected = {} if options.transpose else named_annotations(names)
    expected = {i: kind for i, kind in expected.items() if i not in samples} | dict.fromkeys(declared, ANY_VALUES)
    id_position = _id_column(layout, declared | samples | {i for i in expected if not is_gene_label(names[i])})
    if layout.has_header and is_corner(names[0]) and _counts_rows(layout, 0) and 0 not in samples:
        expected[0] = ANY_VALUES
    numeric = set(layout.numeric) - expected.keys() - {id_position}

    first_cells = pa.array([row.cells[position] for row in layout.first_rows for position in numeric], pa.string())
    mark = source.decimal or _numbers.evident_mark(first_cells)
    # Until a decimal mark is evident, only whole numbers are safe to parse without a look at their text.
    # Codes such as 007, and whatever does not fit these types, are read as text.
    number = pa.float64() if mark else pa.int32()
    parsed = set() if pc.any(pc.match_substring_regex(first_cells, r"^0\d")).as_py() else numeric
    types = [number if position in parsed else pa.string() for position in range(len(names))]
    try:
        cells, notes = source.body(separator, layout.after_line, types, mark or ".")
    except pa.ArrowInvalid:
        cells, notes = source.body(separator, layout.after_line, [pa.string()] * len(names))

    ids = trimmed(cells[id_position])
    record.add("trimmed_names", ids.filter(pc.not_equal(ids, cells[id_position])).to_pylist())
    record.add("skipped_lines", notes)
    check_complete(layout, ids, notes)

    columns = Columns(names, id_position, ids, mark, samples, set(layout.doubtful))
    is_htseq = ids[-1].as_py().startswith("__")
    for position, column in enumerate(cells):
        if position == id_position:
            continue
        kind = expected.get(position)
        tidy = _numbers.tidy(column) if column.type == pa.string() and kind != ANY_VALUES else column
        if kind:
            fits = None if kind == ANY_VALUES else _fits(tidy, kind, mark or ".")
            is_numbers = fits is False
            columns.by_word += [position] * (bool(fits) and kind.low == 1 and names[position].isalpha())
        elif tidy.null_count == len(tidy):
            record.add("empty_columns", filter(None, [names[position]]))
            continue
        elif is_htseq and not names[position] and not tidy[-1].is_valid:
            is_numbers = False  # HTSeq leaves additional attributes empty in its summary rows.
        else:
            is_numbers = position in numeric or position in samples or _spoiled(tidy)
        if is_numbers:
            columns.numbers[position] = tidy
        else:
            columns.annotations[position] = column.cast(pa.string()).fill_null("")
    _check_results(columns)
    return columns


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the spaces around names, and the NUL characters that h5ad cannot hold."""
    return pc.utf8_trim_whitespace(pc.replace_substring(cells, "\0", ""))


def _named(names: list[str], given: tuple[str, ...], argument: str) -> set[int]:
    if unknown := [name for name in given if name not in names]:
        raise InputValueError(
            f"{assigned(argument)} names {listing(unknown)}, but the columns are {listing(names, 12)}."
        )
    return {position for position, name in enumerate(names) if name in given}


def _id_column(layout: Layout, excluded: set[int]) -> int:
    """Take the first column that holds text or, like Entrez IDs, stands where names do."""
    used = [i for i in range(len(layout.names)) if any(row.cells[i] for row in layout.first_rows)]
    for position in (position for position in used if position not in excluded):
        name = layout.names[position]
        if position not in layout.numeric or is_gene_label(name):
            return position
        is_whole = all(row.cells[position].isdecimal() for row in layout.first_rows)
        has_text = len(layout.numeric) < len(used)
        if position == used[0] and is_corner(name) and is_whole and not (has_text and _counts_rows(layout, position)):
            return position
    raise InputValueError(
        f"none of its columns ({listing(layout.names)}) holds gene names. Put them first; "
        "if they are numbers, name their column 'gene_id'."
    )


def _counts_rows(layout: Layout, position: int) -> bool:
    """Tell whether a column looks like the row numbers that R and pandas write, which filtering leaves rising."""
    cells = [row.cells[position] for row in layout.first_rows]
    return all(map(str.isdecimal, cells)) and (
        not layout.names[position] or bool(np.all(np.diff([*map(int, cells)]) > 0))
    )


def _fits(cells: pa.ChunkedArray, expected: Values, mark: Decimal) -> bool | None:
    """Tell whether a column of numbers could be such an annotation. None means that it holds words."""
    if any(pc.any(_numbers.misfits(part, mark)).as_py() for part in (cells[:100], cells)):
        return None
    values = _numbers.to_floats(cells.drop_null(), mark).to_numpy()
    return not ((values < expected.low) | (values > expected.high) | (expected.whole & (values % 1 > 0))).any()


def _spoiled(cells: pa.ChunkedArray) -> bool:
    """Tell whether a column of text was meant to hold expression values."""
    numbers, placeholders, dates = (
        _numbers.share(cells, pattern) for pattern in (_numbers.NUMBER, _numbers.PLACEHOLDER, _numbers.DATE)
    )
    if dates > 0.5:  # Counts fall in the first years of a spreadsheet's calendar, and real dates do not.
        return _numbers.share(cells, r"19[2-9]\d|20\d\d|[-/.]\w+[-/.][1-9]\d$") < dates
    return numbers > _DOUBTFUL_SHARE or (numbers > 0 and numbers + placeholders > 0.999)


def _check_results(columns: Columns) -> None:
    """Refuse a table without samples. What stands among a test's results may be another of them."""
    names = columns.names
    results = [position for position in columns.annotations if TEST_RESULT.fullmatch(plain(names[position]))]
    among = {position for position in columns.numbers if results and results[0] < position < results[-1]}
    columns.doubtful |= among
    if results and not columns.samples and len(columns.numbers) - len(among) < min(2, len(results)):
        problem = "it holds the results of a test for differential expression. Pass the counts that went into the test"
    elif not columns.numbers:
        problem = f"none of its columns ({listing(names)}) is a sample"
    else:
        return
    raise InputValueError(f"{problem}. If a column does hold a sample, name it in {assigned('samples')}.")
