"""The default estimator: the map as a smooth positive function of the state. See docs/density.md for the model."""

from cpm._density.estimate import estimate
from cpm._density.model import Model
from cpm._density.settings import Settings
from cpm._density.space import Space
from cpm._density.statistics import Statistics
from cpm._density.tally import Labels, Tally

__all__ = ["Labels", "Model", "Settings", "Space", "Statistics", "Tally", "estimate"]
