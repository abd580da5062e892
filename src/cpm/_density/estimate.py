"""From a summarised reference and bulk samples to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from cpm._density import constants
from cpm._density.diagnostics import poor_fit
from cpm._density.fit import Cohort
from cpm._density.genes import Panel
from cpm._density.mixture import Basis, Mixture
from cpm._density.model import Model
from cpm._density.profiles import denoise
from cpm._density.resolution import overlap, resolution
from cpm._density.samples import Fitted, fit_all
from cpm._density.sharpening import sharpened
from cpm._density.sizes import expected_sizes
from cpm._density.space import squared_distances
from cpm._density.statistics import Statistics
from cpm._density.transfer import TRANSFERS
from cpm._density.uncertainty import Errors
from cpm._model import normal_quantiles
from cpm._parallel import Workers
from cpm._types import Floats, Ints

_RESOLUTION_SAMPLES = 8


def estimate(
    statistics: Statistics,
    types: Ints,
    positions: Floats,
    bulk: Floats,
    batches: Ints,
    gene_names: Sequence[str],
    *,
    log_ratio: bool,
    independent: bool,
    cell_sizes: Floats | None,
    workers: Workers,
) -> tuple[Model, dict[str, Any]]:
    """Fit samples x genes `bulk`, which is linear (ratios too), and return the model and diagnostics per sample."""
    space, first = statistics.space, statistics.space.starts[:-1]
    bases = [Basis.of(space.anchors[part], statistics.n_cells[part], len(first)) for part in space.slices]
    mixture, profiles = Mixture.of(space, statistics.n_cells, bases), denoise(statistics)
    n_cells, type_of_anchor = np.add.reduceat(statistics.n_cells, first), mixture.type_of_anchor[:-1]
    # Bulk shows each type's RNA. Sizes only say how many cells that is.
    sizes = profiles.type_sizes if cell_sizes is None else cell_sizes
    sizes = sizes / sizes.mean()

    # Ratios refer to a control of the reference's own composition. Otherwise no type is favoured.
    rna = n_cells * sizes if log_ratio else np.ones(len(first))
    rna = rna / rna.sum()
    control = (rna[type_of_anchor] * mixture.shares[:-1]).astype(np.float32) @ profiles.values if log_ratio else None
    panel = Panel.choose(mixture, profiles, gene_names, control)
    expected = np.zeros(panel.n_parameters)
    expected[panel.blocks.abundances], expected[TRANSFERS] = np.log([*rna, constants.UNKNOWN_SHARE]), 0.5
    cohort, fitted = fit_all(panel, profiles, bulk, batches, expected, independent=independent, workers=workers)

    # A platform that visibly biases genes by their level also biases whole types, which no gene shows.
    unlike = min(np.median(np.abs(fitted.diagnostics["platform_trend"])) / constants.UNLIKE_TREND, 1)
    of_sizes: Floats = np.zeros((len(first), len(first)))
    if cell_sizes is None and not log_ratio:
        sizes, of_sizes = expected_sizes(sizes, unlike, cohort, n_cells, len(bulk))
    overlaps = overlap(cohort)
    # The better the fit follows the differences between samples, the less it can have mixed up the types.
    unconfirmed = 1 - np.fmax(fitted.diagnostics["variation_r"][0], 0) ** 2
    swaps = unconfirmed * (constants.CONFUSION_SD * overlaps) ** 2
    hidden = max(unlike, constants.LIKE_SHARE) ** 2 * (of_sizes + np.diag(swaps.sum(axis=1)) - swaps)
    # Unknown cells are partly credited to known types, and few cells describe a type poorly.
    hidden += np.diag(fitted.diagnostics["dilution"].mean() ** 2 + constants.CELL_SD**2 / n_cells)

    parameters = sharpened(fitted.parameters, mixture, space)
    weights = mixture.weights(parameters)[:, :-1] / sizes[type_of_anchor]
    weights /= weights.sum(axis=1, keepdims=True)
    widths, fractions = [basis.from_kernel.shape[1] for basis in bases], np.add.reduceat(weights, first, axis=1)
    shapes = parameters[:, panel.blocks.shapes].astype(np.float32)
    few = np.flatnonzero(fitted.exemplars)[:: -(-fitted.exemplars.sum() // _RESOLUTION_SAMPLES)]
    model = Model(
        space=space,
        from_kernel=np.vstack(
            [np.pad(b.from_kernel, ((0, 0), (0, max(widths) - b.from_kernel.shape[1]))) for b in bases]
        ),
        shape_starts=np.cumsum([0, *widths]),
        shapes=shapes,
        offsets=np.zeros(fractions.shape, np.float32),
        mean_patterns=np.zeros_like(shapes),
        fractions=fractions,
        anchor_cells=statistics.n_cells,
        anchor_weights=weights.astype(np.float32),
        profiles=profiles.values * sizes[type_of_anchor, None].astype(np.float32),
        errors=_errors(mixture, cohort, fitted, weights, hidden),
        resolution=resolution(cohort, fitted.parameters[few], fitted.noise[few]),
        overlap=overlaps,
        unknown_excess=(fitted.excess / fitted.diagnostics["unknown"].sum() / np.log(2)).astype(np.float32),
    )
    lower, upper = _unknown_bounds(mixture, cohort, fitted)
    diagnostics = {**fitted.diagnostics, "unknown_lower": lower, "unknown_upper": upper, "unexplained": lower}
    # Ratios carry no sign of the tissue that they come from.
    diagnostics["poor_fit"] = poor_fit(diagnostics) & (not log_ratio)
    return model.normalised(types, positions, workers), diagnostics


def _errors(mixture: Mixture, cohort: Cohort, fitted: Fitted, weights: Floats, of_types: Floats) -> Errors:
    """Collect the covariances of the known types' parameters, with `of_types` added to that of their log abundances."""
    known = np.delete(np.arange(mixture.n_parameters), mixture.n_types - 1)
    shared, roots = cohort.shared_covariance[np.ix_(known, known)], np.sqrt(weights)
    shared[: len(of_types), : len(of_types)] += of_types
    exemplars = np.flatnonzero(fitted.exemplars)
    exemplar_of = squared_distances(roots, roots[exemplars]).argmin(axis=1)
    exemplar_of[exemplars] = np.arange(len(exemplars))
    return Errors(
        shared.astype(np.float32),
        fitted.covariances[:, known[:, None], known],
        exemplar_of,
        (fitted.sds / fitted.sds[exemplars[exemplar_of]])[:, known],
        constants.ROUGHNESS,
        constants.TRACE,
        constants.AMPLITUDE_SD,
        constants.MAX_LOG_SD,
        complete=True,
    )


def _unknown_bounds(mixture: Mixture, cohort: Cohort, fitted: Fitted) -> Floats:
    """Return 2 x samples: the 90% interval of the unknown share of RNA."""
    unknown, last = fitted.diagnostics["unknown"], mixture.n_types - 1
    contrast = -mixture.per_type(mixture.weights(fitted.parameters))
    contrast /= -contrast[:, :last].sum(axis=1, keepdims=True)
    contrast[:, last] = 1
    shared = np.einsum("st,tu,su->s", contrast, cohort.shared_covariance[: last + 1, : last + 1], contrast)
    sd = np.minimum(np.sqrt(fitted.sds[:, last] ** 2 + np.maximum(shared, 0)), constants.MAX_LOG_SD)
    z = normal_quantiles(0.9)[:, 0]
    cells = fitted.diagnostics["dilution"]
    reach = expit(logit(cells) + z * sd) - cells
    # The cohort's level rests on common genes being as abundant in unknown cells as in known ones.
    reach = np.hypot(reach, z * constants.CELL_SIZE_SD * (1 - unknown) / 4)
    # Missing cells that share markers with known ones are partly credited to those, which only lowers the estimate.
    reach[1] = np.hypot(reach[1], z[1] * constants.CREDITED_SD * np.maximum(cells, cells.mean()))
    return np.clip(unknown + np.sign(z) * reach, 0, 1)
