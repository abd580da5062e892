"""Find the genes of cells that the reference lacks, where some known state has a trace of them.

One gene far above the fit may be the platform's bias. Genes that rise and fall together, and are all far above it,
come from other cells. The bias would magnify the known state's trace of them, and that state would follow those cells.
"""

from dataclasses import dataclass

import numpy as np

from cpm._density import constants
from cpm._density.observations import Observations
from cpm._types import Floats, Ints, Mask

# A correlation or a mean must be this many sds beyond chance, since many are tried.
_CORRELATION_SDS, _MEAN_SDS = 3.3, 4
# Fisher's z has no variance to go by in fewer degrees of freedom.
_MIN_FREEDOM = 3.5
# A cell type has more markers than a gene family has members.
_MIN_OTHERS = 5
_PADDING = 0.05


@dataclass(frozen=True)
class Covariation:
    """The genes that vary far more than most in a cohort, each as a unit vector over the samples."""

    genes: Ints
    courses: Floats  # genes x samples
    threshold: float  # the correlation above which two of them go together

    @classmethod
    def of(cls, observations: Observations) -> "Covariation":
        """Compare the samples of each batch. In sorted or timed ones most genes vary, so few stand out."""
        values, copies = observations.values, observations.copies
        padding = observations.limits + _PADDING * values.mean(axis=0) + 1e-12
        deviations = observations.centred(np.log(values + padding))
        # One odd sample would make all genes go together.
        ordered = np.sort(deviations, axis=0)
        deviations = observations.centred(np.clip(deviations, ordered[1], ordered[-2]))
        deviations *= np.sqrt(copies / copies.sum(), dtype=np.float32)[:, None]
        sds, freedom = np.linalg.norm(deviations, axis=0), observations.freedom
        if freedom < _MIN_FREEDOM:
            return cls(np.empty(0, np.intp), deviations.T[:0], 1.0)
        genes = np.flatnonzero(sds > max(constants.FOREIGN_SD, constants.FOREIGN_SD_RATIO * np.median(sds)))
        threshold = max(np.tanh(_CORRELATION_SDS / np.sqrt(freedom - 2)), constants.FOREIGN_CORRELATION)
        return cls(genes, (deviations[:, genes] / sds[genes]).T, threshold)

    def foreign(self, bias: Floats) -> Ints:
        """Return the genes that go with a group whose `bias`, in sds of the platform's, is too high to be that."""
        bias = bias[self.genes]
        seeds = np.flatnonzero(bias > constants.FOREIGN_BIAS)
        groups = self._with(self._with(self.courses[seeds]) @ self.courses)
        # A seed was chosen for its bias, so only the others are evidence.
        others = groups & (seeds[:, None] != np.arange(len(bias)))
        n_others = others.sum(axis=1)
        high = others @ bias > np.maximum(constants.FOREIGN_BIAS * n_others, _MEAN_SDS * np.sqrt(n_others))
        return self.genes[groups[high & (n_others >= _MIN_OTHERS)].any(axis=0)]

    def _with(self, courses: Floats) -> Mask:
        """Return which genes go with each of some courses."""
        return courses @ self.courses.T > self.threshold * np.linalg.norm(courses, axis=1, keepdims=True)
