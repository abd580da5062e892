"""Scores as Markdown tables."""

from collections.abc import Iterator

import pandas as pd


def report(title: str, scores: pd.DataFrame, peers: pd.DataFrame | None) -> Iterator[str]:
    """Yield a table of data sets x scores, and one of data sets x tools for each score that peers have too."""
    yield markdown(title, scores, scores.mean())
    if peers is None:
        return
    peers = peers[peers["data"].isin(scores.index)]
    for name in scores.columns.intersection(peers.columns):
        others = peers.pivot_table(name, "data", "tool")
        if not others.empty:
            table = scores[name].dropna().to_frame("cpm").join(others)
            # A mean over fewer data sets would not compare with ours.
            yield markdown(f"{title}: {name}", table, table.mean(skipna=False))


def markdown(title: str, table: pd.DataFrame, mean: pd.Series, label: str = "**Mean**") -> str:
    """Return a table with a last row that sums it up."""
    rows = [["Data", *table.columns], ["---"] * (1 + table.shape[1])]
    for name, values in [*table.iterrows(), (label, mean)]:
        rows.append([name, *("" if pd.isna(value) else f"{value:.3f}" for value in values)])
    return "\n".join([f"## {title}", "", *(f"| {' | '.join(row)} |" for row in rows), ""])
