import json

import pytest

from tests.helpers import cli, native, query, stored, text_of_store, write

POLICY = """
limits: [{name: a, key: global, rate: 5/s}]
rules:
  leak.value: {patterns: [{name: a card, pattern: 'CARD-[0-9]+'}]}
  leak.url: {patterns: [{name: an invitation, pattern: 'inv-[a-z]{8}'}]}
"""
SECRET = "inv-qwertyui"
STORE = ["--store", "store"]
LOG = native(
    *({"path": f"/items/{n}", "response_body": {"id": n}} for n in range(50)),
    {"path": "/cards", "response_body": {"c": "CARD-1"}},
    {"path": f"/join/{SECRET}?next={SECRET}", "response_body": {SECRET: 1}, "request_id": SECRET},
    {"caller": SECRET, "tier": SECRET, "response_headers": {"Warning": SECRET, SECRET: "1"}},
    {"status": 400, "host": f"{SECRET}.test", "response_body": {"error": {"code": SECRET}}},
)


@pytest.mark.parametrize("later", [["ingest"], ["simulate", "-p", "bcs"], ["audit"]], ids=str)
def test_a_later_command_without_the_policy_unmasks_and_drops_nothing(later):
    cli("ingest", write("log", LOG), *STORE, "--policy", write("p.yaml", POLICY))
    write("log", LOG + native({"at": 99, "path": f"/again/{SECRET}"}))
    assert cli(*later, "log", *STORE).code != 2
    assert stored() == 55 and "qwertyui" not in text_of_store()
    rules = cli("audit", *STORE, "--policy", "p.yaml", "--format", "json").json["rules"]
    assert (rules["leak.value"]["violations"], rules["leak.url"]["violations"]) == (1, 2)


@pytest.mark.parametrize("command", ["ingest", "audit", "simulate"])
def test_a_new_mask_reaches_the_stored_rows_without_their_log(command):
    cli("ingest", log := write("log", LOG), *STORE)
    log.unlink()
    assert "qwertyui" in text_of_store()
    result = cli(command, *STORE, "--policy", write("p.yaml", POLICY))
    assert result.code != 2 and stored() == 54
    assert "qwertyui" not in result.out + text_of_store()


def test_a_hidden_request_id_can_still_be_found():
    cli("ingest", write("log", LOG), *STORE, "--policy", write("p.yaml", POLICY))
    result = cli("simulate", *STORE, "-p", "p.yaml", "--explain", SECRET, "--format", "json")
    assert result.code == 0 and '"line": 52' in result.out and SECRET not in result.out


def local(*seconds):
    return "".join(
        json.dumps({"time": f"2026-05-04T10:{n // 60:02}:{n % 60:02}", "path": f"/{n}"}) + "\n"
        for n in seconds
    )


def hours():
    return [
        tuple(e.values()) for e in query("SELECT hour(time), count(*) FROM requests GROUP BY 1")
    ]


def test_a_log_is_read_as_before_when_it_grows_and_after_it_rotates():
    cli("ingest", write("log", local(1, 2)), *STORE, "--timezone", "Europe/Berlin")
    cli("ingest", write("log", local(1, 2, 3)), *STORE)
    cli("ingest", write("log.1", local(1, 2, 3, 4)), write("log", local(5)), *STORE)
    assert hours() == [(8, 5)]


@pytest.mark.parametrize(
    "options", [["--policy", "p.yaml"], ["--timezone", "Europe/Moscow"]], ids=str
)
def test_a_trimmed_log_is_not_doubled_by_other_settings(options):
    write("p.yaml", POLICY)
    cli("ingest", write("log", local(*range(100))), *STORE)
    assert cli("ingest", write("log", local(*range(20, 110))), *STORE, *options).code == 0
    assert query("SELECT count(*) AS n, count(DISTINCT path) AS paths FROM requests") == [
        {"n": 110, "paths": 110}
    ]
