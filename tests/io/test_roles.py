"""Which columns are samples, which are genes, and which are neither."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cpm

GENES = ["CD3E", "IDS", "LYZ", "GC"]
COUNTS = np.array([[1200, 0, 5, 31], [7, 450, 0, 12], [3, 9, 800, 0]])


def table(header, columns):
    rows = zip(GENES, *columns, strict=True)
    return "\n".join([header, *("|".join(map(str, row)) for row in rows)]) + "\n"


def assert_holds(bulk, samples, values=COUNTS):
    assert (list(bulk.obs_names), list(bulk.var_names)) == (samples, GENES)
    np.testing.assert_array_equal(bulk.X, values[: len(samples)])


def long_rows(samples):
    return [
        (sample, gene, COUNTS[row, column]) for row, sample in enumerate(samples) for column, gene in enumerate(GENES)
    ]


@pytest.mark.parametrize("samples", [["P1", "P2", "P3"], ["001", "002", "003"], ["7", "12"], ["P1"]])
@pytest.mark.parametrize("names", [("patient", "gene", "count"), ("Var2", "Var1", "Freq"), ("id", "Symbol", "x1")])
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [2, 1, 0]])
def test_long_tables_are_pivoted(tmp_path, samples, names, order):
    pd.DataFrame(long_rows(samples), columns=names).iloc[:, order].to_csv(tmp_path / "P1.csv", index=False)
    bulk = cpm.read_bulk(tmp_path / "P1.csv")
    assert (list(bulk.var_names), bulk.X.tolist()) == (GENES, COUNTS[: len(samples)].tolist())
    assert len(samples) == 1 or list(bulk.obs_names) == samples


def test_a_long_table_with_traits_annotations_and_measures(tmp_path):
    frame = pd.DataFrame(long_rows(["a", "b", "c"]), columns=["who", "gene", "count"])
    frame.insert(0, "arm", np.repeat(["ill", "ill", "well"], 4))
    frame = frame.assign(age=np.repeat([30, 41, 52], 4), Length=[900, 800, 700, 600] * 3, tpm=frame["count"] / 8)
    frame.to_csv(path := tmp_path / "long.csv")
    assert_holds(bulk := cpm.read_bulk(path), ["a", "b", "c"])
    assert bulk.obs.to_dict("list") == {"arm": ["ill", "ill", "well"], "age": [30, 41, 52]}
    assert list(bulk.var["Length"]) == [900, 800, 700, 600]
    assert_holds(cpm.read_bulk(path, measure="tpm"), ["a", "b", "c"], COUNTS / 8)
    frame.rename(columns={"count": "raw", "tpm": "vst"}).to_csv(path)
    with pytest.raises(cpm.InputValueError, match="measure= one of 'raw', 'vst'"):
        cpm.read_bulk(path)
    assert_holds(cpm.read_bulk(path, measure="raw"), ["a", "b", "c"])


@pytest.mark.parametrize("samples", [["a", "b", "c"], ["1", "2", "3"]])
def test_blank_rows_and_totals_of_a_long_table(write, samples):
    rows = ["|".join(map(str, row)) for row in long_rows(samples)]
    text = "\n".join(["who|gene|n", *rows[:4], "||", *rows[4:], "Total||2517\n"])
    assert_holds(cpm.read_bulk(write(text)), samples)


def test_a_long_table_without_its_zeros(tmp_path):
    frame = pd.DataFrame(long_rows("abc"), columns=["who", "gene", "n"]).query("n > 0").sort_values("who")
    frame.to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(cpm.InputValueError, match="missing='zero'"):
        cpm.read_bulk(tmp_path / "long.csv")
    np.testing.assert_array_equal(cpm.read_bulk(tmp_path / "long.csv", missing="zero")[:, GENES].X, COUNTS)


@pytest.mark.parametrize("days", [["d0", "d7"], [0, 7]])
def test_samples_that_two_columns_name_are_never_summed(tmp_path, days):
    rows = [(day, *row[:2], row[2] + shift) for shift, day in enumerate(days) for row in long_rows("abc")]
    pd.DataFrame(rows, columns=["day", "patient", "gene", "count"]).to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(cpm.InputValueError, match="no one column tells the samples apart"):
        cpm.read_bulk(tmp_path / "long.csv")


def test_genes_that_repeat_in_a_wide_table_are_not_pivoted(write):
    rows = "".join(f"G{row // 2}|T{row}|{'xy'[row % 2]}|{row}\n" for row in range(8))
    np.testing.assert_array_equal(cpm.read_bulk(write("gene|transcript|kind|a\n" + rows)).X, [range(8)])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(2, 6), st.integers(7, 30), st.permutations(range(3)), st.integers(0, 2**16))
def test_melting_and_shuffling_changes_nothing(tmp_path_factory, n_samples, n_genes, order, seed):
    values = np.random.default_rng(seed).poisson(3, (n_samples, n_genes))
    wide = pd.DataFrame(values).add_prefix("G").add_prefix("s", axis=0)
    path = tmp_path_factory.mktemp("long") / "long.csv"
    wide.reset_index().melt("index").sample(frac=1, random_state=seed).iloc[:, order].to_csv(path, index=False)
    np.testing.assert_array_equal(cpm.read_bulk(path)[wide.index, wide.columns].X, values)


A, B = COUNTS[:2]
OTHER = [1.5, 2.5, 3.5, 4.5]
SMALL = [0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize(
    ("header", "columns", "samples"),
    [
        (
            "|abundance.A|abundance.B|counts.A|counts.B|length.A|length.B",
            [OTHER, OTHER, A, B, OTHER, OTHER],
            ["A", "B"],
        ),
        ("Name|TPM|NumReads|TPM.1|NumReads.1", [OTHER, A, OTHER, B], ["NumReads", "NumReads.1"]),
        ("Name|Length_x|NumReads_x|Length_y|NumReads_y", [OTHER, A, OTHER, B], ["NumReads_x", "NumReads_y"]),
        ("gene|A (TPM)|A (raw count)|B (TPM)|B (raw count)", [OTHER, A, OTHER, B], ["A (raw count)", "B (raw count)"]),
        ("tracking_id|FPKM|FPKM_conf_lo|FPKM_conf_hi", [A, OTHER, OTHER], ["bulk"]),
        ("tracking_id|q1_FPKM|q1_conf_lo|q2_FPKM|q2_conf_lo", [A, OTHER, B, OTHER], ["q1_FPKM", "q2_FPKM"]),
        ("gene_id|cov.A|FPKM.A|cov.B|FPKM.B", [OTHER, A, OTHER, B], ["FPKM.A", "FPKM.B"]),
        ("ID_REF|A|Detection Pval|B|Detection Pval", [A, SMALL, B, SMALL], ["A", "B"]),
        ("gene|T|B|logFC|AveExpr|t|P.Value|adj.P.Val|B", [A, B, *[SMALL] * 6], ["T", "B"]),
        ("gene|chr|start|end|width|Length|Copies|Annotation/Divergence|A", [*[[1, 2, 3, 4]] * 6, "abcd", A], ["A"]),
        ("gene|strand|Length|GC|A|B|FDR", [[1, -1, 1, 1], OTHER, SMALL, A, B, SMALL], ["A", "B"]),
    ],
)
def test_only_samples_become_samples(write, header, columns, samples):
    assert_holds(cpm.read_bulk(write(table(header, columns))), samples)


@pytest.mark.parametrize(
    "name",
    ["Copies", "Width", "FDR", "CHR", "Strand", "Length", "ID", "Name", "Reference", "Mean", "B", "Reads", "P_adj_1"],
)
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_sample_is_kept_whatever_it_is_called(write, name, position):
    samples = ["a", "b"]
    samples.insert(position, name)
    assert_holds(cpm.read_bulk(write(table("|".join(["gene", *samples]), COUNTS))), samples)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("Name|TPM|NumReads|TPM|NumReads", "several columns of 'NumReads'"),
        ("gene|A_count|A_tpm|B_fpkm|C_fpkm", "no 'fpkm' for 'A'"),
        ("gene|count|tpm|b|c", "'b', 'c' do not.*samples=.*annotations="),
        ("gene|A|B|A_tpm|B_tpm", "'A', 'B' do not.*samples="),
        ("gene|a|Length|b|c", "'Length' could be samples"),
        ("gene|width|a|b|c", "'width' could be samples"),
        ("|baseMean|log2FoldChange|stat|pvalue", "results of a test for differential expression"),
        ("GeneID|log2(FC)|StdErr|Wald-Stats|P-adj", "results of a test"),
        ("gene|scores|logfoldchanges|pvals|pvals_adj", "results of a test"),
        ("|logFC|logCPM|F|PValue", "results of a test"),
        ("|p_val|pct.1|pct.2|p_val_adj", "results of a test"),
    ],
)
def test_what_is_unclear_is_refused(write, header, message):
    with pytest.raises(cpm.InputValueError, match=message):
        cpm.read_bulk(write(table(header, [OTHER] * 4)))


def test_the_caller_settles_a_role(write):
    path = write(table("gene|a|Length|b", COUNTS + 1))
    assert_holds(cpm.read_bulk(path, samples="Length"), ["a", "Length", "b"], COUNTS + 1)
    assert_holds(cpm.read_bulk(path, annotations="Length"), ["a", "b"], COUNTS[::2] + 1)


@pytest.mark.parametrize("samples", [["a", "b", "c"], ["Total", "__b", "Mean"]])
def test_with_samples_in_rows_every_gene_and_sample_is_kept(tmp_path, samples):
    frame = pd.DataFrame(COUNTS, samples, GENES)
    frame.assign(__no_feature=5, collected="2021-03-04").to_csv(tmp_path / "bulk.csv")
    assert_holds(bulk := cpm.read_bulk(tmp_path / "bulk.csv", transpose=True), samples)
    assert list(bulk.obs.columns) == ["collected"]


def test_the_gene_ids_may_come_first(write):
    assert list(cpm.read_bulk(write("IDS|5\nLYZ|7\n")).var_names) == ["IDS", "LYZ"]
    assert list(cpm.read_bulk(write("gene|a|b\nIDS|5|6\nLYZ|7|8\n")).var_names) == ["IDS", "LYZ"]


@pytest.mark.parametrize("hole", ["NA", ""])
@pytest.mark.parametrize("text", ["G1|{}\nG2|5\nG3|6\n", "G2|5\nG1|{}\nG3|6\n", "gene|a\nG1|{}\nG2|5\n"])
def test_the_only_value_of_a_gene_is_missing_like_any_other(write, text, hole):
    with pytest.raises(cpm.InputValueError, match="missing or infinite value for genes 'G1'"):
        cpm.read_bulk(write(text.format(hole)))


@pytest.mark.parametrize("dated", ["B", "BC", "C"])
def test_counts_formatted_as_dates(tmp_path, dated):
    book = openpyxl.Workbook()
    for row in [("gene", "a", "b"), *zip(GENES, A.tolist(), B.tolist(), strict=True)]:
        book.active.append(row)
    for letter in dated:
        for cell in book.active[letter][1:]:
            cell.number_format = "yyyy-mm-dd"
    book.save(tmp_path / "bulk.xlsx")
    with pytest.raises(cpm.InputValueError, match="shows these numbers as dates"):
        cpm.read_bulk(tmp_path / "bulk.xlsx")


@pytest.mark.parametrize("cell", ["1/5/1900", "05.01.1900", "5-Jan", "01. Mai", datetime.date(1900, 1, 5)])
def test_dates_among_the_numbers_of_a_text_file(write, cell):
    for column in ([cell] * 4, [1, 2, cell, 4]):
        with pytest.raises(cpm.InputValueError, match=r"column 'b'.*as dates"):
            cpm.read_bulk(write(table("gene|a|b", [A, column])))
