import gzip
import json
import signal
import stat
import subprocess
from pathlib import Path

import duckdb
import pytest

from gateaudit.core.times import parse_range
from gateaudit.ingest import reading
from gateaudit.store.snapshot import Snapshot
from tests.helpers import (
    CASES,
    START,
    cli,
    combined,
    native,
    process,
    query,
    spawn,
    stored,
    wait_for,
    with_limit,
    write,
)

LARGE = 30_000
"""Lines enough for several chunks."""


def ingest(*logs):
    result = cli("ingest", *logs, "--store", "store", "--format", "json")
    assert result.code == 0, result.err
    return result.json["added"]


def append(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def assert_each_once(count):
    sql = (
        "SELECT count(*) AS n, count(DISTINCT path) AS paths, count(DISTINCT id) AS ids "
        "FROM requests"
    )
    assert query(sql) == [{"n": count, "paths": count, "ids": count}]


@pytest.mark.parametrize("size", [5, LARGE])
def test_reruns_copies_growth_and_rotation_add_only_what_is_new(size):
    log = write("logs/access.log", combined(size))
    assert [ingest(log), ingest(log), ingest(write("copy.log", combined(size)))] == [size, 0, 0]
    assert ingest(write("older.log", combined(size * 3 // 5))) == 0
    append(log, combined(3, size))
    assert ingest("logs") == 3
    append(log, combined(2, size + 3))
    write("logs/access.log.1.gz", gzip.compress(log.read_bytes()))
    write(log, combined(4, size + 5))
    assert process("ingest", "logs", "--store", "store").code == 0
    assert_each_once(size + 9)
    first_lines = query("SELECT file FROM requests WHERE line = 1 ORDER BY time")
    assert [row["file"] for row in first_lines] == ["logs/access.log.1.gz", "logs/access.log"]


def test_a_long_file_is_resumed_by_seeking_with_right_line_numbers(monkeypatch):
    monkeypatch.setattr(reading, "_SEEK_PAST_CHUNKS", 1)
    log = write("log", combined(LARGE))
    ingest(log)
    append(log, combined(2, LARGE))
    assert ingest(log) == 2
    assert query("SELECT count(*) AS n FROM requests WHERE line <> response_bytes + 1") == [
        {"n": 0}
    ]


def test_copies_within_one_run_count_once():
    for name, size in (("a", 40), ("b", 60), ("c", 60), ("d", 20)):
        write(f"logs/{name}.log", combined(size))
    assert ingest("logs") == 60


def test_stdin_is_matched_by_content_also_when_files_are_joined():
    ingest(write("a", combined(50)), write("b", combined(50, 50)))
    for text in (combined(50), combined(120), combined(100, 30)):
        assert (
            process("ingest", "-", "--store", "store", stdin=gzip.compress(text.encode())).code == 0
        )
    assert_each_once(130)


def test_identical_lines_are_separate_requests_within_a_log_and_across_nodes():
    same = combined(1) * 30
    assert (
        ingest(write("node-a", same + combined(5, 10)), write("node-b", same + combined(2, 20)))
        == 67
    )


def test_logs_that_fork_late_keep_both_endings():
    ingest(write("a", combined(LARGE) + combined(5, 10**6)))
    assert ingest(write("b", combined(LARGE) + combined(7, 2 * 10**6))) == 7


def test_overlapping_exports_are_merged_by_their_ids():
    def export(name, numbers):
        events = [{"eventId": str(n), "timestamp": 1, "message": combined(1, n)} for n in numbers]
        return write(name, json.dumps({"events": events}, indent=2))

    assert ingest(export("a.json", [3, 1, 2])) == 3
    assert ingest(export("b.json", [4, 2, 3, 5]), export("c.json", [6, 5])) == 3


@pytest.mark.parametrize(
    "log", [combined(3), native({}, {}, {"path": "/ёлка"}).replace("\\u0451", "ё")]
)
def test_a_file_that_grows_in_any_pieces_ends_up_as_if_read_once(log):
    content = log.encode()
    last = content.rindex(b"\n", 0, -1)
    for end in (*range(last, len(content), 9), len(content) - 1, len(content)):
        ingest(write("log", content[:end]))
        assert stored() == 2 + (end >= len(content) - 1)
    assert query("FROM rejects") == []


def test_a_last_field_that_was_cut_is_read_again():
    line = (CASES / "formats" / "ingress-nginx.log").read_text().splitlines()[0]
    ingest(write("log", combined(0) + line.replace("192", "193") + "\n" + line[:-5]))
    ingest(write("log", line.replace("192", "193") + "\n" + line + "\n"))
    assert query("SELECT DISTINCT request_id, count(*) OVER () AS n FROM requests") == [
        {"request_id": line[-32:], "n": 2}
    ]


def test_other_settings_replace_a_sources_rows():
    log = write("log", native({"time": "2026-05-04 13:00:00"}))
    ingest(log)
    assert ingest(log, "--timezone", "Europe/Moscow") == 0
    assert query("SELECT time FROM requests") == [{"time": "2026-05-04T10:00:00+00:00"}]


def test_a_narrowed_ingest_stores_less_and_never_drops_anything():
    log = write("log", combined(100))
    assert ingest(log, "--since", START + 90) == 10
    assert ingest(log, "--until", START + 95) == 90
    assert ingest(log, "--since", START + 99) == 0
    assert_each_once(100)


def test_pruned_data_does_not_come_back():
    log = write("log", combined(100))
    ingest(log)
    assert "Deleted 60" in cli("prune", "--before", START + 60, "--store", "store").out
    append(log, combined(1, 100))
    assert ingest(log, write("older", combined(30))) == 1
    assert ingest(log, "--trusted-proxies", 1) == 0
    assert ingest(write("never seen", combined(5, -500))) == 5
    assert len(list(Path("store").glob("requests-*"))) <= 5


@pytest.mark.parametrize("segments_written", [0, 1, 2])
def test_a_killed_ingest_loses_and_doubles_nothing(segments_written):
    ingest(write("first", combined(10, -10)))
    log = write("log", combined(200_000))
    child = spawn("ingest", log, "--store", "store")
    wait_for(lambda: len(list(Path("store").glob("requests-*"))) > segments_written)
    child.kill()
    child.communicate()
    assert stored() in (10, 200_010)
    ingest(log)
    assert_each_once(200_010)
    listed = json.loads(Path("store/manifest.json").read_text())["segments"]
    assert len(list(Path("store").glob("*.parquet"))) == len(listed)


def test_ingests_at_once_and_readers_meanwhile():
    ingest(write("first", combined(10, -10)))
    logs = [write("a", combined(LARGE)), write("b", combined(LARGE, LARGE))]
    children = [spawn("ingest", *each, "--store", "store") for each in (logs, logs[:1], logs[1:])]
    while any(child.poll() is None for child in children):
        assert stored() in (10, 10 + LARGE, 10 + 2 * LARGE)
    assert [child.communicate() and child.returncode for child in children] == [0, 0, 0]
    assert_each_once(10 + 2 * LARGE)


def test_a_full_disk_leaves_the_store_as_it_was():
    ingest(write("first", combined(10, -10)))
    command = [
        *with_limit("RLIMIT_FSIZE", 20_000),
        "ingest",
        write("log", combined(LARGE)),
        "--store",
        "store",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "cannot write the store" in result.stderr
    assert stored() == 10
    assert ingest("log") == LARGE


def test_follow_keeps_up_through_growth_and_rotation():
    log = write("access.log", combined(5))
    child = spawn("ingest", log, "--follow", "--store", "store")
    try:
        wait_for(lambda: Path("store/manifest.json").exists() and stored() == 5)
        append(log, combined(5, 5))
        wait_for(lambda: stored() == 10)
        append(log, combined(2, 10))
        log.rename("access.log.1")
        write("access.log", combined(3, 12))
        wait_for(lambda: stored() == 15)
    finally:
        child.send_signal(signal.SIGINT)
        out, _ = child.communicate()
    assert child.returncode == 0 and b"Added 15" in out


def test_a_damaged_segment_is_named_never_read_and_can_be_replaced():
    ingest(write("good", combined(10, -10)))
    before = set(Path("store").glob("requests-*"))
    ingest(write("log", combined(100)))
    [segment] = set(Path("store").glob("requests-*")) - before
    content = bytearray(segment.read_bytes())
    content[40] ^= 1
    segment.write_bytes(content)
    result = cli("audit", "--store", "store", "--format", "json")
    assert (result.code, result.json["requests"]) == (3, 10) and segment.name in result.err
    assert cli("query", "FROM requests", "--store", "store").code == 3
    ingest("log")
    assert_each_once(110)


def test_small_segments_are_merged_while_an_open_reader_carries_on():
    ingest(write("0", combined(5, -5)))
    with Snapshot("store") as reader:
        for n in range(12):
            ingest(
                write(
                    f"{n}.log",
                    native({"at": n, "path": f"/{n}", **({"caller": "a"} if n % 2 else {})}),
                )
            )
        assert reader.database.rows("SELECT count(*) AS n FROM requests") == [{"n": 5}]
    assert len(json.loads(Path("store/manifest.json").read_text())["segments"]) < 8
    assert_each_once(17)


@pytest.mark.parametrize(
    ("damage", "kept"),
    [(lambda d: d[: len(d) // 2], True), (lambda d: d[:-6] + b"\0\0" + d[-4:], False)],
)
def test_a_cut_archive_keeps_its_start_and_a_corrupt_one_nothing(damage, kept):
    archive = gzip.compress(combined(LARGE).encode())
    result = cli("ingest", write("log.gz", damage(archive)), "--store", "store")
    assert result.code == 3 and "archive" in result.err
    assert stored() > LARGE / 3 if kept else stored() == 0
    ingest(write("log.gz", archive))
    assert cli("audit", "--store", "store", "--fail-on", "never").code == 0
    assert_each_once(LARGE)


def test_the_store_is_private_versioned_and_takes_over_no_folder():
    ingest(write("log", combined(1)))
    for path in (Path("store"), *Path("store").iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert "not empty" in cli("ingest", "log", "--store", ".").err
    manifest = Path("store/manifest.json")
    manifest.write_text(json.dumps({"version": 3, "all": "new"}))
    for command in (["audit"], ["ingest", "log"], ["prune", "--before", "1d"]):
        result = cli(*command, "--store", "store")
        assert result.code == 2 and "version 3" in result.err


def test_a_store_under_an_awkward_name():
    name = "status=999/my [store]*'s"
    assert cli("ingest", write("log", combined(LARGE)), "--store", name).code == 0
    assert query("SELECT DISTINCT status FROM requests", name) == [{"status": 200}]


def test_export_writes_a_database_of_its_own():
    ingest(write("log", combined(200) + "junk\n"))
    assert cli("export", "out.duckdb", "--store", "store", "--since", START + 50).code == 0
    with duckdb.connect("out.duckdb", read_only=True) as database:
        assert database.sql(
            "SELECT count(*), (SELECT line FROM rejects) FROM requests"
        ).fetchall() == [(150, 201)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM requests",
        "COPY (SELECT 1) TO '{segment}'",
        "SELECT 1; COPY (SELECT 1) TO '{segment}'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{segment}'",
        "FROM query('COPY (SELECT 1) TO ''{segment}''')",
        "FROM read_text('store/manifest.json')",
        "FROM read_text('log')",
        "ATTACH 'new.db'",
        "SET enable_external_access = true",
    ],
)
def test_a_query_can_neither_change_the_store_nor_read_other_files(sql):
    ingest(write("log", combined(3)))
    before = {each: each.read_bytes() for each in Path("store").iterdir()}
    segment = next(Path("store").glob("requests-*")).resolve()
    assert cli("query", sql.format(segment=segment), "--store", "store").code == 2
    assert {each: each.read_bytes() for each in Path("store").iterdir()} == before


def test_a_range_opens_only_the_segments_that_it_needs():
    for day in range(3):
        ingest(write(f"{day}.log", combined(10, day * 86400)))
    with Snapshot("store", parse_range(str(START + 86400), str(START + 86405))) as snapshot:
        assert (len(snapshot.segments), snapshot.requests) == (1, 5)
