"""The same requests, however they were collected or exported, give the same rows."""

import csv
import io
import json
import random

import pytest

from tests.helpers import START, cli, query, write
from tests.ingest.reading import CLF, clock, read

LINES = [CLF.format(n=n, time=clock(n)) for n in range(1, 7)]
RECORDS = [
    json.dumps(
        {"time": START + n, "ip": f"192.0.2.{n}", "method": "GET", "url": f"/v1/{n}"}
        | {"status": 200}
    )
    for n in range(1, 7)
]
STAMP = "2027-01-15T09:30:00.250Z"


def each_line(form):
    return lambda lines: "".join(f"{form.replace('LINE', each)}\n" for each in lines)


def json_lines(record):
    return lambda lines: "".join(f"{json.dumps(record(each))}\n" for each in lines)


def document(build, indent=None):
    return lambda lines: json.dumps(build(lines), indent=indent)


def table(header, row, **options):
    def text(lines):
        out = io.StringIO()
        csv.writer(out, **options).writerows([header, *map(row, lines)])
        return out.getvalue()

    return text


def docker(line):
    return {"log": f"{line}\n", "stream": "stdout", "time": STAMP}


WRAPPERS = {
    "an indent": each_line("  LINE"),
    "the journal": each_line("Jan 15 09:30:00 web1 nginx[812]: web1 nginx: LINE"),
    "the journal in full": each_line("Fri 2027-01-15 09:30:00 UTC web1 nginx[812]: LINE"),
    "syslog with data": each_line(f'<190>1 {STAMP} web1 nginx 8 - [meta id="7"] LINE'),
    "a tag": each_line("web1 nginx: LINE"),
    "compose": each_line(f"\x1b[36mproxy-1  |\x1b[0m {STAMP} LINE"),
    "swarm": each_line("edge.1.x1y2@node-3    | LINE"),
    "logcli": each_line(f'{STAMP} {{job="nginx", pod="a b"}} LINE'),
    "grep": each_line("logs/access.log.1:LINE"),
    "aws logs tail": each_line(f"{STAMP} ecs/proxy/0f1e LINE"),
    "Grafana text": each_line(f"1800005400250\t{STAMP}\tLINE"),
    "Docker and colours": json_lines(lambda e: docker(f"\x1b[0;33;1mnginx.1    | \x1b[0m{e}")),
    "Fluent Bit": json_lines(lambda e: {"log": e, "stream": "stdout", "time": STAMP, "host": "n1"}),
    "journald": json_lines(lambda e: {"__CURSOR": "s=1", "_HOSTNAME": "web1", "MESSAGE": e}),
    "Datadog": json_lines(
        lambda e: {"date": STAMP, "host": "web1", "status": "info", "message": e}
    ),
    "Logstash": json_lines(
        lambda e: {"@timestamp": STAMP, "host": "web1", "path": "/var/log/a.log", "message": e}
    ),
    "Filebeat": json_lines(lambda e: {"@timestamp": STAMP, "ecs": {"version": "8"}, "message": e}),
    "Google": json_lines(lambda e: {"timestamp": STAMP, "logName": "stdout", "textPayload": e}),
    "Splunk": json_lines(
        lambda e: {
            "preview": False,
            "result": {"_raw": e, "_time": STAMP, "method": "PUT", "uri": "/x", "status": "500"},
        }
    ),
    "Grafana JSON": document(lambda lines: [{"line": e, "timestamp": STAMP} for e in lines], 2),
    "Loki's API": document(
        lambda lines: {
            "data": {
                "result": [
                    {"stream": {"job": "a"}, "values": [["1800005400250000000", e] for e in part]}
                    for part in (lines[:2], lines[2:])
                ]
            }
        }
    ),
    "Elasticsearch": document(
        lambda lines: {
            "took": 3,
            "hits": {"total": {"value": 6}, "hits": [{"_source": {"message": e}} for e in lines]},
        },
        2,
    ),
    "Elasticsearch fields": json_lines(lambda e: {"_index": "a", "fields": {"message": [e]}}),
    "Datadog's API": document(
        lambda lines: {"data": [{"attributes": {"timestamp": STAMP, "message": e}} for e in lines]}
    ),
    "Docker in Loki": json_lines(lambda e: {"labels": {}, "line": json.dumps(docker(e))}),
    "Kibana CSV": table(["@timestamp", "message"], lambda e: ["Jan 15, 2027 @ 09:30:00.250", e]),
    "Datadog CSV": table(
        ["Date", "Host", "Service", "Content"], lambda e: [STAMP, "web1", "nginx", e], quoting=1
    ),
    "Splunk CSV": table(["_time", "host", "_raw"], lambda e: [STAMP, "web1", e], delimiter=";"),
    "one column": table(["line"], lambda e: [e]),
}
EXPECTED = [(START + n, f"192.0.2.{n}", None, None, f"/v1/{n}", 200) for n in range(1, 7)]
COLUMNS = "epoch(time), client_ip, caller, host, path, status"


@pytest.mark.parametrize("lines", [LINES, RECORDS], ids=["text", "JSON"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_changes_nothing(name, lines):
    found = read(WRAPPERS[name](lines), COLUMNS)
    assert (found.rows, found.rejected) == (EXPECTED, {})


def test_a_record_inside_an_object_is_found():
    hits = json_lines(lambda e: {"_id": "x", "_score": 1, "_source": json.loads(e)})(RECORDS)
    assert read(hits, COLUMNS).rows == EXPECTED


def test_a_request_is_not_taken_from_its_own_body_or_its_call_to_a_backend():
    inner = {"time": START, "method": "PUT", "url": "/backend", "status": 500}
    record = {"time": START, "path": "/a", "upstream": inner, "request_body": LINES[0]}
    assert read(f"{json.dumps(record)}\n", "path, status").rows == [("/a", None)]


def test_a_wrapper_around_an_unknown_line_is_no_request():
    for name in ("Datadog", "Logstash", "Fluent Bit", "Datadog CSV", "Splunk CSV"):
        log = write(name, WRAPPERS[name]([f"{START} served /a to 192.0.2.1"] * 3))
        assert cli("audit", log).code == 2
        own = "$msec served $request_uri to $remote_addr"
        assert read(log.read_text(), "path", log_format=own).rows == [("/a",)] * 3


def test_a_record_without_its_line_is_rejected():
    log = WRAPPERS["Datadog"](RECORDS) + json.dumps({"date": STAMP, "host": "web1"}) + "\n{torn\n"
    found = read(log, COLUMNS)
    assert found.rows == EXPECTED and list(found.rejected.values()) == [2]


UVICORN = 'INFO:     192.0.2.1:50100 - "GET /health HTTP/1.1" 200 OK'


@pytest.mark.parametrize(
    "log",
    [
        f"{STAMP} {UVICORN}",
        f"{STAMP} stdout F {UVICORN}",
        f"2027-01-15T10:30:00.250+01:00 web1 uvicorn[7]: {UVICORN}",
        json.dumps(docker(UVICORN)),
        json.dumps({"__REALTIME_TIMESTAMP": "1800005400250000", "MESSAGE": UVICORN}),
    ],
)
def test_a_line_without_a_time_takes_its_wrappers(log):
    assert read(f"{log}\n", "epoch(time), status").rows == [(START + 5400.25, 200)]


def test_without_any_time_the_reason_says_how_to_get_one():
    result = cli("ingest", write("log", f"{UVICORN}\n"))
    assert result.code == 3 and "--timestamps" in result.err


def test_logs_that_differ_only_in_their_wrappers_times_are_different_logs():
    for day in (15, 16, 16):
        write(f"{day}.log", f"2027-01-{day}T09:30:00Z {UVICORN}\n" * 3)
        assert cli("ingest", f"{day}.log", "--store", "store").code == 0
    assert query("SELECT count(*) AS n FROM requests") == [{"n": 6}]


def fastify(seed):
    """Lines in the order of their times, and each request's path and status."""
    rng, events, expected = random.Random(seed), [], []
    for n in range(30):
        start, took, status = (
            START * 1000 + n * 10,
            rng.randrange(1, 90),
            rng.choice([200, 429, None]),
        )
        own = {"level": 30, "pid": n % 2, "hostname": "a", "reqId": f"req-{n // 2}"}
        request = {"req": {"method": "GET", "url": f"/v1/{n}"}, "msg": "incoming request"}
        events += [own | {"time": start} | request, own | {"time": start + 1, "msg": "working"}]
        answer = {"res": {"statusCode": status}, "responseTime": took, "msg": "request completed"}
        events += [own | {"time": start + took} | answer] if status else []
        expected.append({"path": f"/v1/{n}", "status": status})
    return "".join(f"{json.dumps(e)}\n" for e in sorted(events, key=lambda e: e["time"])), expected


@pytest.mark.parametrize("seed", range(2))
def test_two_records_are_one_request_wherever_a_growing_file_was_cut(seed):
    log, expected = fastify(seed)
    for end in [*sorted(random.Random(seed).sample(range(400, len(log)), 3)), len(log)]:
        assert cli("ingest", write("app.log", log[:end]), "--store", "store").code == 0
    assert query("SELECT path, status FROM requests ORDER BY time") == expected


def test_a_request_whose_halves_are_in_two_files_counts_once():
    log, expected = fastify(2)
    lines = log.splitlines(keepends=True)
    write("logs/app.log.1", "".join(lines[:40]))
    write("logs/app.log", "".join(lines[40:]))
    assert cli("ingest", "logs", "--store", "store").code == 0
    assert query("SELECT path FROM requests ORDER BY time") == [
        {"path": e["path"]} for e in expected
    ]
