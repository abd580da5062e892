"""Gene names, as they differ between a reference and a bulk."""

import logging
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import cpm
from cpm._inputs.genes import match_genes
from cpm._results.observed import observed_values
from cpm._results.storage import read_result
from data.study import ENSEMBL, N_GENES, SYMBOLS, WHERE, assert_refused, assert_same_map, bulk, cells, fit, renamed

ROWS = range(N_GENES)
ENTREZ = [1 + 997 * row for row in ROWS]
KEPT = np.arange(N_GENES) % 3 > 0


def record(adata):
    return adata.uns["cpm"]["inputs"]["genes"]


def split(adata, column, name):
    """Move half of one gene's counts to a new column."""
    half = np.floor(adata.X[:, [column]] / 2)
    adata.X[:, [column]] -= half
    var = pd.DataFrame(index=[*adata.var_names, name])
    with warnings.catch_warnings(action="ignore"):
        return ad.AnnData(np.hstack([adata.X, half]), adata.obs, var, obsm=dict(adata.obsm))


@pytest.mark.parametrize(
    ("ours", "our_columns", "theirs", "their_columns", "matched"),
    [
        (ENSEMBL, {"feature_name": pd.Categorical(SYMBOLS)}, SYMBOLS, {}, ("feature_name", "var_names")),
        (SYMBOLS, {"gene_ids": ENSEMBL}, [f"{name}.12" for name in ENSEMBL], {}, ("gene_ids", "var_names")),
        (SYMBOLS, {"gene_ids": ENSEMBL}, [f"{name}.5_2" for name in ENSEMBL], {}, ("gene_ids", "var_names")),
        (SYMBOLS, {}, ENSEMBL, {"Description": SYMBOLS}, ("var_names", "Description")),
        (ROWS, {"feature_id": ENSEMBL, "feature_name": SYMBOLS}, ENSEMBL, {}, ("feature_id", "var_names")),
        (ROWS, {"name": SYMBOLS}, ROWS, {"symbol": SYMBOLS}, ("name", "symbol")),
        (SYMBOLS, {"entrez": np.array(ENTREZ, float)}, ENTREZ, {}, ("entrez", "var_names")),
        (SYMBOLS, {}, [f" {name.lower()}\t" for name in SYMBOLS], {}, ("var_names", "var_names")),
    ],
)
def test_kinds_of_name(method, ours, our_columns, theirs, their_columns, matched):
    samples = renamed(bulk(), theirs, **their_columns)[:, ::-1].copy()
    adata = fit(method, renamed(cells(), ours, **our_columns), samples)
    assert_same_map(adata)
    assert (record(adata)["reference_column"], record(adata)["bulk_column"]) == matched
    genes = adata.uns["cpm"]["genes"].index
    assert sorted(genes) == sorted(SYMBOLS)
    np.testing.assert_array_equal(observed_values(read_result(adata, "cpm"), samples, np.arange(6)), bulk()[:, genes].X)


def test_a_table_indexed_by_ids_and_symbols(method):
    table = bulk().to_df().T.set_axis(pd.MultiIndex.from_arrays([ENSEMBL, SYMBOLS]))
    assert_same_map(fit(method, samples=table))


def test_gene_symbols_chooses_the_column(method):
    adata = renamed(cells(), SYMBOLS[::-1], symbol=SYMBOLS)
    assert_same_map(fit(method, adata, bulk().to_df().T, gene_symbols="symbol"))
    assert_refused(KeyError, "'symbl'.*gene_symbols.*'symbol'", method, adata, gene_symbols="symbl")


def test_versions_and_par_copies(method):
    samples = split(renamed(bulk(), [f"{name}.3" for name in ENSEMBL]), 5, f"{ENSEMBL[5]}.3_PAR_Y")
    adata = fit(method, renamed(cells(), ENSEMBL, symbol=SYMBOLS), samples)
    assert_same_map(adata)
    assert (record(adata)["n_tidied"], record(adata)["n_merged_bulk"]) == (N_GENES + 1, 1)


def test_dots_in_symbols_and_case_that_tells_genes_apart(method):
    names = ["RP24-68G17.4", "RP24-68G17.5", "dl", "Dl", "ENSA.1", "ENSA.2", *SYMBOLS[6:]]
    adata = fit(method, renamed(cells(), names), renamed(bulk(), names)[:, ::-1].copy())
    assert sorted(adata.uns["cpm"]["genes"].index) == sorted(names)


@pytest.mark.parametrize("mangled_side", [0, 1])
def test_names_that_r_has_made(method, mangled_side):
    sides = [
        ["HLA-DRA", "7SK", "Gt(ROSA)26Sor", "NKX2-1", "NKX2.1"],
        ["HLA.DRA", "X7SK", "Gt.ROSA.26Sor", "NKX2-1", "NKX2.1"],
    ]
    ours, theirs = ([*names, *SYMBOLS[5:]] for names in (sides if mangled_side else sides[::-1]))
    adata = fit(method, renamed(cells(), ours), renamed(bulk(), theirs))
    assert [record(adata)[name] for name in ("n_shared", "n_tidied", "n_other_case")] == [N_GENES, 3, 0]
    observed = observed_values(read_result(adata, "cpm"), renamed(bulk(), theirs), np.arange(6))
    np.testing.assert_array_equal(observed, renamed(bulk(), ours)[:, adata.uns["cpm"]["genes"].index].X)


@pytest.mark.parametrize("seed", range(5))
def test_numbers_match_only_numbers_of_their_kind(seed):
    rng = np.random.default_rng(seed)
    # As dense as real Entrez IDs: most of the low numbers are in use, and few of the high ones.
    entrez = np.flatnonzero(rng.random(150_000) < np.exp(-np.arange(150_000) / 20_000) * 0.8 + 0.02)
    reference = pd.DataFrame({"entrez": rng.choice(entrez, 9000, replace=False)}).rename(index="G{}".format)

    def match(numbers):
        return match_genes(reference, pd.DataFrame(index=numbers.astype(str)))

    for genes in (entrez, rng.choice(entrez, 700, replace=False)):
        assert len(match(genes).table) == reference["entrez"].isin(genes).sum()
    for probes in (np.arange(12, 45_000), np.flatnonzero(rng.random(45_000) < 0.7)):
        with pytest.raises(cpm.InputValueError, match="gene_map="):
            match(probes)


def test_mouse_against_human_warns(method):
    with pytest.warns(UserWarning, match="mouse against human"):
        adata = fit(method, samples=renamed(bulk(), [name.title() for name in SYMBOLS]))
    assert_same_map(adata)
    assert record(adata)["n_other_case"] == N_GENES


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_duplicates_are_summed_on_the_linear_scale(method):
    adata, samples = split(cells(), 1, "GENE1"), split(split(bulk(), 2, "GENE2"), 2, "GENE2 ")
    adata.X, samples.X = np.log1p(adata.X), np.log2(samples.X + 1)
    summary = cpm.tl.summarize(adata, method=method, scale="log1p", **WHERE)
    for reference in (adata, summary):
        fit(method, reference, samples, scale="log1p", bulk_scale="log2p1", mask_var=np.arange(N_GENES + 1) < N_GENES)
        assert_same_map(reference)
        copies = reference.uns["cpm"]["genes"].loc[["GENE0", "GENE1", "GENE2"], ["reference_copies", "bulk_copies"]]
        assert copies.to_numpy().tolist() == [[1, 1], [2, 1], [1, 3]]


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_a_summary_keeps_apart_genes_that_share_only_a_symbol(method):
    adata, samples = renamed(cells(), SYMBOLS[:200] + SYMBOLS[:40], gene_ids=ENSEMBL), renamed(bulk(), ENSEMBL)
    summary = cpm.tl.summarize(adata, method=method, **WHERE)
    assert_same_map(fit(method, summary, samples), fit(method, adata, samples))


def test_dropped_genes_and_dates_are_recorded(method, caplog):
    table = bulk().to_df().rename(columns={"GENE0": "1-Mar", "GENE1": pd.Timestamp("2024-09-02"), "GENE2": np.nan})
    with caplog.at_level(logging.INFO, "cpm"):
        adata = fit(method, cells()[:, :-5].copy(), table)
    assert [record(adata)[name] for name in ("n_shared", "n_dropped_reference", "n_dropped_bulk")] == [232, 3, 8]
    assert record(adata)["dates"].tolist() == ["1-Mar", "2024-09-02 00:00:00"]
    assert "Matched 232 genes" in caplog.text
    assert "into dates: '1-Mar'" in caplog.text


CHROMOSOMES = [f"chr{row % 24}" for row in ROWS]


@pytest.mark.parametrize(
    ("ours", "our_columns", "theirs", "their_columns"),
    [
        (SYMBOLS, {}, ENSEMBL, {}),
        (SYMBOLS, {}, SYMBOLS[:10] + ENSEMBL[10:], {}),
        (SYMBOLS, {"chromosome": CHROMOSOMES}, ENSEMBL, {"chr": CHROMOSOMES}),
        (ROWS, {"feature_name": SYMBOLS}, ROWS, {"id": ENSEMBL}),
        (ROWS, {"feature_name": SYMBOLS}, range(1, 2 * N_GENES, 2), {}),
        (range(0, 3 * N_GENES, 3), {"feature_name": SYMBOLS}, range(1, 2 * N_GENES, 2), {}),
        (SYMBOLS, {"feature_length": pd.Categorical(map(str, ENTREZ))}, ENTREZ, {}),
        (SYMBOLS[:170] + ENSEMBL[170:], {}, ENSEMBL, {}),
    ],
    ids=["kinds", "few", "chromosomes", "rows", "rows and Entrez", "subset rows", "lengths", "unnamed genes"],
)
def test_genes_never_match_by_accident(method, ours, our_columns, theirs, their_columns):
    adata, samples = renamed(cells(), ours, **our_columns), renamed(bulk(), theirs, **their_columns)
    assert_refused(ValueError, rf"share only \d+ genes.*'{ours[0]}'.*'{theirs[0]}'", method, adata, samples)


def test_a_column_of_numbers_that_is_named_on_both_sides_is_trusted():
    adata, samples = renamed(cells(), SYMBOLS, code=ROWS), renamed(bulk(), ENSEMBL, code=ROWS)[:, :200].copy()
    assert record(fit("density", adata, samples, gene_symbols="code"))["n_shared"] == 200


def test_nameless_genes_match_only_row_for_row():
    adata, samples = renamed(cells(), ROWS), renamed(bulk(), ROWS)
    assert_same_map(fit("density", adata, samples))
    assert_refused(ValueError, "share only", "density", adata, samples[:, :200].copy())
    assert record(fit("density", adata, samples[:, :200].copy(), gene_symbols="var_names"))["n_shared"] == 200


@pytest.mark.parametrize(
    "mask", ["kept", "nullable", KEPT, KEPT.tolist(), np.array(SYMBOLS)[KEPT], pd.Series(KEPT, SYMBOLS)[::-1]]
)
def test_mask_var(method, mask):
    adata = renamed(cells(), SYMBOLS, kept=KEPT, nullable=pd.array(np.where(KEPT, True, None), "boolean"))
    expected = fit(method, samples=bulk()[:, KEPT].copy())
    assert_same_map(fit(method, cpm.tl.summarize(adata, method=method, **WHERE), mask_var=mask), expected)
    assert_same_map(fit(method, adata, mask_var=mask), expected)


def test_mask_var_of_x_applies_to_raw(method):
    adata = renamed(cells(), SYMBOLS, kept=np.ones(N_GENES, bool))
    adata.raw = adata
    adata = adata[:, 30:].copy()
    adata.var["kept"] = KEPT[30:]
    expected = fit(method, samples=bulk()[:, 30:][:, KEPT[30:]].copy())
    assert_same_map(fit(method, adata, use_raw=True, mask_var="kept"), expected)


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        (SYMBOLS[:5], ValueError, "leaves 5"),
        (KEPT[1:], ValueError, "239 entries"),
        (KEPT.astype(int), TypeError, "astype"),
        ("rank", TypeError, "boolean column"),
        ("kept", KeyError, "mask_var"),
    ],
)
def test_bad_masks(mask, error, message):
    assert_refused(error, message, "density", renamed(cells(), SYMBOLS, rank=ROWS), mask_var=mask)
