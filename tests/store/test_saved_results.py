"""Saved results change nothing but speed."""

import gzip
import itertools
import json
import os
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pytest
import yaml

from gateaudit.audit import evaluation
from gateaudit.audit.history import History
from gateaudit.audit.loading import load_policy
from gateaudit.audit.run import audit
from gateaudit.core.units import SECOND
from gateaudit.policies.view import View
from gateaudit.replay import chapters, limiter
from gateaudit.reports.questions.traffic import timeline, totals
from gateaudit.reports.questions.triage import Triage
from gateaudit.reports.questions.usage import HEAT_BUCKETS, Usage
from gateaudit.store import pieces, saved, snapshot, transaction
from gateaudit.store.snapshot import Snapshot
from tests.helpers import CASES, ROOT, START, arrivals, cli, native, text_of_store, write
from tests.replay.test_replay import EVERY_ALGORITHM
from tests.reports import shop

RESULTS = Path("store") / saved.FILE
SEEDS = int(os.environ.get("GATEAUDIT_TEST_SEEDS", 1))
LEAKS = "rules: {leak.field: {fields: [sign_url]}}\n"


@pytest.fixture(autouse=True)
def even_a_small_store_saves(monkeypatch):
    monkeypatch.setattr(snapshot, "SAVES_FROM_ROWS", 1)
    monkeypatch.setattr(pieces, "_MERGE_FROM_ROWS", 1)
    monkeypatch.setattr(chapters, "CHAPTER_US", 10 * SECOND)
    monkeypatch.setattr(transaction, "MOST_SMALL_SEGMENTS", 100)


def ingest(name, lines, *options):
    result = cli("ingest", write(name, "".join(lines)), "--store", "store", *options)
    assert result.code == 0, result.err


def report(command, *options):
    result = cli(command, "--store", "store", "--format", "json", *options)
    assert result.code != 2, result.err
    return result.json


def same_as_fresh(*options, command="audit"):
    with mock.patch.object(snapshot, "SAVES_FROM_ROWS", 1 << 60):
        fresh = report(command, *options)
    assert report(command, *options) == fresh
    return fresh


def overview():
    with Snapshot("store") as own:
        view = View(own, load_policy("policy.yaml"))
        usage = Usage.of(view)
        heat = usage.heat(5, HEAT_BUCKETS)
        triage = Triage(audit(own, view.policy), History())
        pages = [
            (triage.evidence(each).rows(2, 1), triage.timeline(each, 10))
            for each in triage.findings().rows(2)
        ]
        return totals(view), timeline(view, 100), usage.callers().rows(1000), heat, pages


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def day_of(name):
    """Its lines and its policy."""
    if name == "shop":
        policy = {"extends": str(shop.POLICY), "openapi": str(CASES / "shop" / "openapi.json")}
        return gzip.decompress(shop.LOG.read_bytes()).decode().splitlines(True), policy
    text = gzip.decompress((ROOT / "sample_logs" / f"{name}.jsonl.gz").read_bytes()).decode()
    return text.splitlines(True), {"extends": name}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("name", ["bcs", "finance-os", "ngensia", "shop"])
def test_whatever_happens_to_a_store_its_audit_equals_a_fresh_one(name, seed):
    rng, (lines, policy) = random.Random(f"{name} {seed}"), day_of(name)
    options = ["--policy", write("policy.yaml", yaml.safe_dump(policy))]
    cuts = [0, *sorted(rng.sample(range(len(lines)), 4)), len(lines)]
    late = set(rng.sample(range(cuts[3]), 30))
    parts = [[lines[n] for n in range(*e) if n not in late] for e in itertools.pairwise(cuts)]
    for number in (0, 1, 2):
        ingest(f"{number}.log", parts[number], *options)

    def middle():
        whole = report("summary")
        first, last = (datetime.fromisoformat(whole[f"{e}_arrival"]) for e in ("first", "last"))
        return (first + (last - first) * rng.uniform(0.1, 0.5)).isoformat()

    def change_policy():
        rules = {"retry.early": {"slack": "0s"}, "leak.field": {"fields": ["id"]}}
        write("policy.yaml", yaml.safe_dump(policy | {"rules": rules}))

    def rotate():
        Path("0.log").rename("0.log.1")
        assert cli("ingest", "0.log.1", "--store", "store").code == 0

    steps = [
        lambda: ingest("2.log", parts[2] + parts[3]),
        lambda: ingest("4.log", parts[4]),
        lambda: ingest("late.log", [lines[n] for n in sorted(late)]),
        lambda: cli("prune", "--store", "store", "--before", middle()),
        lambda: same_as_fresh(*options, rng.choice(["--since", "--until"]), middle()),
        change_policy,
        rotate,
    ]
    rng.shuffle(steps)
    assert same_as_fresh(*options)["findings"]
    for step in steps[: 3 if SEEDS == 1 else None]:
        step()
        same_as_fresh(*options)
    same_as_fresh(*options, command="summary")
    same_as_fresh(*options, "--at", middle(), command="diff")
    with mock.patch.object(snapshot, "SAVES_FROM_ROWS", 1 << 60):
        report("audit", *options, "--violations", "fresh.csv")
    report("audit", *options, "--violations", "saved.csv")
    assert Path("saved.csv").read_bytes() == Path("fresh.csv").read_bytes()
    with mock.patch.object(snapshot, "SAVES_FROM_ROWS", 1 << 60):
        fresh = overview()
    assert overview() == fresh == overview()


def replayed_in(work):
    """How many decisions it makes."""
    decide, counts = limiter.Limiter.decide, []

    def counting(self, batch, outcomes=None):
        counts.append(len(batch))
        return decide(self, batch, outcomes)

    with mock.patch.object(limiter.Limiter, "decide", counting):
        work()
    return sum(counts)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("limit", EVERY_ALGORITHM, ids=str)
def test_a_limiter_goes_on_from_where_it_was(limit, seed):
    rng = random.Random(seed)
    policy = write("policy.yaml", json.dumps({"limits": [{"name": "a"} | limit]}))
    lines = [
        native({"at": at, "caller": caller, "status": status, "duration_ms": rng.randrange(900)})
        for at, caller in arrivals(seed, callers=3, seconds=400, rate=2)
        for status in [429 if rng.random() < 0.1 else 200]
    ]
    # The first refusal is the slowest, since a slower one would put every judgement in doubt.
    lines[0] = native({"at": 0, "caller": "caller-0", "status": 429, "duration_ms": 900})
    lines.append(native({"at": 399, "caller": "a newcomer"}))
    for share in (0.7, 0.85):
        ingest("access.log", lines[: int(share * len(lines))])
    whole = replayed_in(lambda: report("audit", "-p", policy))
    assert replayed_in(lambda: report("audit", "-p", policy)) == 0
    ingest("access.log", lines)
    assert 0 < replayed_in(lambda: report("audit", "-p", policy)) < 0.8 * whole
    rules = same_as_fresh("-p", policy)["rules"]
    assert rules["limit.premature"]["violations"] + rules["limit.unenforced"]["violations"]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_untrue_delays_are_found_across_segments_that_overlap(seed):
    rng, policy = random.Random(seed), ["-p", write("policy.yaml", LEAKS)]
    told = {"status": 429, "response_headers": {"Retry-After": "3"}}
    records = [
        {"at": n + rng.randrange(40), "caller": f"caller-{rng.randrange(8)}"}
        | (told if rng.random() < 0.4 else {})
        for n in range(400)
    ]
    for count in (100, 110, 250, 400):
        ingest("access.log", native(*records[:count]))
        found = same_as_fresh(*policy)["rules"]["header.untrue"]["violations"]
    assert found > 10


def test_repeats_and_runs_of_pages_are_found_across_segments():
    rules = {each: {"enabled": True} for each in ("idempotency.conflict", "paging.small")}
    policy = ["-p", write("policy.yaml", json.dumps({"rules": rules}))]
    # Each log is earlier than the one before, which changes the ids of all that is saved.
    for part in (2, 1, 0):
        keyed = {"method": "POST", "request_headers": {"Idempotency-Key": "one-key-for-all"}}
        pages = [
            {"at": n, "path": f"/a?per_page=1&page={n}"} for n in range(part * 4, part * 4 + 4)
        ]
        records = [keyed | {"at": part * 4, "request_body": str(part)}, *pages]
        ingest(f"{part}.log", native(*(each | {"caller": "acme"} for each in records)))
        found = same_as_fresh(*policy)["rules"]
    assert [found[each]["violations"] for each in rules] == [2, 12]


def hours(count, first=0):
    for hour in range(first, first + count):
        leak = {"response_body": {"sign_url": "x"}, "caller": f"caller-of-hour-{hour}"}
        ingest(f"hour{hour}.log", native(*(leak | {"at": hour * 3600 + n} for n in range(20))))


def scanned_in(*options):
    """For each rule, how many requests an audit reads for it."""
    tally, found = evaluation.tally, {}

    def counting(view, outcomes, where, tallies):
        rows = view.database.row(f"SELECT count(*) AS n FROM {view} WHERE {where}")["n"]
        found.update(dict.fromkeys(filter(None, outcomes), rows))
        return tally(view, outcomes, where, tallies)

    with mock.patch.object(evaluation, "tally", counting):
        report("audit", *options)
    return found


def test_only_what_a_change_touches_is_redone():
    policy = ["-p", write("policy.yaml", LEAKS)]
    hours(8)
    assert set(scanned_in(*policy).values()) == {160} and scanned_in(*policy) == {}
    hours(1, first=8)
    assert set(scanned_in(*policy).values()) == {20}
    hours(1, first=-5)
    assert set(scanned_in(*policy).values()) == {20}
    cli("prune", "--store", "store", "--before", iso(START + 3605))
    assert set(scanned_in(*policy).values()) == {15}
    write("policy.yaml", LEAKS.replace("sign_url", "sign_url, pin"))
    assert scanned_in(*policy) == {"leak.field": 155}
    with mock.patch("gateaudit.store.dependencies.release", lambda: "another"):
        assert len(scanned_in(*policy)) > 5
    assert same_as_fresh(*policy)["findings"][0]["examples"][0]["file"] == "hour1.log"


@pytest.mark.parametrize("early", [1, 300])
def test_every_page_of_evidence_is_a_part_of_the_whole(early):
    leak = {"response_body": {"sign_url": "x"}}
    for name, times in (("early.log", range(early)), ("late.log", range(9000, 9300))):
        ingest(name, native(*(leak | {"at": at} for at in times)))
    with Snapshot("store") as own:
        triage = Triage(audit(own, load_policy(str(write("policy.yaml", LEAKS)))), History())
        evidence = triage.evidence(triage.findings(rule="leak.field").rows(1)[0])
        lines = evidence.everything().read_all()["line"].to_pylist()
        assert evidence.total == len(lines) == early + 300
        for skip in (0, 5, 20, 298):
            assert [each["line"] for each in evidence.rows(5, skip)] == lines[skip : skip + 5]


def test_many_segments_are_read_as_a_few_volumes():
    def fetched():
        with mock.patch.object(pieces, "unpacked", wraps=saved.unpacked) as reading:
            assert report("summary")["requests"] == 600
        return reading.call_count

    hours(30)
    assert fetched() > 2 * fetched()


def test_an_ingest_with_a_policy_keeps_the_results_current():
    policy = ["-p", write("policy.yaml", LEAKS)]
    hours(2)
    ingest("more.log", native({"at": 9000}), *policy)
    assert scanned_in(*policy) == {}


def test_a_rule_that_reads_other_requests_is_never_saved():
    rule = {"sql": "(SELECT count(*) FROM requests) > 50", "severity": "error"}
    policy = ["-p", write("policy.yaml", json.dumps({"rules": {"own": rule}}))]
    hours(2)
    assert same_as_fresh(*policy)["rules"]["own"]["violations"] == 0
    hours(1, first=2)
    assert same_as_fresh(*policy)["rules"]["own"]["violations"] == 60


def test_what_is_masked_or_pruned_goes_from_the_results_too():
    hours(2)
    ingest("inn.log", native({"at": 9000, "path": "/INN-Alpha", "response_body": {"sign_url": 1}}))
    report("audit", "-p", write("policy.yaml", LEAKS))
    assert "INN-Alpha" in text_of_store() and "caller-of-hour-0" in text_of_store()
    with Snapshot("store") as earlier:
        cli("prune", "--store", "store", "--before", iso(START + 3000))
        assert "caller-of-hour-0" not in text_of_store()
        cli(
            "audit",
            "--store",
            "store",
            "-p",
            write("p.yaml", "rules: {leak.value: {patterns: 'INN-[A-Z]\\w+'}}"),
        )
        assert "INN-Alpha" not in text_of_store()
        # A reader from before those changes may only now be done.
        earlier.saved.keep([saved.Result("key", saved.UNTIL_AN_ERASURE, b"INN-Alpha")])
    assert "INN-Alpha" not in text_of_store() and "caller-of-hour-0" not in text_of_store()


@pytest.mark.parametrize("seed", range(3))
def test_damaged_results_are_worked_out_again(seed):
    rng, policy = random.Random(seed), ["-p", write("policy.yaml", LEAKS)]
    hours(3)
    expected, content = report("audit", *policy), bytearray(RESULTS.read_bytes())
    for _ in range(10 ** (seed + 1)):
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    RESULTS.write_bytes(content[: len(content) // 2] if seed == 2 else content)
    assert report("audit", *policy) == expected == report("audit", *policy)
    hours(1, first=3)
    same_as_fresh(*policy)


def test_results_that_cannot_be_written_are_still_read():
    policy = ["-p", write("policy.yaml", LEAKS)]
    hours(3)
    report("audit", *policy)
    hours(1, first=3)
    with closing(sqlite3.connect(RESULTS)) as writer, mock.patch.object(saved, "_PATIENCE_S", 0):
        writer.execute("BEGIN IMMEDIATE")
        assert set(scanned_in(*policy).values()) == {20} == set(scanned_in(*policy).values())
        same_as_fresh(*policy)


def test_audits_at_once_agree():
    hours(3)
    policy = load_policy(str(write("policy.yaml", LEAKS)))

    def violations(_):
        with Snapshot("store") as own:
            return audit(own, policy).rules["leak.field"].violations

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(violations, range(8))) == {60}


def test_results_stay_within_their_room(monkeypatch):
    monkeypatch.setattr(saved, "LEAST_ROOM_BYTES", 200_000)
    hours(6)
    sizes = []
    for number in range(6):
        policy = f"routes: {{name{number}: /}}\n{LEAKS}"
        assert report("audit", "-p", write("policy.yaml", policy))["findings"]
        sizes.append(RESULTS.stat().st_size)
    assert max(sizes) <= 200_000 and sizes != sorted(sizes)
    assert RESULTS.stat().st_mode & 0o077 == 0


def test_a_writer_that_is_killed_leaves_the_results_as_they_were():
    policy = ["-p", write("policy.yaml", LEAKS)]
    hours(3)
    expected = report("audit", *policy)
    script = (
        "import os, sqlite3; own = sqlite3.connect('store/results.sqlite'); "
        "own.execute('UPDATE results SET content = randomblob(100000)'); os._exit(137)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 137
    assert Path(f"{RESULTS}-journal").exists()
    assert scanned_in(*policy) == {} and report("audit", *policy) == expected
