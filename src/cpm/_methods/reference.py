"""A reference as the user gave it, as cells or already summarised, on its way to a `Summary`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from cpm._errors import InputTypeError, InputValueError
from cpm._inputs.cells import Cells, check_unchanged, read_cells
from cpm._inputs.expression import Expression, read_expression
from cpm._inputs.genes import merging
from cpm._inputs.lookup import NO_STATES, column, select, space_name
from cpm._messages import assigned, listing, logger, spelled
from cpm._methods.estimators import DEFAULT_METHOD, Summary, check_batches, estimator, make_settings
from cpm._parallel import Workers
from cpm._types import Ints, Mask, Selection


@dataclass(frozen=True)
class CellReference:
    """Cells that have been checked, but not yet read."""

    method: str
    expression: Expression
    cells: Cells
    left_out: dict[str, int]
    params: dict[str, Any]

    def settings(self, given: dict[str, Any]) -> Any:
        """Check and collect the method's settings."""
        return make_settings(self.method, given)

    @property
    def var(self) -> pd.DataFrame:
        """The annotations of the matrix's columns."""
        return self.expression.var

    def summarize(self, genes: Ints, *, settings: Any, seed: int, workers: Workers) -> Summary:
        """Read the cells, with column j as gene `genes[j]` (-1: not needed)."""
        cells, n_empty = self.cells, 0
        while True:
            statistics, empty = estimator(self.method).summarize(
                self.expression, cells, genes, settings=settings, rng=np.random.default_rng([seed, 0]), workers=workers
            )
            if not (empty := empty & cells.used).any():
                break
            # Only the pass reveals empty cells. They are rare, so we read twice then, and once otherwise.
            cells, n_empty = cells.without(empty), int(empty.sum())
        inputs = {
            "source": self.expression.source,
            "scale": self.expression.scale.name,
            "cell_sizes": self.expression.size_source,
            **self.left_out,
            "n_without_counts": n_empty,
        }
        logger.info("Read %(source)s as %(scale)s. Cell sizes: %(cell_sizes)s.", inputs)
        if not cells.used.all():
            reasons = {"counts": "counts", "type": "type", "position": "finite position"}
            counts = [f"{n:,} with no {words}" for name, words in reasons.items() if (n := inputs[f"n_without_{name}"])]
            logger.warning("Left out cells, whose rows hold NaN: %s.", ", ".join(counts))
        return Summary(self.method, statistics, cells, self.params, inputs)


@dataclass(frozen=True)
class SavedReference:
    """The output of `tl.summarize`."""

    summary: Summary
    var: pd.DataFrame

    @property
    def method(self) -> str:
        """The method that it was summarised for."""
        return self.summary.method

    def settings(self, given: dict[str, Any]) -> Any:
        """Check and collect the method's settings. Those given to `tl.summarize` hold, unless they are given again."""
        used = make_settings(self.method, self.summary.settings)
        settings = make_settings(self.method, self.summary.settings | given)
        for name in estimator(self.method).summary_settings:
            _require_same(name, getattr(settings, name), getattr(used, name))
        return settings

    def summarize(self, genes: Ints, **_: Any) -> Summary:
        """Narrow the summary, with column j as gene `genes[j]` (-1: not needed)."""
        return replace(self.summary, statistics=self.summary.statistics.merge_genes(merging(genes, genes.max() + 1)))


def read_reference(
    adata: AnnData,
    saved: SavedReference | None,
    *,
    method: str,
    use_rep: str | Sequence[str] | None,
    groupby: str | None,
    layer: str | None,
    use_raw: bool,
    scale: str,
    donor: str | None = None,
    batch: str | None = None,
) -> CellReference | SavedReference:
    """Check all that can be checked without reading the reference. `saved` is the summary that it holds, if any."""
    if not isinstance(adata, AnnData):
        raise InputTypeError(f"adata must be an AnnData of single cells, not {type(adata).__name__}.")
    if use_rep is not None:
        use_rep = space_name(use_rep)
    elif not saved:
        use_rep = "X_pca" if "X_pca" in adata.obsm else NO_STATES
        logger.info("The state space is %r. Choose another with %s.", use_rep, spelled("use_rep"))
    params = {
        "use_rep": use_rep,
        "groupby": groupby,
        "donor": donor,
        "batch": batch,
        "layer": layer,
        "use_raw": use_raw,
    }
    if saved:
        summary = saved.summary
        used = {"method": summary.method, "scale": summary.inputs["scale"], **summary.params}
        given = {"method": method is not DEFAULT_METHOD and method, "scale": scale != "auto" and scale, **params}
        for name, value in given.items():
            if value:
                _require_same(name, value, used.get(name))
        check_unchanged(adata, summary.cells, summary.params["use_rep"], summary.params.get("groupby"))
        return saved
    if use_rep == NO_STATES and groupby is None:
        raise InputTypeError(
            f"There is nothing to estimate. Name the cell types with {spelled('groupby')}, their states with "
            f"{spelled('use_rep')}, or both. adata.obs has {listing(adata.obs.columns)}, and adata.obsm "
            f"{listing(adata.obsm)}."
        )
    check_batches(method, donor=donor, batch=batch)
    cells, left_out = read_cells(adata, str(use_rep), groupby, donor, batch)
    expression = read_expression(adata, layer=layer, use_raw=use_raw, scale=scale, batches=cells.batches)
    return CellReference(str(method), expression, cells, left_out, params)


def _require_same(name: str, given: Any, used: Any) -> None:
    if given != used:
        raise InputValueError(
            f"This reference was summarised with {assigned(name, used)}, not {given!r}. "
            "Leave it out, or summarise the cells again."
        )


def gene_mask(adata: AnnData, var: pd.DataFrame, mask_var: Selection | None) -> Mask | None:
    """Turn a boolean column, a mask or gene names into a mask over `var`, which may be that of `adata.raw`."""
    if mask_var is None:
        return None
    if isinstance(mask_var, str):
        flags = column(adata.var if mask_var in list(adata.var.columns) else var, mask_var, "adata.var (mask_var)")
        if not pd.api.types.is_bool_dtype(flags):
            raise InputTypeError(f"{assigned('mask_var', mask_var)} must be a boolean column, but holds {flags.dtype}.")
        mask_var = flags
    mask = np.zeros(len(var), bool)
    mask[select(var.index, mask_var, "genes (mask_var)")] = True
    return mask
