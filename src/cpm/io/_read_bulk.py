"""Read bulk expression files."""

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.disk import read_h5ad
from cpm._messages import assigned, listing, logger
from cpm._parallel import progress
from cpm.io._join import join
from cpm.io._metadata import join_metadata
from cpm.io._options import Decimal, Missing, Options
from cpm.io._record import Record
from cpm.io._source import format_suffix, naming_errors
from cpm.io._table import Table, read_table
from cpm.io._vocabulary import plain


def read_bulk(
    path_or_paths: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    measure: str | None = None,
    metadata: str | PathLike[str] | pd.DataFrame | None = None,
    annotations: str | Iterable[str] = (),
    samples: str | Iterable[str] = (),
    missing: Missing = "error",
    transpose: bool = False,
    sheet: str | None = None,
    header_row: int | None = None,
    decimal: Decimal | None = None,
    encoding: str = "utf-8",
) -> ad.AnnData:
    r"""Read bulk expression, with genes in rows, as samples x genes.

    Reads wide and long tables, workbooks, R's .rds and .RData, h5ad, GCT, GEO series matrices and the output of
    featureCounts, HTSeq, STAR, GDC, RSEM, salmon and tximport, gzipped or not. Values keep their scale, and repeated
    genes stay apart. Transcripts and probes keep their IDs, for `gene_map` of :func:`cpm.tl.deconvolve`.

    Parameters
    ----------
    path_or_paths
        A file, or several whose samples are joined by gene. A sample that its file does not name is named after
        the file or its folder.
    measure
        The column to read where a file has several for one sample, such as ``"TPM"`` or ``"stranded_second"``.
        By default, the counts.
    metadata
        A table with a row for each sample, joined by the column or index that holds the sample names.
    annotations
        Columns of numbers that are not samples, beyond well-known ones such as ``Length``.
    samples
        Columns that are samples, although their names suggest otherwise.
    missing
        What to do with a gene that lacks a finite value in some sample: ``"error"``, ``"drop"`` the gene, or set
        the value to ``"zero"``.
    transpose
        Read a file that is the other way round: samples in rows or, for h5ad, genes as observations.
    sheet
        The sheet of a workbook or the R object to read, if several hold a table.
    header_row
        The row with the sample names, counted from 1, or 0 if there is none. By default it is found.
    decimal
        The decimal mark, ``"."`` or ``","``, of the metadata too. Needed only if the numbers can be read either way.
    encoding
        The encoding of text files.

    Returns
    -------
    Samples x genes, with

    ``X``
        The values, as float64. A single h5ad file keeps its own type and layers.
    ``obs``
        Sample metadata from the file and from `metadata`. With several files, ``obs["file"]`` is each sample's.
    ``var``
        Annotation columns, such as gene symbols.
    ``uns["read_bulk"]``
        The files, and lists of what was chosen, converted and dropped.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import cpm
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "counts.csv")
    ...     _ = path.write_text("gene,Length,001,002\nCD3E,1534,10,0\nLYZ,1490,5,70\nTotal,,15,70\n")
    ...     bulk = cpm.read_bulk(path)
    >>> bulk.to_df()
         CD3E   LYZ
    001  10.0   5.0
    002   0.0  70.0
    >>> bulk.uns["read_bulk"]["summary_rows"]
    ['Total']
    """
    annotations, samples = ((names,) if isinstance(names, str) else tuple(names) for names in (annotations, samples))
    options = Options(measure, annotations, missing, transpose, sheet, header_row, decimal, encoding, samples)
    paths, record = _paths(path_or_paths), Record()
    with warnings.catch_warnings():
        # Repeated genes are merged later, once the scale is known, and repeated samples are refused below.
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        if len(paths) == 1 and format_suffix(paths[0]) == ".h5ad":
            bulk = _read_h5ad(paths[0], options)
        else:
            values, obs, var = join(_read_tables(paths, options, record))
            bulk = ad.AnnData(values, obs=obs, var=var)
        if (repeated := bulk.obs_names[bulk.obs_names.duplicated()].unique()).size:
            raise InputValueError(
                f"Samples {listing(repeated)} appear more than once in {listing(paths, 3)}. Rename them."
            )
        bulk = _settle_missing(bulk, missing, record)
    if metadata is not None:
        given = metadata if isinstance(metadata, pd.DataFrame) else Path(metadata).expanduser()
        bulk.obs = join_metadata(bulk.obs, given, options, record)
    logger.info(f"Read {bulk.n_obs:,} samples and {bulk.n_vars:,} genes from {listing(paths, 3)}.")
    bulk.uns["read_bulk"] = {"files": [str(path) for path in paths], **record.report()}
    return bulk


def _paths(given: str | PathLike[str] | Iterable[str | PathLike[str]]) -> list[Path]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | pd.DataFrame) else [given]
    if not items:
        raise InputValueError("The list of bulk files is empty. If it comes from a pattern, check the folder.")
    if not all(isinstance(item, str | PathLike) for item in items):
        raise InputTypeError("read_bulk takes paths. Pass a DataFrame or an AnnData straight to cpm.tl.deconvolve.")
    return [Path(item).expanduser() for item in items]


def _read_h5ad(path: Path, options: Options) -> ad.AnnData:
    with naming_errors(path):
        if options.measure is not None:
            raise InputValueError(
                f"{assigned('measure')} does not apply to h5ad. "
                f"Choose a layer with {assigned('bulk_layer')} when you deconvolve."
            )
        try:
            bulk = read_h5ad(path)
        except (KeyError, TypeError) as error:  # How anndata meets another kind of HDF5 file.
            raise InputValueError("it holds no AnnData. Save the bulk with write_h5ad.") from error
    return bulk.T if options.transpose else bulk


def _read_tables(paths: list[Path], options: Options, record: Record) -> list[Table]:
    tables: list[Table] = []
    for path in progress(paths, "Reading"):
        if format_suffix(path) == ".h5ad":
            bulk = _read_h5ad(path, options)
            table = Table(path, bulk.to_df().to_numpy(dtype=float), bulk.obs, bulk.var)
        else:
            with naming_errors(path):
                table = read_table(path, options, record)
        if tables and table.var.index.equals(tables[0].var.index):
            table.var = tables[0].var  # A thousand copies of the annotations would outweigh the values.
        tables.append(table)
    if len(measures := {plain(table.measure) for table in tables if table.measure}) > 1:
        raise InputValueError(
            f"The files give different measures ({listing(sorted(measures))}). Read one measure of one program."
        )
    return tables


def _settle_missing(bulk: ad.AnnData, missing: Missing, record: Record) -> ad.AnnData:
    if not isinstance(bulk.X, np.ndarray):
        return bulk
    with np.errstate(invalid="ignore", over="ignore"):
        is_incomplete = ~np.isfinite(np.ones(bulk.n_obs) @ bulk.X)
    if not is_incomplete.any():
        return bulk
    genes, is_missing = bulk.var_names[is_incomplete], ~np.isfinite(bulk.X)
    if missing == "zero":
        record.add("zeroed_genes", genes)
        bulk.X[is_missing] = 0
        return bulk
    if missing == "drop" and not is_incomplete.all():
        record.add("dropped_genes", genes)
        return bulk[:, ~is_incomplete].copy()
    advice = (
        "No gene is complete, so leave out those samples"
        if is_incomplete.all()
        else (f"Pass {assigned('missing', 'drop')} to leave out those genes")
    )
    raise InputValueError(
        f"Samples {listing(bulk.obs_names[is_missing.any(axis=1)])} have a missing or infinite value for genes "
        f"{listing(genes)}. {advice}, or pass {assigned('missing', 'zero')} if no value means no reads."
    )
