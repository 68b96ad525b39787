"""A line is read rightly, or it is reported. Matching a format is not enough."""

import json
import random

import pytest

from gateaudit.core.errors import InputError
from tests.helpers import START, cli, native, write
from tests.ingest.reading import CLF, clock, read

REST = '"GET /v1/{n} HTTP/1.1" 200 51'
LAYOUTS = [
    # The line, and the host, caller and duration that it has.
    (CLF, (None, None, None)),
    (CLF + " 2500", (None, None, 2.5)),
    (CLF + ' "198.51.100.9"', (None, None, None)),
    (CLF + ' "api.example.com"', (None, None, None)),
    (CLF + " 90 0.250 [web-80] [] 10.0.0.1:80 5 0.250 200 a1b2", (None, None, 250)),
    (CLF + ' 7 "web@docker" "http://10.0.0.1" 3ms', (None, None, 3)),
    (" " + CLF, (None, None, None)),
    ("api.example.com " + CLF, ("api.example.com", None, None)),
    ("_ " + CLF + ' "-"', ("_", None, None)),
    ("api.example.com:443 " + CLF, ("api.example.com", None, None)),
    ("10.0.0.4 " + CLF, ("10.0.0.4", None, None)),
    ("198.51.100.9, " + CLF, (None, None, None)),
    ("192.0.2.{n} - - [{time}] " + REST, (None, None, None)),
    ("192.0.2.{n} - ada lovelace [{time}] " + REST, (None, "ada lovelace", None)),
    ("192.0.2.{n} api.example.com - [{time}] " + REST, (None, None, None)),
]


def lines_of(form, numbers):
    return [form.format(n=n, time=clock(n)) for n in numbers]


@pytest.mark.parametrize("seed", range(8))
def test_where_layouts_mix_each_line_is_read_by_its_own(seed):
    rng = random.Random(seed)
    # A line with unknown fields at its end is read alone, since they could hide known ones.
    layouts = rng.sample([each for each in LAYOUTS if each is not LAYOUTS[3]], 4)
    chosen = rng.choices(layouts, k=40)
    log = [form.format(n=n, time=clock(n)) for n, (form, _) in enumerate(chosen)]
    found = read(log, "client_ip, host, caller, duration_ms", basic_user_is_name=True)
    assert found.rows == [(f"192.0.2.{n}", *values) for n, (_, values) in enumerate(chosen)]


@pytest.mark.parametrize(
    ("form", "said"),
    [
        (CLF + " 2500", "microseconds"),
        (CLF + " 90 310", "%I and %O"),
        (CLF + ' "api.example.com"', "fields that were not read"),
        ("10.0.0.4 " + CLF, "two addresses"),
    ],
)
def test_what_was_assumed_is_said(form, said):
    assert said in read(lines_of(form, range(3))).notes


def test_a_unit_that_the_format_states_is_not_assumed():
    common = '%h %l %u %t "%r" %>s %b "%{Referer}i" "%{User-Agent}i" '
    log = lines_of(CLF + " 875", [1])
    assert "microseconds" in read(log, log_format=common + "%D").notes
    found = read(log, "duration_ms", log_format=common + "%{ms}T")
    assert (found.rows, found.notes) == ([(875,)], "")


@pytest.mark.parametrize("start", ["web1 nginx 192.0.2.1 - -", "a b c 192.0.2.1 - ada"])
def test_words_before_the_address_never_become_the_client_or_a_caller(start):
    line = f'{start} [{clock(0)}] "GET / HTTP/1.1" 200 51 "-" "-"\n'
    assert cli("audit", write("log", line * 3)).code == 2


def as_json(n):
    return json.dumps({"time": START + n, "method": "GET", "path": f"/api/{n}", "status": 200})


def test_a_format_that_changes_is_followed_but_two_that_log_side_by_side_are_not_added_up():
    changed = read([*lines_of(CLF, range(10)), *map(as_json, range(10, 30))])
    assert (len(changed.rows), changed.rejected) == (30, {})
    for second in (as_json, lambda n: lines_of("api.example.com " + CLF, [n])[0]):
        both = read([line for n in range(10) for line in (*lines_of(CLF, [n]), second(n))])
        assert len(both.rows) == 10 and "second format" in both.problems[0]


HAPROXY = (
    "192.0.2.1:5 [15/Jan/2027:08:00:00.100] a b/c 0/0/0/1/1 200 9 - - ---- 1/1/0/0/0 0/0 "
    '"GET /a HTTP/1.1"'
)
CADDY = {"ts": START, "request": {"method": "GET", "uri": "/a"}, "status": 502, "msg": "x"}
PINO = {"level": 30, "time": START, "pid": 7, "req": {"method": "GET", "url": "/a"}, "msg": "x"}
TRAEFIK = {"StartUTC": "2027-01-15T08:00:00Z", "RequestMethod": "GET", "RequestPath": "/a"}
HEROKU = "2027-01-15T08:00:00+00:00 {}: "


@pytest.mark.parametrize(
    ("request_line", "messages"),
    [
        (
            HAPROXY,
            [
                "Proxy api started.",
                "[WARNING]  (8) : Server app/a2 is DOWN, reason: Layer4 timeout",
                "192.0.2.9:40000 [15/Jan/2027:08:00:01.500] api/1: SSL handshake failure",
            ],
        ),
        (
            CLF.format(n=1, time=clock(1)),
            ['2027/01/15 08:00:00 [error] 7#7: *1 limiting requests, request: "GET /a HTTP/1.1"'],
        ),
        (
            CADDY | {"logger": "http.log.access.log0"},
            [
                CADDY | {"logger": "http.log.error"},
                {"ts": START, "level": "info", "msg": "serving"},
            ],
        ),
        (
            TRAEFIK | {"DownstreamStatus": 200, "level": "info", "msg": ""},
            [{"level": "warn", "time": START, "message": "x"}, "2027-01-15T08:00:00Z INF Starting"],
        ),
        (PINO | {"res": {"statusCode": 200}, "responseTime": 3}, [PINO, "> node server.js"]),
        (
            '[GIN] 2027/01/15 - 08:00:00 | 200 |  1ms |  192.0.2.1 | GET      "/a"',
            ["[GIN-debug] GET    /a   --> main.list (3 handlers)", "Error #01: no rows"],
        ),
        (
            HEROKU.format("heroku[router]") + 'at=info method=GET path="/a" fwd="192.0.2.1" dyno=w',
            [
                HEROKU.format("app[web.1]") + "method=GET path=/a controller=A action=b status=200",
                HEROKU.format("heroku[web.1]") + "State changed from starting to up",
            ],
        ),
    ],
    ids=["haproxy", "nginx", "caddy", "traefik", "pino", "gin", "heroku"],
)
def test_a_gateways_own_messages_are_counted_apart(request_line, messages):
    lines = [
        e if isinstance(e, str) else json.dumps(e) for e in (*messages, request_line, *messages)
    ]
    found = read(lines)
    assert (len(found.rows), found.messages) == (1, 2 * len(messages))
    assert (found.rejected, found.problems) == ({}, [])


def test_a_log_that_has_only_messages_so_far_is_no_error_and_is_read_once_it_has_more():
    write("logs/other.log", native({}))
    for lines in (["Proxy api started."], ["Proxy api started.", HAPROXY]):
        write("logs/lb.log", "".join(f"Jan 15 08:00:00 lb1 haproxy[4]: {e}\n" for e in lines))
        result = cli("ingest", "logs", "--format", "json")
        assert (result.code, result.json["added"], result.json["rejected_lines"]) == (0, 1, 0)


@pytest.mark.parametrize(
    ("good", "doubtful", "reason"),
    [
        (as_json(0), as_json(1)[:-9], "not valid JSON"),
        (as_json(0), json.dumps({"time": START, "msg": "GET /a gave 200"}), "not a request"),
        (as_json(0), json.dumps({"time": START, "msg": "x", "m": "POST"}), "not a request"),
        (HAPROXY, HAPROXY[:-30], "does not match"),
    ],
)
def test_what_may_have_been_a_request_is_never_a_message(good, doubtful, reason):
    found = read([good, doubtful, good])
    assert found.messages == 0 and reason in found.problems[0]


@pytest.mark.parametrize(
    ("record", "column", "cause"),
    [
        ({"duration_ms": "1,200"}, "duration_ms", "decimal sign or group thousands"),
        ({"duration": 12}, "duration_ms", "no unit"),
        ({"duration": "12min"}, "duration_ms", "another unit"),
        ({"duration_ms": "１２"}, "duration_ms", "no number"),
        ({"duration_ns": "12.3"}, "duration_ms", "another unit"),
        ({"status": "OK"}, "status", "no HTTP status"),
        ({"method": "GET."}, "method", "not HTTP"),
        ({"client_ip": "web 1"}, "client_ip", "client address"),
        ({"host": "a b"}, "host", "a host that"),
        ({"response_bytes": "2 kB"}, "response_bytes", "a size"),
    ],
)
def test_a_value_that_cannot_be_read_is_counted_with_its_cause(record, column, cause):
    found = read(native({}, record, record), column)
    assert found.rows[1:] == [(None,), (None,)]
    assert found.notes.startswith("test.log:2: 2 requests have") and cause in found.notes


def test_placeholders_are_not_unread_values_and_a_readable_spelling_is_preferred():
    nothing = {"status": 0, "duration_ms": -1, "client_ip": "unix:", "response_bytes": "-"}
    found = read(
        native(nothing, {"status": "ok", "status_code": 429, "duration_s": "0,25"}),
        "status, duration_ms",
    )
    assert (found.rows, found.notes) == ([(None, None), (429, 250)], "")


IIS = "2027-01-15 08:00:0{n} 10.0.0.4 GET /v1/{n} - 443 - 192.0.2.{n} demo/1 - 200 0 0 875"


def test_w3c_rows_are_read_by_the_fields_line_above_them_or_else_by_the_usual_one():
    log = [
        IIS.format(n=1),
        "#Software: Microsoft Internet Information Services 10.0",
        "#Fields: date time c-ip cs-uri-stem time-taken sc-substatus",
        "2027-01-15 08:00:02 192.0.2.2 /v1/2 875 0",
        "#Date: 2027-01-15 08:00:03",
        "#Fields: date time cs-uri-stem time-taken c-ip",
        "2027-01-15 08:00:03 /v1/3 0.875 192.0.2.3",
    ]
    found = read(log, "client_ip, path, duration_ms")
    assert found.rows == [(f"192.0.2.{n}", f"/v1/{n}", 875) for n in (1, 2, 3)]
    assert "default columns" in found.notes
    cut = read(log[3:], "path")
    assert cut.rows == [("/v1/3",)] and list(cut.rejected.values()) == [1]


def test_rows_above_a_header_are_not_taken_for_a_title():
    log = ["Report, 2027", f"{START},/a,200", "time,path,status", f"{START + 1},/b,200"]
    assert read(log).rows == [("/a",), ("/b",)]


def test_files_that_start_alike_are_still_each_read_right():
    forms = [form for form, _ in LAYOUTS[:2] + LAYOUTS[4:6] + LAYOUTS[7:8]]
    for n, form in enumerate(forms * 2):
        write(f"logs/{n}.log", "".join(f"{e}\n" for e in lines_of(form, [n])))
    found = cli("ingest", "logs", "--format", "json").json["formats"]
    assert found == {"combined": 4, "ingress-nginx": 2, "traefik-clf": 2, "vhost-combined": 2}


KONG = {"started_at": START, "request": {"method": "GET", "uri": "/a"}, "tenant": "acme"}
NGINX_CONF = """http {
    log_format own '$remote_addr [$time_local] "$request" $status $tenant';
    log_format js escape=json '{"t":"$msec","u":"$uri","org":"$http_x_org"}';
}"""


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        (json.dumps(KONG), ["caller: tenant"]),
        (json.dumps({"log": json.dumps(KONG) + "\n", "stream": "stdout"}), ["caller: tenant"]),
        (f'192.0.2.1 - acme [{clock(0)}] "GET /a HTTP/1.1" 200 5', ["caller: remote_user"]),
        (f"time,path,tenant\n{START},/a,acme", ["caller: Tenant"]),
        (
            f'192.0.2.1 [{clock(0)}] "GET /a HTTP/1.1" 200 acme',
            ["format: nginx.conf\ncaller: $tenant"],
        ),
        (f'192.0.2.1 [{clock(0)}] "GET /a HTTP/1.1" 200 acme', [NGINX_CONF, "caller: tenant"]),
        (f'{{"t":"{START}","u":"/a","org":"acme"}}', [NGINX_CONF, "caller: org"]),
        (f'{{"t":"{START}","u":"/a","org":"acme"}}', [NGINX_CONF, "caller: http_x_org"]),
    ],
)
def test_a_mapping_adjusts_whatever_was_detected_and_must_name_a_field_that_is_there(line, parts):
    write("formats/nginx.conf", NGINX_CONF)
    files = [str(write(f"formats/{n}", each)) for n, each in enumerate(parts)]
    assert read([line], "caller, path", log_format=tuple(files)).rows == [("acme", "/a")]
    write(files[-1], parts[-1] + "_id")
    with pytest.raises(
        InputError, match=r"reads caller from \w+_id, but the log has no such field"
    ):
        read([line], log_format=tuple(files))


def test_a_mapped_field_may_be_missing_from_a_quiet_file_once_another_has_had_it():
    mapping = write("mapping.yaml", "caller: tenant")
    for name, record, code in (("a", {}, 2), ("b", {"tenant": "x"}, 0), ("c", {"at": 9}, 0)):
        assert cli("ingest", write(name, native(record)), "--log-format", mapping).code == code


def test_a_config_is_read_with_its_includes_and_other_logs_are_still_detected():
    write("etc/formats.conf", NGINX_CONF.removeprefix("http {").removesuffix("}"))
    config = str(write("etc/nginx.conf", "events {}\nhttp { include formats.conf; }"))
    own = read([f'192.0.2.1 [{clock(0)}] "GET /a HTTP/1.1" 200 acme'], log_format=config)
    assert (own.rows, own.notes) == ([("/a",)], "")
    other = read([json.dumps(KONG)], log_format=config)
    assert other.rows == [("/a",)] and "fit no log_format" in other.notes
