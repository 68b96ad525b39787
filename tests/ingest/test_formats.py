import codecs
import gzip
import json
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gateaudit.audit.opening import open_snapshot
from gateaudit.ingest.formats.definition import built_in
from gateaudit.store.health import health_of
from tests.helpers import CASES, RECORDINGS, cli, combined, native, query, recording, rows_of, write

EXPECTED = json.loads((CASES / "formats" / "expected.json").read_text())
VALUES = (
    "SELECT time, client_ip, caller, method, path, status, duration_ms FROM requests ORDER BY id"
)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def facts(path):
    with open_snapshot([path]) as snapshot:
        rows = snapshot.database.rows("FROM requests")
        first = min(row["time"] for row in rows).astimezone(UTC)
        return {
            "requests": len(rows),
            "rejected_lines": health_of(snapshot).rejected_lines,
            "statuses": Counter(str(row["status"] or "none") for row in rows),
            "first_arrival": first.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "distinct_client_ips": len({row["client_ip"] for row in rows} - {None}),
        }


@pytest.mark.parametrize("name", EXPECTED)
def test_vendor_samples_read_right_as_they_are_and_as_windows_saves_them(name):
    expected = {key: value for key, value in EXPECTED[name].items() if key != "note"}
    content = (CASES / "formats" / name).read_bytes()
    assert facts(write("plain", content)) == expected
    saved = codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n\r\n")
    assert facts(write("a copy [1].gz", gzip.compress(saved))) == expected


@pytest.mark.parametrize("folder", sorted(each.name for each in RECORDINGS.iterdir()))
def test_recordings_give_each_key_its_requests(folder):
    known = json.loads((RECORDINGS / folder / "facts.json").read_text())
    assert cli("ingest", *recording(folder), "--store", "store").code == 0
    with open_snapshot(store="store") as snapshot:
        found = snapshot.database.rows(
            "SELECT count(*) AS n, count_if(status = 429) AS r FROM requests GROUP BY caller"
        )
    totals = [sum(row[each] for row in found) for each in "nr"]
    assert totals == [known["line_count"], known["count_429"]]
    if "per_key" in known:
        expected = [(each["requests"], each["count_429"]) for each in known["per_key"].values()]
        assert sorted((row["n"], row["r"]) for row in found) == sorted(expected)


@pytest.mark.parametrize("name", built_in())
def test_each_format_is_detected_on_its_samples_and_gives_their_values(name):
    assert built_in()[name].samples
    for sample in built_in()[name].samples:
        [row] = rows_of(
            sample.log + "\n",
            "FROM traffic JOIN (SELECT source, format FROM sources) USING (source)",
        )
        assert row["format"].startswith(name)
        for column, value in sample.gives.items():
            assert row[column] == at(value) if column == "time" else str(row[column]) == str(value)


@pytest.mark.parametrize("name", ["aws-waf", "azure-apim", "tyk", "pino", "heroku", "gin"])
def test_a_blank_or_torn_line_spoils_no_other(name):
    line = built_in()[name].samples[0].log
    assert len(rows_of(f"{line}\n\n{line[:30]}\n{line}\n", VALUES)) == 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
@pytest.mark.parametrize("name", ["kong.jsonl", "har.har", "cloudfront.log", "k8s-cri.log"])
def test_other_encodings_give_the_same_rows(name, encoding):
    text = (CASES / "formats" / name).read_text()
    assert rows_of(text.encode(encoding), VALUES) == rows_of(text, VALUES)


@pytest.mark.parametrize(
    "written",
    [
        "2026-05-04T10:00:07Z",
        "2026-05-04 13:00:07+03:00",
        "2026-05-04 13:00:07 +0300",
        "2026-05-04 10:00:07,000",
        "2026-05-04 10:00:07 UTC",
        "04/May/2026:05:00:07 -0500",
        "04.05.2026 10:00:07",
        "2026/05/04 10:00:07",
        "Mon, 04 May 2026 10:00:07 GMT",
        "May 4, 2026 10:00:07 AM",
        1777888807,
        1777888807000,
        "1777888807000000",
        1777888807000000000,
    ],
)
def test_spellings_of_one_time(written):
    assert rows_of(native({"time": written}))[0]["time"] == at("2026-05-04T10:00:07")


def test_a_date_that_could_be_either_way_round_is_never_guessed():
    log = write("log.csv", "time,path\n01/02/2026 10:00:00,/a\n")
    result = cli("ingest", log)
    assert result.code == 3 and "time_format" in result.err
    mapping = write("mapping.yaml", "time_format: '%d/%m/%Y %H:%M:%S'\n")
    assert rows_of(log.read_bytes(), log_format=str(mapping))[0]["time"] == at(
        "2026-02-01T10:00:00"
    )


def test_timezone_applies_only_to_times_that_state_none():
    log = native({"time": "2026-05-04 13:00:00"}, {"time": "2026-05-04T10:00:00Z"})
    assert {row["time"] for row in rows_of(log, timezone="Europe/Moscow")} == {
        at("2026-05-04T10:00")
    }
    assert "--timezone" in cli("ingest", write("log", log)).err


def test_tables_as_spreadsheets_save_them():
    clean = rows_of(
        "time,ip,caller,method,path,status,duration_ms\n2026-05-04T10:00:00Z,192.0.2.1,Ёлка,GET,/a,200,1.5\n",
        VALUES,
    )
    for saved in (
        "Access report\n\nTIME;IP;Caller;Method;Path;Status;Duration (ms)\n04.05.2026 "
        "10:00:00;192.0.2.1;Ёлка;GET;/a;200;1,5\n;;;;;;\n",
        '#TYPE Log\n"Time","Client IP","Consumer","Method","URL","Status Code","Latency '
        'ms"\n"2026-05-04 10:00:00","192.0.2.1","Ёлка","get","/a","200.0","1.5"',
        "date\ttime\tip\tuser\tverb\turi\tstatus\tduration\tnote\n2026-05-04\t10:00:00\t192.0.2.1\tЁлка\tGET\t/a\t200\t1.5ms\n",
    ):
        assert rows_of(saved, VALUES) == clean


def test_a_quoted_cell_may_span_lines_but_a_torn_row_swallows_none():
    header = "time,status,path,response_body,response_headers\n"
    spanning = '1800000000,200,/a,"{\n""sign_url"": 1\n}","{""Retry-After"": 7}"\n'
    log = header + spanning + '1800000001,200,/b,"{""to\n' + "1800000002,200,/c,,\n" + spanning
    rows = rows_of(log, "SELECT line, path, response_keys, retry_after_s FROM requests ORDER BY id")
    assert [tuple(row.values()) for row in rows] == [
        (2, "/a", ",signurl,", 7),
        (6, "/c", None, None),
        (7, "/a", ",signurl,", 7),
    ]
    assert rows_of(log, "SELECT line FROM rejects") == [{"line": 5}]


def test_parquet_and_zstd():
    table = pa.table({"Timestamp": [at("2026-05-04T10:00:00")], "path": ["/a"], "status": [429]})
    pq.write_table(table, "log.parquet")
    assert facts("log.parquet")["first_arrival"] == "2026-05-04T10:00:00.000Z"
    assert len(rows_of(pa.compress(combined(5).encode(), "zstd", asbytes=True))) == 5


def test_documents_keep_the_line_of_each_record_across_chunks():
    records = [
        json.loads(each) for each in native(*[{"note": 'a "}{" b' * 20}] * 6000).splitlines()
    ]
    for text in (json.dumps(records, indent=1), json.dumps({"logs": records}, indent=1)):
        starts = [n for n, line in enumerate(text.splitlines(), 1) if line.strip() == "{" and n > 1]
        assert [
            row["line"] for row in rows_of(text, "SELECT line FROM requests ORDER BY id")
        ] == starts
    assert len(rows_of("".join(map(json.dumps, records)), VALUES)) == 6000


def test_a_document_that_is_cut_keeps_its_whole_records_and_proves_nothing():
    text = json.dumps([json.loads(each) for each in native(*[{}] * 300).splitlines()])
    result = cli("audit", write("log.json", text[:-20]), "--format", "json")
    assert (result.code, result.json["requests"]) == (3, 299)


def test_container_parts_are_joined_per_stream_and_before_decoding():
    record = json.dumps({"time": 1800000000, "caller": "Ёлка"}, ensure_ascii=False).encode()
    cut, stamp = record.index("л".encode()) + 1, b"2027-01-15T08:00:00Z "
    lines = [b"stdout P " + record[:cut], b"stderr F reloading", b"stdout F " + record[cut:]]
    log = b"".join(stamp + each + b"\n" for each in lines)
    assert rows_of(log, "SELECT caller, line FROM requests") == [{"caller": "Ёлка", "line": 1}]
    result = cli("audit", write("log", log), "--format", "json", "--fail-on", "never")
    assert (result.code, result.json["rejected_lines"]) == (0, 1)


@pytest.mark.parametrize(
    ("log_format", "line"),
    [
        (
            "$msec|$request_time|$http_authorization|$request|$status",
            "1777888800.500|0.250|Bearer abc123|GET /a HTTP/1.1|429",
        ),
        (
            '$msec $request_time $http_authorization "$request" $status',
            '1777888800.500 0.250 Bearer abc123 "GET /a HTTP/1.1" 429',
        ),
        (
            '%{msec}t %D "%{Authorization}i" %m %U%q %>s',
            '1777888800250 250000 "Bearer abc123" GET /a?b=1 429',
        ),
        (
            '[%{%F %T}t.%{msec_frac}t] %{ms}T \\"%{Authorization}i\\" \\"%r\\" %s',
            '[2026-05-04 10:00:00.250] 250 "Bearer abc123" "GET /a HTTP/1.1" 429',
        ),
        (
            """log_format own escape=json '{"t":$msec,"d":$request_time,' # why\n """
            """'"k":"$http_authorization","u":"$uri","s":$status}';""",
            '{"t":1777888800.500,"d":0.250,"k":"Bearer abc123","u":"/a","s":429}',
        ),
        (
            "end_time: done\nduration_s: took\ntoken: in.auth\npath: in.to\nstatus: code\n",
            '{"done":1777888800.5,"took":0.25,"in":{"auth":"abc123","to":"/a"},"code":429}',
        ),
    ],
)
def test_format_strings_and_mappings(log_format, line):
    given = str(write("format.txt", log_format)) if "\n" in log_format else log_format
    [row] = rows_of(line + "\n", log_format=given)
    assert (row["time"], row["duration_ms"]) == (at("2026-05-04T10:00:00.250"), 250)
    assert (row["caller"], row["path"], row["status"]) == ("6ca13d52ca70c883", "/a", 429)


def test_nginx_json_with_the_default_escaping():
    line = (
        r'{"msec":"1800000000.000","status":200,"urt":-,"resp_body":"{\x22\xD1\x91\x22: '
        r'\x22a\x5C\x22\x22}"}'
    )
    [row] = rows_of(line + "\n")
    assert (row["response_keys"], row["response_body_state"]) == (",ё,", "whole")


@pytest.mark.parametrize(
    ("captured", "kind"),
    [
        ("key_920a9cfc", "token"),
        ("api.example.com", "unknown"),
        ("curl/8.5.0", "unknown"),
        ("orders-svc-1", "unknown"),
        ("application/json", "unknown"),
    ],
)
def test_haproxy_takes_an_unnamed_capture_only_if_it_looks_like_a_key(captured, kind):
    line = (
        "192.0.2.1:5 [04/May/2026:10:00:00.100] a b/c 0/0/0/1/1 200 9 - - ---- 1/1/0/0/0 0/0 "
        f'{{{captured}}} {{7}} "GET / HTTP/1.1"\n'
    )
    assert rows_of(line)[0]["caller_kind"] == kind
    mapping = write(
        "names.yaml", "format: haproxy\nrequest_captures: X-Api-Key\nresponse_captures: Retry-After"
    )
    [row] = rows_of(line, log_format=str(mapping))
    assert (row["caller_kind"], row["retry_after_s"]) == ("token", 7)


def test_a_field_that_first_appears_late_in_a_file_is_read():
    late = {"Response_Headers": {"retry-after": "7"}, "consumer": {"username": "ada"}}
    last = rows_of(native(*[{}] * 500, late))[-1]
    assert (last["retry_after_s"], last["caller"]) == (7, "ada")


def test_an_unknown_format_names_the_closest_and_shows_none_of_the_file():
    for content, advice in (
        ('{"when": 1, "path": "s3cr3t"}\n', "mapping"),
        ("s3cr3t GET\n", "log_format"),
    ):
        result = cli("ingest", write("log", content))
        assert result.code == 2 and "closest is" in result.err and advice in result.err
        assert "s3cr3t" not in result.err


def test_a_folder_is_read_file_by_file_and_what_cannot_be_read_is_no_proof():
    write("logs/a/access.log", combined(3))
    write("logs/b.jsonl", native({}, {}))
    write("logs/error.log", "2026/05/04 10:00:00 [error] 7#7: *1 limiting requests\n")
    assert cli("audit", "logs", "--format", "json").json["requests"] == 5
    assert cli("audit", "logs/**/*.log", "--fail-on", "never").code == 0
    write("logs/other.log", "what is this\n")
    result = cli("audit", "logs", "--fail-on", "never")
    assert result.code == 3 and "other.log" in result.err


@pytest.mark.parametrize(
    ("sign", "end", "size"),
    [
        (",", "\r", "1234567"),
        (",", "\n", '"1,234,567"'),
        (";", "\n", "1.234.567"),
        (";", "\r\n", "1\xa0234\xa0567"),
        (",", "\n", "1234567.0"),
    ],
)
def test_a_spreadsheets_line_ends_and_digit_groups(sign, end, size):
    row = sign.join(["2026-05-04 10:00:00", "/a", size]) + end
    cli("ingest", write("log.csv", f"time{sign}path{sign}response_bytes{end}{row}{row}"))
    rows = query("SELECT line, response_bytes AS size FROM requests ORDER BY line", ".gateaudit")
    assert rows == [{"line": 2, "size": 1234567}, {"line": 3, "size": 1234567}]


@pytest.mark.parametrize("duration", ["1,200.5", "1.200,5", "1 200,5", "1\xa0200.5"])
def test_a_duration_with_digit_groups(duration):
    cli("ingest", write("log.csv", f'time,duration_ms\n2026-05-04 10:00:00,"{duration}"\n'))
    assert query("SELECT duration_ms FROM requests", ".gateaudit") == [{"duration_ms": 1200.5}]
