import itertools
import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import CASES, cli, killed_at, query, stored, text_of_store

FOLDER = CASES / "format-1"
LISTING = (FOLDER / "requests.csv").read_text("utf-8-sig")
NEWLY_MASKED = ["XkqPzLmWnRbTvYcHsJdGfQaE", "dave@example.test", "5500005555555559"]


@pytest.fixture(autouse=True)
def released_store(in_a_folder_of_its_own):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)


def assert_whole_and_masked():
    sql = f"SELECT {LISTING.splitlines()[0]} FROM requests ORDER BY id"
    found = cli("query", sql, "--store", "store", "--format", "csv").out
    assert found.lstrip("\ufeff").splitlines() == LISTING.splitlines()
    assert [(each["file"], each["line"]) for each in query("FROM rejects")] == [("native.log", 121)]
    assert [each for each in NEWLY_MASKED if each in text_of_store()] == []


def test_it_opens_whole_with_todays_masks_and_keeps_its_findings():
    assert all(each in text_of_store() for each in NEWLY_MASKED)
    assert_whole_and_masked()
    assert json.loads(Path("store/manifest.json").read_text())["version"] == 2
    rules = cli("audit", "--store", "store", "-p", "policy.yaml", "--format", "json").json["rules"]
    assert [rules[each]["violations"] for each in ("leak.field", "leak.value", "leak.url")] == [
        1,
        1,
        2,
    ]


def test_its_logs_are_not_doubled_shifted_or_unmasked_by_a_plain_ingest():
    assert cli("ingest", "native.log", "nginx.log", "--store", "store").code == 0
    assert_whole_and_masked()
    assert "qwertyui" not in text_of_store()
    assert cli("ingest", "native.log", "--store", "store", "--policy", "policy.yaml").code == 0
    assert_whole_and_masked()
    report = cli(
        "audit", "--store", "store", "--until", "2026-05-04T09:00", "--format", "json"
    ).json
    assert report["rules"]["leak.trace"]["status"] == "pass"


def test_the_upgrade_is_safe_to_kill_at_every_step():
    for step in itertools.count(1):
        shutil.rmtree("store")
        shutil.copytree(FOLDER / "store", "store")
        was_killed = killed_at(step, "query", "SELECT 1", "--store", "store")
        assert stored() == 150
        assert_whole_and_masked()
        if not was_killed:
            break
    assert step > 5
