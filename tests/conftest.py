import gc
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import require

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    # The imported libraries are millions of objects, which each search for cycles would walk.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def nginx_program():
    return require(shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), "nginx")


@pytest.fixture(scope="session")
def chromium_program():
    return require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")


@pytest.fixture(scope="session")
def logrotate_program():
    found = shutil.which("logrotate") or shutil.which("logrotate", path="/usr/sbin")
    return require(found, "logrotate")
