import csv

import numpy as np
import pandas as pd
import pytest

from cpm._cli._csv import write_table


@pytest.mark.parametrize("name", ["plain", "a,b", 'say "hi"', "two\nlines", "β cells"])
def test_a_table_reads_back_as_it_was(name, tmp_path):
    columns = {
        name: [name, None],
        "share": [1 / 3, np.nan],
        "p": [1e-300, 1e300],
        "id": [2024011501.0, 0.0],
        "count": [2**60 + 1, -1],
        "flag": pd.array([True, None]),
        "=sum": pd.Categorical([" =1+1", "-"]),
        "empty": [None, None],
        "midpoint": pd.Categorical([2 / 3, np.nan]),
    }
    write_table(pd.DataFrame(columns, pd.Index(["001", "NA"], name="sample")), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as stream:
        assert list(csv.reader(stream)) == [
            ["sample", name, "share", "p", "id", "count", "flag", "'=sum", "empty", "midpoint"],
            [
                "001",
                name,
                "0.33333333",
                "1e-300",
                "2024011501",
                "1152921504606846977",
                "True",
                "' =1+1",
                "",
                "0.66666667",
            ],
            ["NA", "", "", "1e+300", "0", "-1", "", "'-", "", ""],
        ]
    assert ('"' in (tmp_path / "table.csv").read_text("utf-8")) == (name not in ("plain", "β cells"))
