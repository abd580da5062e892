"""Probes, transcripts and other species' genes give the map of the genes that they stand for."""

import gzip

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cpm
from cpm._results.observed import observed_values
from cpm._results.storage import read_result
from data.study import ENSEMBL, N_GENES, SYMBOLS, WHERE, assert_refused, assert_same_map, bulk, cells, fit, renamed

GENES = SYMBOLS * 2
TRANSCRIPTS = [f"ENST{number:011}" for number in range(2 * N_GENES)]
PROBES = [str(number) for number in range(1, 2 * N_GENES + 1)]


def halves(ids):
    """Each gene in two parts, and one more ID that must be left out."""
    counts = bulk().to_df()
    first = np.floor(counts * np.random.default_rng(0).random(counts.shape))
    return pd.concat([first, counts - first], axis=1).set_axis(ids, axis=1).assign(shared=9e4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda genes: genes,
        lambda genes: {**genes.iloc[:-2].rename(index=int).to_dict(), "shared": ["GENE1", "GENE2"]},
        lambda genes: genes.to_frame("symbol"),
        lambda genes: genes.to_frame("symbol").assign(probe=genes.index, chromosome="1").reset_index(drop=True),
    ],
    ids=["Series", "dict", "indexed table", "table"],
)
def test_maps_in_memory(method, convert):
    genes = pd.Series([*GENES, "GENE1", "GENE2"], [*PROBES, "shared", "shared"])
    assert_same_map(fit(method, samples=halves(PROBES).T, gene_map=convert(genes)))


def gtf():
    lines = (
        f'1\tx\t{feature}\t1\t9\t.\t+\t.\tgene_id "{gene}.2"; transcript_id "{own}.3"; gene_name "{symbol}";\n'
        for own, gene, symbol in zip(TRANSCRIPTS, ENSEMBL * 2, GENES, strict=True)
        for feature in ("transcript", "exon")
    )
    return "#!genome-build x\n" + "".join(lines)


def rows(template, ids):
    return "".join(template.format(own, gene) + "\n" for own, gene in zip(ids, GENES, strict=True))


FILES = {
    "tx2gene.csv": (TRANSCRIPTS, rows("{},{}", TRANSCRIPTS)),
    "biomart.txt": (TRANSCRIPTS, "Gene name\tTranscript stable ID\n" + rows("{1}\t{0}.1", TRANSCRIPTS)),
    "gencode.gtf.gz": ([f"{name}.7|ENSG1|x|" for name in TRANSCRIPTS], gtf()),
    "GPL1.annot.gz": (
        PROBES,
        "^Annotation\n!Annotation_date = x\n#ID = probe\n!platform_table_begin\nID\tGene title\tGene symbol\n"
        + rows('{}\t"5 prime\t{}', PROBES)
        + "shared\tx\tGENE1///GENE2\n999\n!platform_table_end\n^SAMPLE = GSM1\n1\tx\tGENE9\n",
    ),
    "GPL2-1.txt": (
        PROBES,
        "#ID = probe\n#gene_assignment = genes\nID\tgene_assignment\n"
        + rows("{0}\tNM_1 // {1} // a/b // 1p // 1 /// ENST1 // {1} // title // 1p // 1", PROBES)
        + "shared\t---\n",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_maps_in_files(name, tmp_path):
    ids, text = FILES[name]
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert_same_map(fit("density", samples=halves(ids), gene_map=tmp_path / name))


def test_a_gtf_links_gene_ids_and_symbols(tmp_path):
    (tmp_path / "genes.gtf").write_text(gtf())
    for adata in (cells(), renamed(cells(), ENSEMBL, symbol=SYMBOLS)):
        assert_same_map(fit("density", adata, renamed(bulk(), ENSEMBL), gene_map=str(tmp_path / "genes.gtf")))


def test_orthologues_outrank_names_that_only_look_alike():
    mouse = [name.title() for name in SYMBOLS[1:] + SYMBOLS[:1]]
    table = pd.DataFrame({"mouse_id": ENSEMBL, "mouse": mouse, "human": SYMBOLS})
    for ids in (mouse, ENSEMBL):
        assert_same_map(fit("density", samples=renamed(bulk(), ids), gene_map=table))


def test_the_map_is_kept_with_the_result(tmp_path):
    samples, summary = halves(PROBES), cpm.tl.summarize(cells(), **WHERE)
    fit("density", summary, samples, gene_map=dict(zip(PROBES, GENES, strict=True))).write_h5ad(tmp_path / "saved.h5ad")
    result = read_result(ad.read_h5ad(tmp_path / "saved.h5ad"), "cpm")
    np.testing.assert_array_equal(observed_values(result, samples, np.arange(6)), bulk()[:, result.genes.index].X)


@pytest.mark.parametrize("pattern", ["ENST{:011}.1", "FBtr{:07}", "AT1G{:05}.1", "NM_{:06}"])
def test_transcripts_need_a_map(pattern, tmp_path):
    ids = [pattern.format(number) for number in range(2 * N_GENES)]
    halves(ids).T.to_csv(tmp_path / "quant.csv")
    samples = cpm.read_bulk(tmp_path / "quant.csv")
    assert_refused(ValueError, "are transcripts.*gene_map=", "density", samples=samples)
    assert_same_map(fit("density", samples=samples, gene_map=dict(zip(ids, GENES, strict=True))))


def test_numbered_probes_are_no_entrez_ids(tmp_path):
    numbers = np.arange(N_GENES) * 3 + 12
    adata = renamed(cells(), SYMBOLS, entrez=numbers[::-1])
    table = bulk().to_df().T.set_axis(numbers).rename_axis("ID_REF").to_csv(sep="\t", lineterminator="\n")
    (tmp_path / "GSE1.txt").write_text(f"!series_matrix_table_begin\n{table}!series_matrix_table_end\n")
    samples = cpm.read_bulk(tmp_path / "GSE1.txt")
    assert_refused(ValueError, "gene_map=", "density", adata, samples)
    assert_same_map(fit("density", adata, samples, gene_map=dict(zip(numbers, SYMBOLS, strict=True))))


@pytest.mark.parametrize(
    ("gene_map", "message"),
    [
        ({"other": "GENE1"}, "none of the bulk's IDs"),
        (dict(zip(PROBES, ENSEMBL * 2, strict=True)), "gives 480 one gene .'ENSG"),
        (pd.DataFrame({"probe": PROBES}), "has only 'probe'"),
        (PROBES, "not list"),
    ],
)
def test_bad_maps(gene_map, message):
    assert_refused(cpm.InputError, message, "density", samples=halves(PROBES), gene_map=gene_map)
