import gzip
import os
import time
from pathlib import Path

import pytest

from gateaudit.ingest import run
from tests.helpers import START, cli, combined, native, query, stored, write

STORE = ["--store", "store"]


def test_an_archive_that_was_seen_half_written_is_mended_by_the_whole_one():
    text = native(*({"path": f"/{n}", "response_body": {}} for n in range(3000)))
    archive = gzip.compress(text.encode())
    cli("ingest", plain := write("logs/access.log.1", text), *STORE)
    write("logs/access.log.1.gz", archive[: len(archive) // 2])
    cli("ingest", "logs", *STORE)
    write("logs/access.log.1.gz", archive)
    plain.unlink()
    assert (cli("ingest", "logs", *STORE).code, stored(), cli("audit", *STORE).code) == (0, 3000, 0)


def test_a_prune_takes_nothing_from_another_log_of_the_same_hours():
    cli("ingest", write("a.log", combined(100)), *STORE)
    cli("prune", *STORE, "--before", START + 50)
    cli("ingest", write("b.log", native(*[{"path": "/other"}] * 100)), "a.log", *STORE)
    assert stored() == 150
    cli("ingest", write("trimmed.log", combined(90, 10)), *STORE)
    assert stored() == 150


def test_prune_refuses_what_is_ambiguous_and_asks_before_it_empties_the_store():
    ages = [time.time() - START - days * 86_400 for days in (400, 300, 100, 2)]
    cli("ingest", write("log", native(*({"at": each} for each in ages))), *STORE)
    for age, says in (("6m", "minutes or months"), ("6min", "--yes")):
        result = cli("prune", *STORE, "--before", age)
        assert (result.code, says in result.err, stored()) == (2, True, 4)
    assert "Would delete 2" in cli("prune", *STORE, "--before", "6mo", "--dry-run").out
    assert stored() == 4
    assert (cli("prune", *STORE, "--before", "6mo").code, stored()) == (0, 2)
    assert cli("prune", *STORE, "--before", "6min", "--yes").out.startswith("Deleted 2")


def test_one_source_can_be_removed_and_ingested_again():
    cli("ingest", write("a.log", combined(10)), write("b.log", native({})), *STORE)
    assert cli("prune", *STORE, "--source", "c.log").code == 2
    assert (cli("prune", *STORE, "--source", "a.log").code, stored()) == (0, 1)
    cli("ingest", "a.log", *STORE)
    assert stored() == 11


@pytest.mark.parametrize("given", ["logs/day.json", "logs", "logs/*.json", "link"])
@pytest.mark.parametrize(
    "command",
    [
        ["audit", "-o", "logs/day.json"],
        ["audit", "--violations", "logs/../logs/day.json"],
        ["audit", "--write-baseline", "hard.json"],
        ["simulate", "-p", "bcs", "--decisions", "link/day.json"],
        ["infer", "--output", "logs/day.json"],
    ],
    ids=str,
)
def test_no_output_overwrites_a_log_however_either_is_named(command, given):
    log = write("logs/day.json", text := native({"caller": "a"}))
    os.link(log, "hard.json")
    Path("link").symlink_to("logs")
    result = cli(*command, given)
    assert (result.code, log.read_text()) == (2, text) and "an input" in result.err


def test_no_output_overwrites_a_policy_or_a_store():
    write("base.yaml", "version: 1")
    command = [
        "audit",
        write("log", native({})),
        *STORE,
        "-p",
        write("p.yaml", "extends: base.yaml"),
    ]
    cli(*command)
    for target in ("base.yaml", "store/manifest.json"):
        assert cli(*command, "--violations", target).code == 2
    assert (Path("base.yaml").read_text(), stored()) == ("version: 1", 1)


def test_logs_that_share_their_first_line_are_read_in_one_round(monkeypatch):
    rounds, read_logs = [], run.read_logs
    monkeypatch.setattr(run, "read_logs", lambda *given: rounds.append(1) or read_logs(*given))
    for n in range(150):
        write(f"logs/{n}.log", native({"path": "/health"}, *[{"path": f"/node/{n}"}] * 3))
    cli("ingest", "logs", *STORE)
    assert (stored(), len(rounds)) == (600, 1)


def test_two_files_that_had_one_name_can_be_told_apart():
    for first in (0, 100):
        cli("ingest", write("access.log", combined(3, first)), *STORE)
    assert query("SELECT file, path FROM requests WHERE line = 1 ORDER BY id") == [
        {"file": "access.log@20270115T080000", "path": "/v1/items/0"},
        {"file": "access.log", "path": "/v1/items/100"},
    ]


@pytest.mark.parametrize(
    ("name", "shared", "is_repeat"),
    [("b.log", 9, False), ("b.log", 10, True), ("a.log", 1, False), ("a.log", 2, True)],
)
def test_how_long_a_shared_run_must_be_to_count_as_the_same_requests(name, shared, is_repeat):
    cli("ingest", write("a.log", combined(30)), *STORE)
    cli("ingest", write(name, combined(20 + shared, 30 - shared)), *STORE)
    assert stored() == 50 + (0 if is_repeat else shared)
