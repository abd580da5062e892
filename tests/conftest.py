import gc
from pathlib import Path

import matplotlib
import pooch
import pytest
from hypothesis import settings

from cpm.datasets import _malaria
from cycle import write_cycle

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The libraries live to the end, so the garbage collector need not search them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of public test data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the public test data in ../shared")
    return folder


@pytest.fixture
def small_malaria(tmp_path, monkeypatch):
    """Put a planted cycle, in the layout of the malaria files, where `cpm.datasets.malaria` looks for them."""
    tables = write_cycle(tmp_path)
    checksums = {path: pooch.file_hash(tmp_path / Path(path).name) for path in _malaria._CHECKSUMS}
    monkeypatch.setattr(_malaria, "_CHECKSUMS", checksums)
    monkeypatch.setenv("CPM_DATA_DIR", str(tmp_path))
    return tables
