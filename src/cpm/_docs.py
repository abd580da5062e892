"""Parameter text that several public functions share."""

from collections.abc import Callable
from string import Template
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_TEXT = {
    "fitted": "The result of :func:`cpm.tl.deconvolve`.",
    "fitted_density": 'The result of :func:`cpm.tl.deconvolve` with `method="density"`.',
    "associated": "The result of :func:`cpm.tl.associate`, whose samples, covariates and permutations are used.",
    "reference": "The reference, cells x genes: in memory, backed or Dask-backed.",
    "same_bulk": "The bulk that it was given.",
    "key": "The `key_added` of the result.",
    "key_added": "The key of the result.",
    "copy": "Return a copy of `adata` with the result, and leave `adata` alone.",
    "n_jobs": (
        "The number of threads; None uses every core. An active :class:`dask.distributed.Client` is used instead."
    ),
    "samples": "Names, a boolean mask, or `{column: value}` of the bulk's `obs`. None means all.",
    "cells_and_samples": (
        "Names, a boolean mask, or `{column: value}` of `adata.obs` and of the bulk's `obs`. None means all."
    ),
    "state_space": "The state space and the `obs` column of cell types, as in :func:`cpm.tl.deconvolve`.",
    "groupby": "Any `obs` column, such as finer clusters. None means the types that the map was fitted with.",
    "along": "A numeric `obs` column, or an `obsm` key with one column. None means the state space.",
    "phenotype": "The phenotype, or the `key_added` of the association. Not needed where there is only one.",
    "within": (
        '`"type"` takes each state as a share of its own type. A list of types takes shares of that compartment, and '
        "leaves other cells out. Scores are taken less the mean of the type or the compartment. None means all cells."
    ),
    "n_bootstraps": "The number of resamples of the samples.",
    "drawn_groups": "The cell types to draw. None means all.",
    "ncols": "The number of panels in a row.",
    "panels": "Where to draw: one Axes for each panel.",
    "show": "Whether to show the figure. None shows it unless `ax` is given.",
}


def shared_parameters(function: Function) -> Function:
    """Fill in each `$name` of a docstring."""
    function.__doc__ = function.__doc__ and Template(function.__doc__).substitute(_TEXT)
    return function
