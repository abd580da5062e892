"""Cox models, with Breslow's treatment of ties."""

import warnings
from typing import Any

import numpy as np

from cpm._types import Floats


def excess_events(times: Floats, events: Floats, covariates: Floats) -> Floats:
    """Return each unit's events less those that its time and covariates predict (martingale residuals).

    A row's product with them is its score in a Cox model, and the log-rank statistic if it marks a group.
    """
    risks = np.ones(len(times))
    if covariates.shape[1]:
        fit = _cox(times, events, covariates)
        if fit is None:
            return np.full(len(times), np.nan)
        predicted = covariates @ fit.params
        risks = np.exp(np.maximum(predicted - predicted.max(), -300))
    steps = np.unique(times, return_inverse=True)[1]
    at_risk = np.cumsum(np.bincount(steps, risks)[::-1])[::-1]
    return events - risks * np.cumsum(np.bincount(steps, events) / at_risk)[steps]


def log_hazard_ratio(row: Floats, times: Floats, events: Floats, covariates: Floats) -> tuple[float, float]:
    """Return the natural log of the hazard ratio per standard deviation of a row, and its standard error."""
    fit = _cox(times, events, np.column_stack([(row - row.mean()) / row.std(ddof=1), covariates]))
    with np.errstate(invalid="ignore"):
        return (np.nan, np.nan) if fit is None else (fit.params[0], fit.bse[0])


def _cox(times: Floats, events: Floats, columns: Floats) -> Any:
    """Fit a model, or return None where the columns order the events so well that it has no optimum."""
    from statsmodels.duration.hazard_regression import PHReg  # slow to import, and only survival needs it

    with warnings.catch_warnings(action="ignore"):
        try:
            fit = PHReg(times, columns, events).fit()
        except np.linalg.LinAlgError:
            return None
    return fit if np.isfinite(fit.params).all() else None
