"""Annotations of every kind of study, and values that have nothing to do with their phenotype."""

import numpy as np
import pandas as pd

DESIGNS = {
    "measurement": {"phenotype": "dose"},
    "formula": {"phenotype": "dose", "covariates": "age + I(age**2) + site"},
    "two groups": {"phenotype": "arm", "contrast": ("c", "a")},
    "omnibus": {"phenotype": "arm", "covariates": "age"},
    "ordered": {"phenotype": "stage"},
    "paired": {"phenotype": "visit", "subject": "pair", "covariates": "age"},
    "repeated": {"phenotype": "week", "subject": "donor"},
    "repeated groups": {"phenotype": "season", "subject": "donor"},
    "replicates": {"phenotype": "genotype", "subject": "donor"},
    "partly paired": {"phenotype": "relapse", "subject": "donor"},
    "survival": {"phenotype": "months", "event": "died", "covariates": "age"},
}


def annotations(rng, n_samples=60):
    """Donors have three samples each, and pairs two."""
    number, age = np.arange(n_samples), rng.normal(size=n_samples)
    lifetime, follow_up = rng.exponential(np.exp(-0.7 * age)), rng.exponential(2, n_samples)
    donor = number // 3
    table = {
        "age": age,
        "site": rng.choice(list("xyz"), n_samples),
        "dose": age + rng.exponential(size=n_samples),
        "arm": rng.permutation(np.repeat(list("abc"), [n_samples // 2, n_samples // 3, n_samples // 6])),
        "stage": pd.Categorical.from_codes(rng.integers(4, size=n_samples), ["I", "II", "III", "IV"], ordered=True),
        "pair": number // 2,
        "visit": np.where(number % 2, "late", "early"),
        "donor": [f"d{code}" for code in donor],
        "week": (number % 3) ** 2,
        "season": np.array(["autumn", "spring", "summer"])[number % 3],
        "genotype": donor % 2 == 0,
        "relapse": (donor % 2 == 0) | ((donor < 6) & (number % 3 == 0)),
        "months": np.minimum(lifetime, follow_up).round(2),
        "died": lifetime < follow_up,
    }
    return pd.DataFrame(table, [f"s{code:04}" for code in number])


def unrelated(rng, samples, design, n_columns):
    """Return samples x columns that follow the design's covariates and subjects, but not its phenotype."""
    values = rng.normal(size=(len(samples), n_columns))
    if "covariates" in design:
        values += samples[["age"]].to_numpy()
    if "subject" in design:
        subjects = pd.factorize(samples[design["subject"]])[0]
        levels, slopes = rng.normal(size=(2, subjects.max() + 1, n_columns))[:, subjects]
        values += 2 * levels + 0.5 * slopes * samples[["week"]].to_numpy()
    return pd.DataFrame(values, samples.index)
