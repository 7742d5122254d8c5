import os
import shutil
from pathlib import Path

import pytest
from helpers import TINY, succeed, unmark
from hypothesis import settings

from ventilator.simulation.marked_files import write_simulated
from ventilator.training.devices import prepare_cpu

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
prepare_cpu(1)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Simulated breaths without their marks, so that they stand in for real ones. Never write here."""
    folder = tmp_path_factory.mktemp("data")
    write_simulated(folder, 60, 20, seed=1)
    unmark(folder)
    return folder


@pytest.fixture(scope="session")
def trained_root(data, tmp_path_factory):
    """Holds the finished run `base`. Never write here."""
    root = tmp_path_factory.mktemp("trained")
    succeed("run", "--input", data, "--root", root, "--name", "base", *TINY)
    return root


@pytest.fixture
def root(trained_root, tmp_path, monkeypatch):
    """The current folder, with its own copy of the run `base`."""
    shutil.copytree(trained_root / "outputs/base", tmp_path / "outputs/base")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VENTILATOR_REAL_DATA"):
        pytest.skip("VENTILATOR_REAL_DATA does not name a folder of real breaths")
    return Path(os.environ["VENTILATOR_REAL_DATA"])
