"""The output of particular programs."""

import gzip
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpm

HTSEQ_END = ["__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"]
STAR_START = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
STAR = "".join(f"{name}|9|9|9\n" for name in STAR_START)
GCT = "#1.2\n2|2\nName|Description|001|002\nG1|CD3E|1|2\nG2|LYZ|3|4\n"
GEO = (
    '!Series_title|"A study, in ""parts"""\n\n!Sample_title|"first"|"second"\n'
    '!Sample_characteristics_ch1|"age: 30"|"sex: F"\n!series_matrix_table_begin\n'
    '"ID_REF"|"GSM1"|"GSM2"\n"7892501"|1.5|2\n"7892502"|3|4\n!series_matrix_table_end\n'
)
ONE_SAMPLE = {
    "s.counts.txt": "G1|10\nG2|20\n" + "".join(f"{name}|9\n" for name in HTSEQ_END),
    "s.htseq.tsv.gz": "G1|CD3E|10\nG2|LYZ|20\n" + "".join(f"{name}||9\n" for name in HTSEQ_END),
    "s_ReadsPerGene.out.tab": STAR + "G1|10|4|6\nG2|20|11|9\n",
    "s.rna_seq.augmented_star_gene_counts.tsv": (
        "# gene-model: GENCODE v36\n"
        "gene_id|gene_name|gene_type|unstranded|stranded_first|stranded_second|tpm_unstranded|fpkm_unstranded\n"
        + "".join(f"{name}|||9|9|9||\n" for name in STAR_START)
        + "G1|CD3E|coding|10|4|6|1.5|2.5\nG2|LYZ|coding|20|11|9|3.5|4.5\n"
    ),
    "s.genes.results": (
        "gene_id|transcript_id(s)|length|effective_length|expected_count|TPM|FPKM\n"
        "G1|T1,T2|900.00|800.00|10.00|1.50|2.50\nG2|T3|500.00|400.00|20.00|3.50|4.50\n"
    ),
    "s/quant.genes.sf": "Name|Length|EffectiveLength|TPM|NumReads\nG1|900|800.1|1.5|10.000\nG2|500|400|3.5|20.000\n",
    "s.abundance.tab": "Gene ID|Reference|Strand|Coverage|FPKM|TPM\nG1|1|+|1.5|2.5|10\nG2|1|-|3.5|4.5|20\n",
    "s.gene_reads.gct": "#1.2\n2|1\nName|Description|Counts\nG1|CD3E|10\nG2|LYZ|20\n",
}


@pytest.mark.parametrize("name", ONE_SAMPLE)
def test_files_of_one_sample(write, name, recwarn):
    bulk = cpm.read_bulk(write(ONE_SAMPLE[name], name))
    assert bulk.to_df().to_dict("index") == {"s": {"G1": 10, "G2": 20}}
    assert not recwarn


@pytest.mark.parametrize(
    ("name", "measure", "values"),
    [
        ("s.genes.results", "tpm", [1.5, 3.5]),
        ("s/quant.genes.sf", "TPM", [1.5, 3.5]),
        ("s_ReadsPerGene.out.tab", "stranded_second", [6, 9]),
        ("s.rna_seq.augmented_star_gene_counts.tsv", "fpkm_unstranded", [2.5, 4.5]),
    ],
)
def test_another_measure(write, name, measure, values):
    path = write(ONE_SAMPLE[name], name)
    np.testing.assert_array_equal(cpm.read_bulk(path, measure=measure).X, [values])
    with pytest.raises(ValueError, match=f"(?i)no measure 'volume'.*{measure}"):
        cpm.read_bulk(path, measure="volume")


def test_several_measures_of_several_samples(write):
    path = write("gene|a_fpkm|b_fpkm|a_count|b_count\nG1|0.5|1.5|10|20\n")
    assert cpm.read_bulk(path).to_df()["G1"].to_dict() == {"a_count": 10, "b_count": 20}
    assert cpm.read_bulk(path, measure="FPKM").to_df()["G1"].to_dict() == {"a_fpkm": 0.5, "b_fpkm": 1.5}


def test_a_stranded_library_gives_one_warning(write):
    paths = [write(STAR + "G1|100|2|99\n", f"{name}/ReadsPerGene.out.tab") for name in "ab"]
    with pytest.warns(UserWarning, match="measure='stranded_second'") as caught:
        cpm.read_bulk(paths)
    assert len(caught) == 1
    assert "stranded_second" not in cpm.read_bulk(paths, measure="stranded_second").uns["read_bulk"]


def test_featurecounts(write):
    text = '# Program:featureCounts; Command:"featureCounts" "-a"\nGeneid|Chr|Start|End|Strand|Length|x/a.bam|x/b.bam\n'
    bulk = cpm.read_bulk(write(text + "G1|1;1|100;300|109;309|+;+|20|2|3\nG2|1|200|209|+|10|1|0\n"))
    assert bulk.to_df().to_dict("index") == {"x/a.bam": {"G1": 2, "G2": 1}, "x/b.bam": {"G1": 3, "G2": 0}}
    assert list(bulk.var["Length"]) == [20, 10]


FEATURECOUNTS = "Geneid|Chr|Start|End|Strand|Length|level|{}|{}\nG1|1|100|109|+|10|2|5|6\nG2|1|200|209|+|10|1|7|8\n"


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ('# Program:featureCounts; Command:"featureCounts" "--extraAttributes" "level" "-a"\n', ["a", "b"]),
        ("", ["a.bam", "Length.bam"]),
    ],
)
def test_extra_attributes_of_featurecounts(write, command, names):
    bulk = cpm.read_bulk(write(command + FEATURECOUNTS.format(*names)))
    assert bulk.to_df()["G1"].to_dict() == dict(zip(names, [5, 6], strict=True))
    assert list(bulk.var["level"]) == [2, 1]


@pytest.mark.parametrize(
    ("header", "names"), [("", ["column_4", "column_5"]), ("|||a.bam|b.bam\n", ["a.bam", "b.bam"])]
)
def test_htseq_with_several_files_and_attributes(write, header, names):
    rows = "".join(f"G{row:02}|name{row}|{1 + row // 30}|{row}|{2 * row}\n" for row in range(60))
    bulk = cpm.read_bulk(write(header + rows + "".join(f"{name}|||9|9\n" for name in HTSEQ_END)))
    assert list(bulk.obs_names) == names
    np.testing.assert_array_equal(bulk.X, np.outer([1, 2], range(60)))


def test_featurecounts_with_several_exons_only_in_its_first_gene(write):
    rows = "first|1;1|1;5|3;9|+;+|8|2\nsecond|1|20|29|+|10|1\nthird|1|40|49|+|10|0\n"
    bulk = cpm.read_bulk(write("Geneid|Chr|Start|End|Strand|Length|a.bam\n" + rows))
    assert bulk.to_df().loc["a.bam"].to_dict() == {"first": 2, "second": 1, "third": 0}


def test_a_renamed_sample_of_featurecounts_is_no_attribute(write):
    path = write(FEATURECOUNTS.format("ctrl", "b.bam"))
    with pytest.raises(cpm.InputValueError, match="'ctrl' could be samples"):
        cpm.read_bulk(path)
    assert list(cpm.read_bulk(path, samples="ctrl").obs_names) == ["ctrl", "b.bam"]


def test_a_declared_sample_may_have_any_name(write):
    assert list(cpm.read_bulk(write(GCT.replace("001|002", "Length|pvalue"))).obs_names) == ["Length", "pvalue"]


def test_text_named_xls(write):
    assert cpm.read_bulk(write("gene|a|b\nG1|1|2\n", "genes.xls")).to_df()["G1"].to_dict() == {"a": 1, "b": 2}


R_OBJECTS = Path(__file__).parent / "r_objects"
R_COUNTS = {"001": {"CD3E": 10, "HLA-DRA": 3, "LYZ": 5}, "b": {"CD3E": 0, "HLA-DRA": 4, "LYZ": 70}}


@pytest.mark.parametrize(
    "name", ["matrix.rds", "frame.rds", "sparse.rds", "tibble.rds", "filtered.rds", "tximport.rds", "workspace.RData"]
)
def test_r_objects(name, recwarn):
    assert cpm.read_bulk(R_OBJECTS / name).to_df().to_dict("index") == R_COUNTS
    assert not recwarn


def test_one_of_several_r_objects_keeps_every_digit():
    thirds = cpm.read_bulk(R_OBJECTS / "two.rda", sheet="thirds")
    np.testing.assert_array_equal(thirds.X, pd.DataFrame(R_COUNTS).T / 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two.rda", "sheet= one of 'counts', 'thirds'"),
        ("missing.rds", "missing or infinite value for genes 'CD3E'"),
        ("repeated.rds", "several columns of one name"),
        ("nameless.rds", "row and column names"),
        ("s4.rds", r"saveRDS\(assay"),
    ],
)
def test_r_objects_that_are_refused(name, message):
    with pytest.raises(cpm.InputValueError, match=message):
        cpm.read_bulk(R_OBJECTS / name)


@pytest.mark.parametrize("length", [0, 5, 60])
def test_a_damaged_r_file(tmp_path, length):
    (tmp_path / "cut.rds").write_bytes((R_OBJECTS / "matrix.rds").read_bytes()[:length])
    with pytest.raises(cpm.InputValueError, match="damaged"):
        cpm.read_bulk(tmp_path / "cut.rds")


def test_gct_12(write):
    bulk = cpm.read_bulk(write(GCT))
    assert bulk.to_df().to_dict("index") == {"001": {"G1": 1, "G2": 3}, "002": {"G1": 2, "G2": 4}}
    assert list(bulk.var["Description"]) == ["CD3E", "LYZ"]


def test_gct_13(write):
    traits = "".join(f"trait{i}|-666|{i}|-666\n" for i in range(60))
    bulk = cpm.read_bulk(write(f"#1.3\n2|2|1|60\nid|weight|a|b\n{traits}G1|7|1|2\nG2|8|3|4\n"))
    np.testing.assert_array_equal(bulk.X, [[1, 3], [2, 4]])
    np.testing.assert_array_equal(bulk.obs["trait59"], [59, np.nan])
    assert list(bulk.var["weight"]) == [7, 8]


def test_series_matrix(write):
    bulk = cpm.read_bulk(write("!Series_summary|text\n" * 100 + GEO, "GSE1_series_matrix.txt.gz"))
    assert bulk.to_df()["7892501"].to_dict() == {"GSM1": 1.5, "GSM2": 2}
    assert list(bulk.obs["title"]) == ["first", "second"]
    np.testing.assert_array_equal(bulk.obs["age"], [30, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GCT.replace("\n2|2", "\n5|2"), "declares 5 genes and has 2, so it is truncated"),
        (GCT.replace("\n2|2", "\n2|3"), "declares 3 samples"),
        (GCT.replace("\n2|2", ""), "second line"),
        (GEO.removesuffix("!series_matrix_table_end\n"), "truncated"),
        (GEO.replace('"7892501"|1.5|2\n"7892502"|3|4\n', ""), "supplementary"),
    ],
)
def test_files_that_break_their_own_promise(write, text, message):
    with pytest.raises(ValueError, match=message):
        cpm.read_bulk(write(text))


def test_h5ad_is_kept_as_saved(tmp_path, write):
    saved = ad.AnnData(pd.DataFrame([[1.0, 2.0]], index=["001"], columns=["G1", "G2"]))
    saved.X = sparse.csr_matrix(saved.X)
    saved.layers["tpm"] = saved.X * 2
    saved.write_h5ad(tmp_path / "bulk.h5ad")
    np.testing.assert_array_equal(cpm.read_bulk(tmp_path / "bulk.h5ad").to_df("tpm"), [[2, 4]])
    (tmp_path / "bulk.h5ad.gz").write_bytes(gzip.compress((tmp_path / "bulk.h5ad").read_bytes()))
    np.testing.assert_array_equal(cpm.read_bulk(tmp_path / "bulk.h5ad.gz").to_df("tpm"), [[2, 4]])
    both = cpm.read_bulk([tmp_path / "bulk.h5ad", write("gene,b\nG2,4\nG1,3\n")])
    np.testing.assert_array_equal(both.X, [[1, 2], [3, 4]])


# Genes, the columns that are samples (from 0), and the lines above the first gene.
REAL = {
    "featurecounts_multiexon.txt": (2, slice(6, 7), 2),
    "gct_v1_2.gct": (5, slice(2, 5), 3),
    "gct_v1_3.gct": (6, slice(6, 12), 8),
    "gdc_star_counts.tsv": (96, slice(3, 4), 6),
    "htseq_extra_columns.tsv": (295, slice(3, 4), 0),
    "htseq_noheader.txt": (295, slice(1, 2), 0),
    "r_write_csv_bulk.csv": (299, slice(1, 9), 1),
    "rsem.genes.results": (299, slice(4, 5), 1),
    "salmon_gencode_pipes.sf": (299, slice(4, 5), 1),
    "star_ReadsPerGene.out.tab": (296, slice(1, 2), 4),
    "symbol_mixture.csv": (299, slice(1, 9), 1),
    "tximport_gene_counts.csv": (299, slice(1, 5), 1),
}


@pytest.mark.filterwarnings("ignore:The library is stranded")
@pytest.mark.parametrize("name", REAL)
def test_real_files(shared, tmp_path, name):
    n_genes, samples, start = REAL[name]
    path = shared / "data" / "bulk_files" / name
    rows = [line.split("," if name.endswith(".csv") else "\t") for line in path.read_text("utf-8").splitlines()]
    rows = rows[start : start + n_genes]
    cpm.read_bulk(path).write_h5ad(tmp_path / "saved.h5ad")
    bulk = ad.read_h5ad(tmp_path / "saved.h5ad")
    assert list(bulk.var_names) == [row[0].strip('"') for row in rows]
    np.testing.assert_array_equal(bulk.X.T, [[float(cell) for cell in row[samples]] for row in rows])


def test_a_real_file_that_is_truncated(shared):
    with pytest.raises(ValueError, match="truncated"):
        cpm.read_bulk(shared / "data" / "bulk_files" / "rnaseqc_gene_reads.gct")
