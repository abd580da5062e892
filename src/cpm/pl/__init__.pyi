from ._accuracy import accuracy as accuracy
from ._association import association as association
from ._composition import composition as composition
from ._embedding import embedding as embedding
from ._fit import fit as fit
from ._phenotype import phenotype as phenotype
from ._trajectory import trajectory as trajectory
from ._transition_rates import transition_rates as transition_rates
