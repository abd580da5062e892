"""Score cpm against known truth: on real studies, and on mixtures of real cells."""
