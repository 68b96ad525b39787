"""`init`, and what `gateaudit.yaml` then spares the other commands."""

import shutil
from pathlib import Path

import pytest

from gateaudit.audit.loading import load_policy
from tests.helpers import RECORDINGS, cli, combined, native, write

TWO_ZONES = RECORDINGS / "nginx-two-zones"


def test_after_init_no_command_needs_options():
    shutil.copytree(TWO_ZONES, "logs")
    result = cli("init", "logs/access.log.gz", "--gateway", "logs/gateway.conf")
    assert result.code == 0 and "99.92% of decisions agree" in result.out
    assert "host=$host" in result.out and "msec=$msec" not in result.out
    assert [each.name for each in load_policy("gateaudit.yaml").limits] == ["per_key", "per_ip"]
    found = cli("simulate", "--format", "json").json
    assert found["agreement"] > 0.999 and not Path(".gateaudit").exists()
    for command in ("audit", "summary"):
        assert cli(command, "--format", "json").json["requests"] == found["requests"]
    counted = cli("query", "SELECT count(*) AS n FROM requests", "--format", "json").json
    assert counted == [{"n": found["requests"]}]
    assert cli("export", "all.duckdb").out == f"Exported {found['requests']:,} requests\n"
    assert (
        cli("simulate", "--store", ".gateaudit", "--format=json").json["limited"]
        == found["limited"]
    )
    assert "2 limits" in cli("policy", "check").out


def test_init_infers_limits_without_a_config_and_replaces_nothing():
    log = RECORDINGS / "fixed-window" / "access.log.gz"
    assert "100.0% of decisions agree" in cli("init", log).out
    text = Path("gateaudit.yaml").read_text()
    assert [str(each.rate) for each in load_policy("gateaudit.yaml").limits] == ["20/10s"]
    assert (cli("init", log).code, Path("gateaudit.yaml").read_text()) == (2, text)
    result = cli("init", write("plain.log", combined(30)), "--force")
    assert "No limit was inferred" in result.out and "msec=$msec" in result.out
    assert load_policy("gateaudit.yaml").logs.paths == ("plain.log",)


def test_init_says_why_the_limits_cannot_be_replayed_on_the_log():
    result = cli("init", write("a.log", combined(9)), "--gateway", TWO_ZONES / "gateway.conf")
    assert result.code == 0 and "needs the header x-api-key" in " ".join(result.out.split())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ("09:00", "198.51.100.7")),
        (["--timezone", "UTC", "--trusted-proxies", "0"], ("10:00", "192.0.2.1")),
        (["logs/a.log", "--policy", "default"], None),
    ],
)
def test_options_win_over_the_defaults_and_files_are_relative_to_the_policy(options, expected):
    headers = {"X-Forwarded-For": "198.51.100.7"}
    record = {
        "finished": "2026-01-05 10:00:00",
        "client_ip": "192.0.2.1",
        "request_headers": headers,
    }
    write("logs/a.log", native(record).replace('"time"', '"other"'))
    write("team/mapping.yaml", "time: finished")
    logs = "{paths: ../logs, format: mapping.yaml, timezone: Europe/Berlin, trusted_proxies: 1}"
    write("team/base.yaml", f"logs: {logs}")
    write("gateaudit.yaml", "extends: team/base.yaml")
    result = cli("ingest", "--store", "store", *options)
    assert result.code == (0 if expected else 2), result.err
    sql = "SELECT strftime(time, '%H:%M'), client_ip FROM requests"
    if expected:
        rows = cli("query", sql, "--store", "store", "--format", "json").json
        assert tuple(rows[0].values()) == expected


def test_a_url_is_not_joined_to_the_policys_folder():
    policy = write("team/policy.yaml", "logs: {paths: ['s3://bucket/logs/', 'a/*.log']}")
    assert load_policy(policy).logs.paths == ("s3://bucket/logs/", "team/a/*.log")
