"""The cells that simulations draw on."""

from typing import Any

from anndata import AnnData

from cpm._errors import InputValueError
from cpm._inputs.cells import Cells
from cpm._inputs.expression import Expression
from cpm._methods.estimators import DEFAULT_METHOD
from cpm._methods.reference import CellReference, read_reference
from cpm._results.storage import read_summary


def read_source(adata: AnnData, **where: Any) -> tuple[Cells, Expression]:
    """Check the cells as `tl.deconvolve` would, without reading their expression."""
    if read_summary(adata):
        raise InputValueError("A summarised reference no longer holds cells to mix. Pass the single cells themselves.")
    source = read_reference(adata, None, method=DEFAULT_METHOD, **where)
    assert isinstance(source, CellReference)
    return source.cells, source.expression
