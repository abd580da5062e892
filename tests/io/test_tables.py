"""Plain tables and workbooks, as people save them."""

import datetime
import logging

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cpm

BODY = "CD3E,1200.5,0\nNA,3,4\nLYZ,5,70.25\n"
CLEAN = "gene,a,b\n" + BODY
VALUES = [[1200.5, 3, 5], [0, 4, 70.25]]
ROWS = [["gene", "a", "b"], ["CD3E", 1200.5, 0], ["NA", 3, 4], ["LYZ", 5, 70.25]]


def assert_clean(bulk):
    assert list(bulk.obs_names) == ["a", "b"]
    assert list(bulk.var_names) == ["CD3E", "NA", "LYZ"]
    np.testing.assert_array_equal(bulk.X, VALUES)


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "|").replace(".", ","),
    "R write.table": '"a" "b"\n"CD3E" 1200.5 0\n"NA" 3 4\n"LYZ" 5 70.25\n',
    "blank corner": '"","a","b"\n' + BODY,
    "one field fewer": "a,b\n" + BODY,
    "row numbers": ",gene,a,b\n1,CD3E,1200.5,0\n2,NA,3,4\n7,LYZ,5,70.25\n",
    "gene last": "a,b,gene\n1200.5,0,CD3E\n3,4,NA\n5,70.25,LYZ\n",
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Counts of 2024, final\n\n" + CLEAN,
    "padded title": "Counts,,\nGenes:,3,\n,,\n" + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "commented header": "# made today\n#gene,a,b\n" + BODY,
    "groups above": ",treated,treated\n" + CLEAN,
    "distinct groups above": ",treated,control\n" + CLEAN,
    "units below": "gene,a,b\n,TPM,TPM\n" + BODY,
    "empty rows": CLEAN.replace("NA", "\n  \n,,\nNA") + ",,\n\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "trailing separator in rows only": "gene,a,b\n" + BODY.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "totals row": CLEAN + "Total,1208.5,74.25\n",
    "totals column": "gene,a,b,Total\nCD3E,1200.5,0,1200.5\nNA,3,4,7\nLYZ,5,70.25,75.25\n",
    "footnote": CLEAN + "Source: our lab\n",
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": CLEAN.replace("1200", "1\u00a0200"),
    "exponents": CLEAN.replace("1200.5", "1.2005E+03"),
    "no last line end": CLEAN.rstrip(),
    "a row without a gene": CLEAN + ",1,2\n",
    "a gene without values": CLEAN + "XIST,NA,\n",
    "position first": "chr,start,end,gene,a,b\n1,5,9,CD3E,1200.5,0\n2,5,9,NA,3,4\nX,5,9,LYZ,5,70.25\n",
    "test statistics": "gene,a,b,stat,pvalue\nCD3E,1200.5,0,1,0.1\nNA,3,4,2,0.2\nLYZ,5,70.25,3,0.3\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_to_save_one_table(write, text):
    assert_clean(cpm.read_bulk(write(text)))


@pytest.mark.parametrize("name", ["bulk.csv.gz", "BULK.CSV.GZ"])
def test_gzip(write, name):
    assert_clean(cpm.read_bulk(str(write(CLEAN, name))))


@pytest.mark.parametrize(
    "names",
    [["001", "002"], ["1", "2"], ["NA", "NK/T"], ["TCGA-A1.01", "1e3"], ["Start", "End"], ["GC", "Total"], ["001"]],
)
@pytest.mark.parametrize("corner", ["gene,", ",", "", "Hugo_Symbol,"])
def test_sample_names_stay_as_written(write, names, corner):
    rows = "".join(gene + ",7" * len(names) + "\n" for gene in "ABC")
    assert list(cpm.read_bulk(write(corner + ",".join(names) + "\n" + rows)).obs_names) == names


def test_samples_in_rows(write):
    bulk = cpm.read_bulk(write("sample,group,CD3E,NA,LYZ\na,ill,1200.5,3,5\nb,well,0,4,70.25\n"), transpose=True)
    assert_clean(bulk)
    assert list(bulk.obs["group"]) == ["ill", "well"]


def test_annotations_go_to_var(write):
    text = "Hugo_Symbol|Entrez_Gene_Id|Length|note|a/b|score|s\nCD3E|916|1534|T cell|x|1|10\nLYZ|4069|1490||y|2|5\n"
    bulk = cpm.read_bulk(write(text), annotations="score")
    assert list(bulk.obs_names) == ["s"]
    assert bulk.var.to_dict("list") == {
        "Entrez_Gene_Id": ["916", "4069"],
        "Length": [1534, 1490],
        "note": ["T cell", ""],
        "a_b": ["x", "y"],
        "score": [1, 2],
    }


@pytest.mark.parametrize("corner", ["GeneID", ""])
def test_entrez_ids_are_genes(write, corner):
    bulk = cpm.read_bulk(write(f"{corner}|a|b\n916|1|2\n007|3|4\n"))
    assert (list(bulk.obs_names), list(bulk.var_names)) == (["a", "b"], ["916", "007"])


@pytest.mark.parametrize(("gene", "parts"), [("A1BG|1", ["A1BG", "1"]), ("ENSG01.2_A1BG", ["ENSG01.2", "A1BG"])])
def test_two_identifiers_in_one_are_offered_apart(tmp_path, gene, parts):
    (tmp_path / "bulk.csv").write_text(f"gene,a\n{gene},1\n")
    assert list(cpm.read_bulk(tmp_path / "bulk.csv").var.loc[gene]) == parts


def test_log_values_and_repeated_genes_are_left_alone(write, recwarn):
    bulk = cpm.read_bulk(write("sample|a|b\nA|-9.9658|1.5\nA|3.1|2.5\nB|0|1\n"))
    assert list(bulk.var_names) == ["A", "A", "B"]
    np.testing.assert_array_equal(bulk.X[0], [-9.9658, 3.1, 0])
    assert not recwarn


def test_what_was_dropped_is_logged_and_recorded(write, caplog):
    path = write("My counts\n" + CLEAN + "XIST,,\nTotal,1,2\n")
    with caplog.at_level(logging.INFO, "cpm"):
        record = cpm.read_bulk(path).uns["read_bulk"]
    expected = {"skipped_lines": ["My counts"], "summary_rows": ["Total"], "empty_rows": ["XIST"]}
    assert record == {"files": [str(path)], **expected}
    assert all(items[0] in caplog.text for items in expected.values())


@pytest.mark.parametrize(("last", "value"), [("2.5", 2.5), ("2,5", 2.5), ("1,234,567", 1234567)])
def test_the_first_decimal_may_come_late(write, last, value):
    text = "gene|a\n" + "".join(f"g{i}|{i}\n" for i in range(200)) + f"last|{last}\n"
    assert cpm.read_bulk(write(text)).X[0, -1] == value


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_thousands_or_decimals_is_never_guessed(write, mark, other):
    path = write("gene|a\n" + "".join(f"g{i}|12{mark}345\n" for i in range(200)) + "last|567\n")
    with pytest.raises(ValueError, match=f"'12{mark}345' could be.*decimal="):
        cpm.read_bulk(path)
    assert cpm.read_bulk(path, decimal=mark).X[0, 0] == 12.345
    assert cpm.read_bulk(path, decimal=other).X[0, 0] == 12345


def test_three_fixed_decimals(write):
    np.testing.assert_array_equal(cpm.read_bulk(write("gene,a\nA,7.120\nB,11.003\n")).X, [[7.12, 11.003]])


def test_header_row_settles_doubt(write):
    path = write("thing,1,2\nA,3,4\n")
    with pytest.raises(ValueError, match="header_row=1 for the first"):
        cpm.read_bulk(path)
    assert list(cpm.read_bulk(path, header_row=1).obs_names) == ["1", "2"]
    assert list(cpm.read_bulk(path, header_row=0).var_names) == ["thing", "A"]
    path = write(",a,b\n,treated,control\n" + BODY)
    with pytest.raises(ValueError, match="both look like a header"):
        cpm.read_bulk(path)
    assert_clean(cpm.read_bulk(path, header_row=1))


@pytest.mark.parametrize("hole", ["", "NA", "null", "#N/A", "-Inf"])
def test_missing_values(write, hole):
    path = write(CLEAN.replace("70.25", hole))
    with pytest.raises(ValueError, match=r"Samples 'b' .* genes 'LYZ'.*missing='drop'"):
        cpm.read_bulk(path)
    assert list(cpm.read_bulk(path, missing="drop").var_names) == ["CD3E", "NA"]
    zeroed = cpm.read_bulk(path, missing="zero")
    assert (zeroed.X[1, 2], zeroed.uns["read_bulk"]["zeroed_genes"]) == (0, ["LYZ"])


def test_an_empty_sample_is_reported(write):
    with pytest.warns(UserWarning, match="no values: 'c'"):
        assert_clean(cpm.read_bulk(write("gene,a,b,c\n" + BODY.replace("\n", ",\n"))))


def test_dates_are_reported(write):
    with pytest.warns(UserWarning, match="into dates: '1-Mar', 'Sep-02'[.]"):
        bulk = cpm.read_bulk(write("gene,a\n1-Mar,1\nSep-02,2\nMARCH1,3\nDEC1,4\nSEPT2,5\n"))
    assert bulk.n_vars == 5


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("n_before", [0, 3000])
def test_other_encodings_need_naming(write, encoding, n_before):
    path = write("gene,a\n" + "A,1\n" * n_before + "Né,2\n", encoding=encoding)
    with pytest.raises(ValueError, match="encoding="):
        cpm.read_bulk(path)
    assert cpm.read_bulk(path, encoding=encoding).var_names[-1] == "Né"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("gene,a,b\n", "no rows of numbers"),
        ("a,b\n1.5,2\n3,4\n", "holds gene names"),
        ("gene,Length\nA,100\n", "is a sample"),
        ("gene,a,a\n" + BODY, "Samples 'a' appear more than once"),
        ("gene,a,b,\nA,1,2,3\n", "columns '4' have values but no name"),
        (CLEAN + "XIST,1", "'XIST,1' has 2 fields, and the table has 3"),
        (CLEAN + "XIS", "cut short"),
        (CLEAN.replace("70.25", "#DIV/0!"), "column 'b' has '#DIV/0!' for 'LYZ'"),
        ("gene,a,b\nA,1,2\nB,2,<LOD\nC,3,<LOD\nD,4,<LOD\n", "column 'b' has '<LOD'"),
        ("gene,a\nCD3E,about 5\nB,1\nC,3\n", "column 'a' has 'about 5' for 'CD3E'"),
        ("ENSG00000000003,about 5\nENSG00000000005,2\n", "has 'about 5' for 'ENSG00000000003'"),
        (CLEAN + "XIST 1 2\n", "'XIST 1 2' has 1 fields"),
        ("gene,a,b\nA,<LOD,<LOD\nB,1,2\nC,3,4\n", "column 'a' has '<LOD' for 'A'"),
        ("ENSG00000000003,-\nENSG00000000005,2\n", "has '-' for 'ENSG00000000003'"),
        ("gene,a,b\n" + "A,1,-\n" * 30 + "B,2,3\n", "column 'b' has '-'"),
        ('gene|note|a\nA|"5 prime|1\nB|x|2\nC|3" end|3\nD|y|4\n', "quotation mark before '5 prime"),
        ("__no_feature,1\n", "only summary rows"),
        pytest.param("x" * 2**24, "longer than 16 MB", id="one endless line"),
    ],
)
def test_refusals_name_the_file_and_the_cause(write, text, message):
    with pytest.raises(ValueError, match=message) as error:
        cpm.read_bulk(write(text))
    assert "bulk.txt" in str(error.value)


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "keep"},
        {"decimal": ";"},
        {"header_row": -1},
        {"header_row": 99},
        {"encoding": "klingon"},
        {"measure": "TPM"},
        {"annotations": ["c"]},
        {"samples": ["c"]},
    ],
)
def test_bad_options_are_named(write, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cpm.read_bulk(write(CLEAN), **options)


def test_bad_paths(tmp_path, write):
    with pytest.raises(FileNotFoundError, match="nothing"):
        cpm.read_bulk(tmp_path / "nothing")
    with pytest.raises(IsADirectoryError, match="files in it"):
        cpm.read_bulk(tmp_path)
    with pytest.raises(ValueError, match="empty"):
        cpm.read_bulk(tmp_path.glob("*.sf"))
    with pytest.raises(TypeError, match="straight to"):
        cpm.read_bulk(pd.DataFrame({"a": [1]}))
    cut = write("gene,a\n" + "".join(f"g{i},{i}\n" for i in range(50_000)), "cut.csv.gz")
    cut.write_bytes(cut.read_bytes()[:-100])
    for path in (cut, write(CLEAN, "text.xlsx"), write(CLEAN, "text.h5ad")):
        with pytest.raises(ValueError, match="damaged"):
            cpm.read_bulk(path)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": ROWS},
        {"notes": [["Read me"], ["Made by", "us"]], "data": ROWS, "blank": []},
        {"data": [["Title"], [], *([None, *row] for row in ROWS)]},
        {"data": [[str(cell).replace(".", ",") for cell in row] for row in ROWS]},
    ],
)
def test_workbooks(tmp_path, sheets):
    assert_clean(cpm.read_bulk(workbook(tmp_path / "bulk.XLSX", **sheets)))


def test_two_tables_in_a_workbook_need_a_choice(tmp_path):
    path = workbook(tmp_path / "bulk.xlsx", tpm=[["gene", "c"], ["A", 1]], counts=ROWS)
    for sheet in (None, "other"):
        with pytest.raises(ValueError, match="sheet= one of 'tpm', 'counts'"):
            cpm.read_bulk(path, sheet=sheet)
    assert_clean(cpm.read_bulk(path, sheet="counts"))


def test_typed_cells_in_a_workbook(tmp_path):
    rows = [["gene", 1, "002"], [datetime.date(2024, 3, 1), 1.234, 5], ["LYZ", 6, 7]]
    with pytest.warns(UserWarning, match="dates: '2024-03-01'"):
        bulk = cpm.read_bulk(workbook(tmp_path / "bulk.xlsx", data=rows))
    assert list(bulk.obs_names) == ["1", "002"]
    np.testing.assert_array_equal(bulk.X, [[1.234, 6], [5, 7]])
