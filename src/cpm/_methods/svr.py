"""Feed the published algorithm: its summary of a reference is the landmark cells themselves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cpm import _svr
from cpm._inputs.bulk import Bulk
from cpm._inputs.cells import Cells
from cpm._inputs.expression import Expression, LinearBlocks
from cpm._inputs.genes import merging
from cpm._messages import assigned, logger, warn_of_poor_fit
from cpm._methods.estimators import Estimator, Summary
from cpm._parallel import Workers
from cpm._stats.logs import padded_logs
from cpm._types import Floats, Ints, Mask

_MAX_COMPARED_GENES = 1000
# The paper's whole lungs reach 0.27 to 0.4 against their sorted cells, and blood against blood about 0.8.
_MIN_LIKENESS = 0.2


@dataclass(frozen=True)
class Landmarks:
    """The expression, types and positions of the cells that subsets are drawn from."""

    expression: sparse.csr_array
    types: Ints
    positions: Floats

    def merge_genes(self, merge: sparse.csr_array) -> "Landmarks":
        """Apply a columns x genes matrix from `merging`."""
        return Landmarks(sparse.csr_array(self.expression @ merge), self.types, self.positions)


def summarize(
    expression: Expression,
    cells: Cells,
    genes: Ints,
    *,
    settings: _svr.Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Landmarks, Mask]:
    """Read the landmark cells, with column j as gene `genes[j]`, and find the cells that have no counts."""
    used = np.flatnonzero(cells.used)
    chosen = np.zeros(len(cells.types), bool)
    chosen[used[_svr.choose_landmarks(cells.types[used], cells.positions[used], settings, rng)]] = True
    rows, empty = zip(*(part for run in expression.scan(_pick, chosen, workers=workers) for part in run), strict=True)
    landmarks = Landmarks(sparse.vstack(rows, format="csr"), cells.types[chosen], cells.positions[chosen])
    return landmarks.merge_genes(merging(genes, genes.max() + 1)), np.concatenate(empty)


def _pick(blocks: LinearBlocks, chosen: Mask) -> list[tuple[sparse.csr_array, Mask]]:
    return [(block[chosen[rows]], block.sum(axis=1) == 0) for rows, block in blocks]


def fit(
    summary: Summary, bulk: Bulk, controls: Mask, *, settings: _svr.Settings, rng: np.random.Generator, workers: Workers
) -> tuple[_svr.Model, dict[str, Any]]:
    """Return the model, and its diagnostics per sample."""
    landmarks = summary.statistics
    if not controls.any() and not bulk.log_ratio:
        logger.warning(
            f"Without control, the SVR's scores within a type are close to noise. Use {assigned('method', 'density')}."
        )
    model = _svr.fit(
        landmarks.expression,
        landmarks.types,
        landmarks.positions,
        np.log2(bulk.values) if bulk.log_ratio else bulk.values,
        controls=controls if controls.any() else None,
        log_ratio=bulk.log_ratio,
        settings=settings,
        rng=rng,
        workers=workers,
    )
    # Ratios carry no sign of the tissue that they come from.
    likeness = np.full(len(controls), np.nan) if bulk.log_ratio else _likeness(landmarks, bulk.values)
    poor = likeness < _MIN_LIKENESS
    warn_of_poor_fit(
        bulk.obs.index[poor],
        len(poor),
        "They resemble no type of the reference, and may be another tissue, so do not trust their maps.",
    )
    return model, {"fit_r": model.fit_r, "reference_r": likeness, "poor_fit": poor}


def _likeness(landmarks: Landmarks, bulk: Floats) -> Floats:
    """Return each sample's best correlation with a type or with all cells. Signed weights fit even a foreign sample."""
    sums = (merging(landmarks.types, landmarks.types.max() + 1).T @ landmarks.expression).toarray()
    sums = np.vstack([sums, sums.sum(axis=0)])
    genes = np.flatnonzero(sums[-1])
    genes = genes[:: -(-len(genes) // _MAX_COMPARED_GENES)]
    logs = padded_logs(bulk[:, genes] + 1e-30, sums[:, genes] + 1e-30)
    samples, types = (values - values.mean(axis=1, keepdims=True) for values in logs)
    norms = np.outer(np.linalg.norm(samples, axis=1), np.linalg.norm(types, axis=1))
    return (samples @ types.T / (norms + 1e-20)).max(axis=1)


ESTIMATOR = Estimator(
    _svr.Settings, Landmarks, _svr.Model, summarize, fit, summary_settings=("n_landmarks",), models_batches=False
)
