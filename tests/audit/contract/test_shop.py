"""A recording of a synthetic API, with two fields that its OpenAPI file does not list."""

import gzip
import json
import shutil
from pathlib import Path

import yaml

import gateaudit
from tests.helpers import CASES, cli, write

LOG, API = CASES / "shop" / "json.log.gz", CASES / "shop" / "openapi.json"
NOTES = "rules: {leak.field: {fields: [internal_notes]}}"


def found(report, *rules):
    return sorted(
        (each["rule"], each["what"], each["subject"], each["count"], each["state"])
        for each in report["findings"]
        if each["rule"].startswith(rules)
    )


def test_the_file_finds_both_leaks_and_raises_no_false_alarm():
    report = cli("audit", LOG, "--openapi", API, "--format", "json").json
    assert [each[:4] for each in found(report, "schema", "auth", "route", "status")] == [
        ("schema.undeclared", "internal_notes is not declared", "GET /v1/articles/{slug}", 522),
        ("schema.undeclared", "password_hash is not declared", "GET /v1/users/{username}", 19),
        # The backend did send these, and the file lists neither. The limiter's 503s are not here.
        ("status.undeclared", "status 401", "POST /v1/auth/login", 45),
        ("status.undeclared", "status 503", "GET /v1/orders/{order_id}", 13),
    ]
    for name in ("schema.mismatch", "auth.unenforced", "route.undeclared"):
        assert report["rules"][name]["status"] == "pass"
    used = {each["route"]: each for each in report["operations"] if each["method"] == "GET"}
    assert used["/v1/articles/{slug}"]["served"] == 522
    assert sum(each["requests"] for each in report["operations"]) == 2869


def test_a_store_made_without_the_file_can_be_checked_against_it():
    assert cli("ingest", LOG, "--store", "store").code == 0
    with gateaudit.open_logs(store="store", openapi=API) as logs:
        rules = logs.audit().rules
    assert (rules["schema.undeclared"].violations, rules["schema.mismatch"].status) == (541, "pass")
    routes = "SELECT DISTINCT route FROM requests WHERE path LIKE '/v1/articles/%'"
    result = cli("query", routes, "--store", "store", "--openapi", API, "--format", "json")
    assert result.json == [{"route": "/v1/articles/{slug}"}]


def test_without_the_file_one_leak_is_one_finding_that_a_baseline_covers():
    lines = gzip.decompress(LOG.read_bytes()).splitlines(keepends=True)
    halves = [write(f"{n}.log", b"".join(e)) for n, e in enumerate((lines[:1434], lines[1434:]))]
    policy = ["--policy", write("notes.yaml", NOTES)]
    cli("audit", halves[0], *policy, "--write-baseline", "known.json")
    assert "/v1/articles/{id}" in json.loads(Path("known.json").read_text())["learned_routes"]

    def notes(log, *more):
        result = cli("audit", log, *policy, "--baseline", "known.json", *more, "--format", "json")
        return [(each[2], each[4]) for each in found(result.json, "leak.field")]

    assert notes(halves[1]) == [("GET /v1/articles/{id}", "baseline")]
    # Too few to learn from, so only the baseline can name their route.
    few = write("few.log", b"".join([e for e in lines if b"internal_notes" in e][-2:]))
    assert notes(few) == [("GET /v1/articles/{id}", "baseline")]
    assert notes(few, "--openapi", API) == [("GET /v1/articles/{slug}", "baseline")]


def test_init_writes_the_learned_routes_or_the_file():
    assert cli("init", LOG, "--gateway", CASES / "shop" / "nginx.conf").code == 0
    routes = yaml.safe_load(Path("gateaudit.yaml").read_text())["routes"]
    assert routes["/v1/articles/{id}"] == "/v1/articles/{id}"
    shutil.copy(API, "api.json")
    assert cli("init", "--openapi", "api.json", "--force").code == 0
    assert yaml.safe_load(Path("gateaudit.yaml").read_text())["openapi"] == "api.json"
    assert "exercised" in cli("audit", LOG).out
