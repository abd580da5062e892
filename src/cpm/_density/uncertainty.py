"""The posterior spread of any group's fraction, by the delta method."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from cpm._density.robust import row_dots
from cpm._density.space import by_type
from cpm._model import CellGroups, log2_fold_change, normal_quantiles
from cpm._types import Floats, Ints

if TYPE_CHECKING:
    from cpm._density.model import Model

# The sd of a region's log share of its type that a smooth shape cannot follow, such as a donor's own clusters.
ROUGHNESS = 0.1
# The fit takes the profiles' errors as independent between genes, but they come from the same cells and donors.
# That leaves a type of n cells with this variance over n in its log abundance.
TYPE_VARIANCE = 4.0
# The sd of a type's fraction where it is absent, since other cells hold traces of its markers.
TRACE = 0.003
_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Spread:
    """Groups x samples: fractions, the variance of their logs, and the sd that they would have at zero."""

    fractions: Floats
    variance: Floats
    trace: Floats


def fraction_bounds(model: "Model", cells: CellGroups, samples: Ints, level: float) -> Floats:
    """Return 2 x groups x samples, from a normal error in the logit."""
    found, z = spread(model, *cells, samples, 0), normal_quantiles(level)
    fractions = np.minimum(found.fractions, 1 - 1e-6)
    lower, upper = expit(logit(fractions) + z * np.sqrt(found.variance) / (1 - fractions + 1e-4))
    # Genes cannot tell a trace from nothing, and no bound on a log scale would ever reach zero.
    lower = np.clip(fractions + z[0] * np.sqrt(fractions**2 * found.variance + found.trace**2), 0, lower)
    return np.array([lower, np.maximum(upper, np.minimum(found.fractions, 1))])


def fold_change_bounds(model: "Model", cells: CellGroups, samples: Ints, controls: Ints, level: float) -> Floats:
    """Return 2 x groups x samples, from a normal error in the log ratio."""
    found = spread(model, *cells, np.concatenate([samples, controls]), len(controls))
    change = log2_fold_change(found.fractions, len(controls), cells.sizes / model.type_cells.sum())
    return change + normal_quantiles(level) * np.sqrt(found.variance[:, : len(samples)]) / np.log(2)


def spread(
    model: "Model", types: Ints, positions: Floats, groups: Ints, n_groups: int, samples: Ints, n_controls: int
) -> Spread:
    """Return the spread of groups that all hold cells. With controls, the last samples, it is that of the ratio."""
    present = np.unique(types)
    n_types = model.fractions.shape[1]
    shapes = np.concatenate([np.arange(*model.shape_starts[[type_, type_ + 1]]) for type_ in present])
    gradient = np.zeros((n_groups, len(samples), n_types + len(shapes)))
    roughness, counting = np.zeros((2, n_groups, len(samples)))
    for type_, rows in by_type(types):
        columns = model.shape_columns(type_)
        total, moments = _moments(model, type_, positions[rows], groups[rows], n_groups, samples)
        gradient[..., type_] = total
        first = n_types + np.searchsorted(shapes, columns.start)
        centred = moments - total[..., None] * model.mean_patterns[samples, columns]
        gradient[..., first : first + centred.shape[-1]] = centred
        # Neither error touches a whole type. A group smaller than an anchor shares its neighbours' count.
        partial = total**2 * np.clip(1 - total / model.fractions[samples, type_], 0, 1)
        n_cells = np.maximum(
            np.bincount(groups[rows], minlength=n_groups), model.anchor_cells[model.space.slices[type_]].mean()
        )
        roughness += partial * ROUGHNESS**2
        counting += partial / n_cells[:, None]
    fractions = gradient[..., :n_types].sum(axis=-1)
    trace = TRACE * np.linalg.norm(gradient[..., :n_types] / model.fractions[samples], axis=-1)
    gradient /= fractions[..., None]
    gradient[..., :n_types] -= model.fractions[samples]

    parameters = np.concatenate([np.arange(n_types), n_types + shapes])
    entries = np.ix_(parameters, parameters)
    shared, single = model.shared_covariance[entries], model.sample_covariance[entries]
    shared[np.diag_indices(n_types)] += TYPE_VARIANCE / model.type_cells
    own = _quadratic(gradient * model.rescaling[np.ix_(samples, parameters)], single)
    own += roughness / fractions**2
    if not n_controls:
        return Spread(fractions, own + _quadratic(gradient, shared) + counting / fractions**2, trace)
    # What a sample shares with the controls cancels in their ratio.
    share = fractions[:, -n_controls:] / fractions[:, -n_controls:].sum(axis=1, keepdims=True)
    gradient -= (share[..., None] * gradient[:, -n_controls:]).sum(axis=1, keepdims=True)
    own += (share**2 * own[:, -n_controls:]).sum(axis=1, keepdims=True)
    return Spread(fractions, own + _quadratic(gradient, shared), trace)


def _moments(
    model: "Model", type_: int, positions: Floats, groups: Ints, n_groups: int, samples: Ints
) -> tuple[Floats, Floats]:
    """Return groups x samples sums of the map, and of the map times each pattern along a third axis."""
    if len(groups) == model.type_cells[type_] and not np.ptp(groups):
        # A whole type's sums are stored.
        total = np.outer(np.arange(n_groups) == groups[0], model.fractions[samples, type_])
        return total, total[..., None] * model.mean_patterns[samples, model.shape_columns(type_)]
    width = 1 + model.shape_starts[type_ + 1] - model.shape_starts[type_]
    sums = np.zeros((n_groups * width, len(samples)))
    step = max(64, _BLOCK_VALUES // max(len(samples), 64))
    for start in range(0, len(groups), step):
        patterns = model.patterns(type_, positions[start : start + step])
        slots = groups[start : start + step, None] * width + np.arange(width)
        design = sparse.csc_array(
            (
                np.column_stack([np.ones(len(patterns)), patterns]).ravel(),
                slots.ravel(),
                width * np.arange(len(slots) + 1),
            ),
            shape=(len(sums), len(slots)),
        )
        sums += design @ model.from_patterns(type_, patterns, samples)
    by_group = sums.reshape(n_groups, width, -1)
    return by_group[:, 0], by_group[:, 1:].swapaxes(1, 2)


def _quadratic(gradient: Floats, covariance: Floats) -> Floats:
    flat = gradient.reshape(-1, len(covariance))
    return np.maximum(row_dots(flat @ covariance, flat), 0).reshape(gradient.shape[:-1])
