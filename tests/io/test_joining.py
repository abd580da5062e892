"""Several files, and sample metadata."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cpm


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["001.txt", "TCGA-A1.01.counts.txt.gz"], ["001", "TCGA-A1.01"]),
        (["a/quant.genes.sf", "b/quant.genes.sf"], ["a", "b"]),
        (["a/salmon/quant.genes.sf", "b/salmon/quant.genes.sf"], ["a", "b"]),
        (["run1/a.txt", "run1/b.txt", "run2/a.txt"], ["run1_a", "run1_b", "run2_a"]),
        (["a.txt", "a.tsv"], ["a.txt", "a.tsv"]),
    ],
)
@pytest.mark.parametrize("header", ["", "gene|value\n"])
def test_names_come_from_paths(write, files, names, header):
    bulk = cpm.read_bulk(write(f"{header}G1|{i}\n", file) for i, file in enumerate(files))
    assert bulk.to_df()["G1"].to_dict() == {name: i for i, name in enumerate(names)}


def test_a_file_given_twice_is_refused(write):
    with pytest.raises(ValueError, match="more than once"):
        cpm.read_bulk([write("G1|1\n")] * 2)


@pytest.mark.filterwarnings("ignore:Variable names")
def test_files_are_joined_by_gene_not_by_row(write):
    first = write("gene,symbol,a,b\nG1,x,1,2\nG2,y,3,4\nG1,z,5,6\n", "first.csv")
    bulk = cpm.read_bulk([first, write("gene|c\nG2|30\nG1|10\nG1|50\n")])
    assert (list(bulk.obs_names), list(bulk.var["symbol"])) == (["a", "b", "c"], ["x", "y", "z"])
    np.testing.assert_array_equal(bulk.X, [[1, 3, 5], [2, 4, 6], [10, 30, 50]])


def test_files_with_different_genes(write, tmp_path):
    paths = [write("G1|x|1\nG2|y|2\n", "a.txt"), write("G2|3\nG3|4\n", "b.txt")]
    with pytest.raises(ValueError, match="genes 'G1', 'G3'"):
        cpm.read_bulk(paths)
    np.testing.assert_array_equal(cpm.read_bulk(paths, missing="drop").X, [[2], [3]])
    cpm.read_bulk(paths, missing="zero").write_h5ad(tmp_path / "saved.h5ad")
    np.testing.assert_array_equal(ad.read_h5ad(tmp_path / "saved.h5ad").X, [[1, 2, 0], [0, 3, 4]])
    with pytest.raises(ValueError, match=r"c\.txt.*shares no gene"):
        cpm.read_bulk([*paths, write("CD3E|1\n", "c.txt")], missing="zero")


def test_measures_are_not_mixed(write):
    with pytest.raises(ValueError, match="different measures"):
        cpm.read_bulk([write("gene|TPM\nG1|1\n", "a.txt"), write("gene|count\nG1|1\n", "b.txt")])


@pytest.fixture
def counts(write):
    return write("gene,001,NA,NK/T\nG1,1,2,3\n", "counts.csv")


@pytest.mark.parametrize(
    "text",
    [
        "sample,dose,batch\nNK/T,3.5,03\nother,9,09\n001,1,01\nNA,NA,02\n",
        "dose;sample;batch\n3,5;NK/T;03\n1;001;01\n;NA;02\n;;\n",
        "dose|batch\nNK/T|3.5|03\n001|1|01\nNA|NA|02\n",
        "Our samples,,\n\n,dose,batch\nNK/T ,3.5,03\n001,1,01\nNA,,02\n",
    ],
)
def test_metadata_from_a_file(write, counts, text):
    obs = cpm.read_bulk(counts, metadata=write(text)).obs
    assert list(obs.columns) == ["dose", "batch"]
    np.testing.assert_array_equal(obs["dose"], [1, np.nan, 3.5])
    assert list(obs["batch"]) == ["01", "02", "03"]


@pytest.mark.parametrize("header", ["sample,group\n", ",group\n", "group\n", "Our samples\nsample,group\n"])
def test_metadata_with_one_trait(write, counts, header):
    obs = cpm.read_bulk(counts, metadata=write(header + "NA,b\n001,a\nNK/T,None\n")).obs
    assert obs.to_dict("list") == {"group": ["a", "b", "None"]}


def test_the_decimal_mark_applies_to_metadata(write, counts):
    path = write("sample;dose\n001;1,250\nNA;2\nNK/T;0\n")
    assert list(cpm.read_bulk(counts, metadata=path, decimal=",").obs["dose"]) == [1.25, 2, 0]
    assert list(cpm.read_bulk(counts, metadata=path, decimal=".").obs["dose"]) == [1250, 2, 0]
    with pytest.raises(ValueError, match=r"'1,250' in the column 'dose' could be.*decimal="):
        cpm.read_bulk(counts, metadata=path)
    table = write("sample;dose;arm;G1\na;1,250;x;1\nb;2;y;2\n", "wide.csv")
    assert list(cpm.read_bulk(table, transpose=True, annotations="dose", decimal=",").obs["dose"]) == [1.25, 2]


@pytest.mark.parametrize("as_index", [True, False])
def test_metadata_for_some_samples(counts, tmp_path, as_index):
    frame = pd.DataFrame({"id": ["NK/T", "001"], "ill": [True, False], "mg/kg": [2, 1], "note": ["x", 5]})
    with pytest.warns(UserWarning, match="no row for samples 'NA'"):
        bulk = cpm.read_bulk(counts, metadata=frame.set_index("id") if as_index else frame)
    bulk.write_h5ad(tmp_path / "saved.h5ad")
    obs = ad.read_h5ad(tmp_path / "saved.h5ad").obs
    assert obs.loc["NA"].isna().all()
    assert obs.loc["001"].to_dict() == {"ill": False, "mg_kg": 1, "note": "5"}


def test_metadata_may_name_files(write):
    paths = [write("G1|1\n", f"{name}/{name}.counts.tsv") for name in "ab"]
    sheet = write("File Name|Case\nb.counts.tsv|second\na.counts.tsv|first\n")
    assert list(cpm.read_bulk(paths, metadata=sheet).obs["Case"]) == ["first", "second"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,dose\n1,1\n2,2\n", "No column of the metadata holds the sample names [(]'001'"),
        ("sample,dose\n001,1\n001,2\n", "several rows for samples '001'"),
        ("001\nNA\n", "at least one more column"),
    ],
)
def test_bad_metadata(write, counts, text, message):
    with pytest.raises(ValueError, match=message):
        cpm.read_bulk(counts, metadata=write(text))
