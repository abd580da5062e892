"""The names that programs give to columns and rows which are not samples or genes."""

import re
from math import inf
from typing import NamedTuple


class Values(NamedTuple):
    """The numbers that some kind of annotation can hold."""

    low: float
    high: float
    whole: bool = False


ANY_VALUES = Values(-inf, inf)

# Columns are matched by `plain` name.
_GENE_LABEL = re.compile(
    r".*entrez.*|(transcript)?clusterid|(external|official|ncbi|row|tracking|target|locus|transcript)?"
    r"(gene|symbol|id|identifier|name|probe|feature|ensembl|ensg|hugo|hgnc|mgi(?=.)|refseq|accession)"
    r"(gene|symbol|id|identifier|name|set|ref|stable|version|number){0,4}s?"
)
_CORNER = re.compile(r"|x|unnamed0|index|sample|samples|sampleid")
_CHROMOSOME = r"(gene)?(chr|chrom|chromosome|chromosomename|seqnames?|strand)"
TEST_RESULT = re.compile(r".*(basemean|foldchange|log2?fc|lfcse|aveexpr).*|(adj)?[pqs]val(ue)?s?(adj)?|padj")
# Names that nobody gives a sample.
_ANNOTATION = re.compile(
    r"(gene|transcript|exon|exonic|feature|merged|effective|eff|mean|median)(length|width)(bp|kb|normalized)?"
    r"|(length|width)(bp|kb)|genesize|genelen|(gene)?biotype|.*gccontent|transcriptcount|gene(type|description)|taxid|logcpm"
    r"|(gene|tx|chrom)(start|end)(bp)?|(start|end)(position|pos|bp)|.*entrez.*|(ncbi)?geneid|transcriptid"
    r"|.*(ci(lower|upper)bound|detectionp(val)?|countvariance|(uncertainty|dispersion)var|beadstderr"
    rf"|nbeads|narrays|arraystdev|fpkmstatus)\d*|{TEST_RESULT.pattern}"
)
# Words that may name a sample too, unless its values are of this kind.
_WORDS = {
    re.compile(_CHROMOSOME): Values(-1, 99, whole=True),
    re.compile(r".*(fdr|padj|[pq]val).*"): Values(0, 1),
    re.compile("length|description"): Values(1, inf),
}
# Words such as Start, Copies or B, where they stand in a program's own run of columns.
_RUNS = [
    re.compile(pattern)
    for pattern in (
        rf"^(?=.*,{_CHROMOSOME},).*?,(?P<run>start(,strand)?(,end|,stop)?(,strand)?(,width)?),",
        rf",{_CHROMOSOME},(?P<run>end|stop),",
        r",(?P<run>reference),strand,",  # StringTie
        r",length,(?P<run>copies),annotation",  # HOMER
        r",(?P<run>(test)?stat|lr),pvalue,",
        r",(aveexpr|logcpm),(?P<run>[tf](,pvalue,adjpval,b)?),",  # limma and edgeR
        r",(?P<run>value1,value2),log2foldchange,",  # Cuffdiff
        r",qval,(?P<run>b,seb,meanobs,varobs,techvar,sigmasq,smoothsigmasq,finalsigmasq),",  # sleuth
    )
]

SUMMARY_ROW = (
    r"(?i)^(__.*|N_(unmapped|multimapping|noFeature|ambiguous)"
    r"|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique"
    r"|(grand |column )?(totals?|sums?|mean|average)( counts| reads)?:?|library size)$"
)
SAMPLE_SUMMARIES = {"total": "sum", "sum": "sum", "mean": "mean", "average": "mean", "median": "median"}
# Two identifiers in one, as in TCGA's A1BG|1 and RSEM's ENSG00000121410.12_A1BG.
DOUBLE_IDS = (r"^(?P<id_1>[^|]+)\|(?P<id_2>[^|]+)$", r"^(?P<id_1>ENS[A-Z]*G[\d.]+)(?:_PAR_Y)?[_:](?P<id_2>.*\D.*)$")

STRANDS = ("unstranded", "stranded_first", "stranded_second")
# A file that has one of these is a quantifier's report on one sample.
QUANTIFIER_MEASURES = ("unstranded", "expectedcount", "numreads", "estcounts")
# In order of preference.
MEASURES = (
    *QUANTIFIER_MEASURES,
    *("rawcount", "rawcounts", "readcount", "readcounts", "count", "counts", "reads"),
    *("tpm", "cpm", "fpkm", "rpkm", "abundance", "normalizedcount", "normalizedcounts", "scaledestimate", "coverage"),
)
# What programs report for each sample beside a measure.
BESIDE_MEASURES = (
    *("length", "effectivelength", "efflength", "cov"),
    *("strandedfirst", "strandedsecond", "tpmunstranded", "fpkmunstranded", "fpkmuqunstranded"),
)


def plain(name: str) -> str:
    """Reduce a name to lower-case letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


def is_gene_label(name: str) -> bool:
    """Tell whether a name, such as `Entrez_Gene_Id`, announces gene identifiers. IDS is a gene."""
    return name not in ("IDS", "Ids") and _GENE_LABEL.fullmatch(plain(name)) is not None


def is_corner(name: str) -> bool:
    """Tell whether a name is what programs write above row names."""
    return _CORNER.fullmatch(plain(name)) is not None


def named_annotations(names: list[str]) -> dict[int, Values]:
    """Find the columns that are named like annotations, each with the numbers that it would then hold."""
    plains = [plain(name) for name in names]
    header, words = f",{','.join(plains)},", dict(_WORDS)
    if "length," in header:
        words[re.compile("gc")] = Values(0, 100)
    if "fpkm" in header:
        words[re.compile(r".*conf(lo|hi)\d*")] = ANY_VALUES
    found = {position: Values(1, inf, whole=True) for position, name in enumerate(names) if is_gene_label(name)}
    for word, values in {**words, _ANNOTATION: ANY_VALUES}.items():
        found |= {position: values for position, name in enumerate(plains) if word.fullmatch(name)}
    for run in filter(None, (pattern.search(header) for pattern in _RUNS)):
        first, last = (header.count(",", 0, end) for end in run.span("run"))
        found |= dict.fromkeys(range(first - 1, last), ANY_VALUES)
    return found
