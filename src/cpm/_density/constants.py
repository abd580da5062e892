"""The model's constants. Every other variance and weight is learned from the reference or the cohort.

`python -m benchmarks.accuracy.constants` varies those of the fit, and scores each choice on studies that were left out
of it. Lengths are in a type's RMS radius, and sds in natural-log units.
"""

# The reference

# (Weight, length) of the Matern kernels over which a gene changes: a broad trend, and detail as fine as a few anchors.
PROFILE_KERNEL = ((0.6, 1.5), (0.4, 0.25))
# No state has less than this share of its type's mean of a gene, since logs would magnify a noisy zero.
PROFILE_FLOOR = 0.05
# Broad gradients count for nothing, and in full, at this many sds above chance. Shuffled cells seldom reach the first.
SMOOTHNESS_SDS = (3.5, 7.0)
# Contrasts below about this size may be the reference's own batch or donors. The cohort says how far they carry over.
WEAK_CONTRAST = 0.5

# The genes

# More add time, and no accuracy.
N_GENES = 2000
# Genes are ranked as if they had these errors beside the reference's noise. A type has many markers, so the best
# measured serve its abundance. Genes that change within it are few, so its shape takes the noisy ones too.
ABUNDANCE_RANKING_SD, SHAPE_RANKING_SD = 0.03, 0.7
# A gene of this many times the mean relevance has half weight. Otherwise an error that a whole class of genes shares
# would add up, over thousands of slight contrasts, to strong evidence.
HALF_WEIGHT_RELEVANCE = 1.5

# The errors

# Logs are padded by this share of a gene's mean over the types, which ambient RNA and impure sorts blur.
PSEUDOCOUNT = 0.3
# This quantile of a sample's positive values is its detection limit: a read or two, or a microarray's background.
DETECTION_QUANTILE = 0.05
# Degrees of freedom of a gene's noise and of its platform bias: a few genes are far off, and must not steer the fit.
ERROR_FREEDOM = 8.0
# A gene's variance is moderated towards the trend of all genes, which is worth this many samples.
TREND_SAMPLES = 40.0
# How well technical replicates agree. No gene repeats better, and samples that agree this well share one vote.
REPLICATE_SD = 0.045
# A cohort counts as at most this many samples in what it shares, since the reference's errors recur in every one.
MAX_VOTES = 16.0
# The size of an error that a class of genes shares, before the cohort has shown it.
FACTOR_SD = 0.2
# How far unknown cells differ in a gene from what all known cells have in common.
UNKNOWN_GENE_SD = 1.0
# Foreign genes vary between samples by this much, and this many times the typical gene. Technical errors seldom do.
FOREIGN_SD, FOREIGN_SD_RATIO = 0.6, 2.0
# They correlate this well, and lie this many sds of the bias above the fit on average.
FOREIGN_CORRELATION, FOREIGN_BIAS = 0.8, 1.3
# That sd counts as no less than this, since between like platforms a state's own markers may be as far off.
LEAST_BIAS_SD = 0.6

# The priors

# Degrees of freedom of abundances and shapes: mostly a slight change, but now and then a sorted or a diseased sample.
PRIOR_FREEDOM = 2.0
# The scale of a log abundance or a log density about the cohort's, before the cohort has shown it.
SAMPLE_SD = 0.5
# The same for the cohort's log density about the reference's, if they are alike, and if it is, say, one stage of many.
COHORT_SHAPE_SDS = (0.15, 3.0)
# What a sample pays, in log probability, for a pattern that varies e times as much as in the reference.
BREADTH_COST = 4.0
# The same for e times the unknown cells. It is 1 since their effect on the genes grows in proportion to their share.
UNKNOWN_COST = 1.0
# The share of RNA that is expected to be unknown where the genes do not say, and the scale of its log in a cohort.
UNKNOWN_SHARE, UNKNOWN_SD = 0.02, 1.5
# Between unlike platforms, counts per cell misjudge a type's RNA by about this much.
CELL_SIZE_SD = 0.29
# They also make a cohort's log fractions too even by this share: counts understate large cells, and other cells show
# traces of a rare type's markers.
EVENING = 0.12
# How far a reference's composition is from the cohort's if its cells were taken as they came, and if they were not.
COMPOSITION_SD, ENRICHMENT_SD = 0.3, 1.5
# Platforms are wholly unlike once their bias has this slope in a gene's log level. Like ones keep this share of the
# errors that no gene shows, since the donors still differ.
UNLIKE_TREND, LIKE_SHARE = 0.1, 0.3

# The sharpening, which is set so that timed samples are about as wide as the reference's cells of the same time

# A peak's density is raised by this further power, and draws cells from about this far.
SHARPENING, PEAK_REACH = 1.5, 0.7
# A shape that is this far from the reference's (Kullback-Leibler) gets half of that. A mere tilt is not blurred.
PEAKED_DIVERGENCE = 0.9
# A state keeps about this share of its cells at least, or its fold change would be far beyond what the genes show.
LEAST_KEPT = 0.2

# The intervals. A model stores these, so a change leaves stored intervals alone.

# How much single cells of one state differ, in effect. A type of n cells has this over root n in its log abundance.
CELL_SD = 1.5
# Between unlike platforms, the sd of the log ratio of two types that overlap completely, where no cohort confirms them.
CONFUSION_SD = 0.9
# The relative error in how far a shape is from the reference's.
AMPLITUDE_SD = 0.33
# How much of the unknown cells may pass for known ones, as a multiple of the part that does not.
CREDITED_SD = 0.7
# The sd of a region's log share of its type that a smooth shape cannot follow, such as a donor's own clusters.
ROUGHNESS = 0.1
# The sd of a type's fraction where it is absent, since other cells hold traces of its markers.
TRACE = 0.007
# A larger sd of a log fraction says only that it may be zero: the genes still rule out a large one.
MAX_LOG_SD = 1.5
