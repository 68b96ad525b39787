"""Advice must rest on a replay, and say so when it has nothing to offer."""

import errno
import json
import random
from pathlib import Path
from unittest import mock

import pytest

from gateaudit.audit.loading import load_policy
from gateaudit.replay.whatif import behaviour, spool
from tests.helpers import CASES, arrivals, cli, native, policy_of, write
from tests.replay.test_replay import refused_by
from tests.replay.test_whatif import report

SHOP = [CASES / "shop" / "json.log.gz", "--policy", CASES / "shop" / "policy.yaml"]


def browsers(limit):
    """The log of a limit on clients that send preflights and move about in an IPv6 network."""
    rng = random.Random(1)
    records = [
        {
            "at": at,
            "method": rng.choice(["GET", "OPTIONS"]),
            "client_ip": f"2001:db8:{who[7:]}::{rng.randrange(3)}",
        }
        for at, who in arrivals(1, rate=12)
    ]
    refused = refused_by(policy_of({"key": "ip", "rate": "20/10s"} | limit), *records)
    return write(
        "log",
        native(
            *(r | {"status": 429 if no else 200} for r, no in zip(records, refused, strict=True))
        ),
    )


NO_PREFLIGHTS = {"match": {"exclude": {"method": "OPTIONS"}}}


@pytest.mark.parametrize(
    ("real", "stated", "hint"),
    [
        (NO_PREFLIGHTS, {}, "may not be counted"),
        ({}, NO_PREFLIGHTS, "may be counted too"),
        ({"ipv6_prefix": 64}, {}, "ipv6_prefix: 64"),
        ({"like": "laravel"}, {}, "like: laravel"),
    ],
)
def test_a_hint_names_the_change_that_makes_the_replay_agree(real, stated, hint):
    policy = write(
        "p.yaml", json.dumps({"limits": [{"name": "a", "key": "ip", "rate": "20/10s"} | stated]})
    )
    first = report("simulate", browsers(real), "-p", policy)["calibration"]["hints"][0]
    assert hint in first and first.endswith("100.0%")


def at_random():
    rng = random.Random(2)
    records = (
        {"at": at, "caller": who, "status": rng.choice([200] * 9 + [429])}
        for at, who in arrivals(2, seconds=40)
    )
    return write("log", native(*records))


def test_no_hint_is_given_that_only_refuses_less():
    policy = write("p.yaml", "limits: [{name: a, rate: 2/10s}]")
    [hint] = report("simulate", at_random(), "-p", policy)["calibration"]["hints"]
    assert "no usual cause" in hint


@pytest.mark.parametrize("refuses_all", [False, True])
def test_infer_says_when_nothing_fits_and_writes_nothing(refuses_all):
    log = (
        write("log", native(*[{"caller": "a", "status": 429}] * 50)) if refuses_all else at_random()
    )
    result = cli("infer", log, "--output", "out.yaml")
    assert (result.code, Path("out.yaml").exists()) == (3, False)
    assert "nothing fits" in result.err and "Enforced" not in result.out


@pytest.mark.parametrize("limit", [NO_PREFLIGHTS, {"ipv6_prefix": 64}], ids=str)
def test_infer_finds_limits_on_some_methods_and_on_prefixes(limit):
    assert report("infer", browsers(limit))["agreement"] == 1


def test_infer_tries_a_second_status_that_is_exactly_as_common_as_the_first():
    records = [{"at": at, "caller": who} for at, who in arrivals(1, seconds=60)]
    refused = refused_by(policy_of({"rate": "30/10s"}), *records)
    statuses = [503 if each else 200 for each in refused]
    served = [position for position, each in enumerate(refused) if not each]
    for position in random.Random(1).sample(served, statuses.count(503)):
        statuses[position] = 429
    log = native(*(e | {"status": status} for e, status in zip(records, statuses, strict=True)))
    assert report("infer", write("log", log), "--output", "out.yaml")["agreement"] == 1
    assert "status: 503" in Path("out.yaml").read_text()


def test_recommend_shows_todays_limit_and_no_lower_one_in_its_table_meets_the_target():
    found = report("recommend", *SHOP)
    for advice in found["advice"]:
        assert advice["today"]["name"] == advice["limit"]["name"]
        assert advice["today_outcome"]["requests"] == advice["outcome"]["requests"]
        lower = [each for each in advice["curve"] if each["quota"] < advice["outcome"]["quota"]]
        assert all(each["limited"] > 0.01 * each["requests"] for each in lower)
    assert "Today's limit is 1/second" in cli("recommend", *SHOP, "--limit", "graphql").out


def test_a_limit_that_the_traffic_barely_uses_stays_unless_it_is_named():
    records = [
        {"at": n, "client_ip": "192.0.2.1", "path": e} for n in range(120) for e in ("/a", "/up")
    ]
    limits = [
        "{name: api, match: {path: /a}, key: ip, rate: 100/minute}",
        "{name: health, match: {path: /up}, key: ip, rate: 1000/second}",
    ]
    both = write("log", native(*records)), "-p", write("p.yaml", f"limits: [{', '.join(limits)}]")

    def written(*arguments):
        found = report("recommend", *arguments, "--output", "new.yaml")
        quotas = [each.quota for each in load_policy("new.yaml").limits]
        return quotas, [each["applied"] for each in found["advice"]]

    assert written(*both) == ([60, 1000], [True, False])
    assert "barely uses it: health" in cli("recommend", *both).out
    assert written(*both, "--limit", "health") == ([100, 1], [True])
    assert written("log", "-p", write("one.yaml", f"limits: [{limits[1]}]")) == ([1], [True])


def test_an_address_that_never_logs_in_is_named_and_loosens_nothing():
    found = report("recommend", *SHOP, "--limit", "login", "--output", "new.yaml")
    [advice] = found["advice"]
    assert [(e["caller"], e["override"]) for e in advice["outliers"]] == [("198.51.100.66", {})]
    assert found["capped"] == [{"caller": "198.51.100.66", "observed_limited": 75}]
    assert advice["outcome"]["quota"] <= 10 and "198.51" not in Path("new.yaml").read_text()


def test_an_outlier_by_address_gets_an_override_that_works():
    records = [{"at": n * 10 + c, "client_ip": f"192.0.2.{c}"} for c in range(9) for n in range(30)]
    records += [{"at": n / 2, "client_ip": "192.0.2.99"} for n in range(500)]
    policy = write("p.yaml", "limits: [{name: a, key: ip, rate: 50/minute}]")
    found = report(
        "recommend", write("log", native(*records)), "-p", policy, "--output", "new.yaml"
    )
    assert found["advice"][0]["outcome"]["quota"] == 6
    assert report("simulate", "log", "-p", "new.yaml")["limited"] == 0


def forecast(*arguments):
    callers = report("simulate", *arguments, "--forecast")["callers"]
    return [[each[name] for each in callers] for name in ("observed_limited", "forecast_limited")]


def test_what_a_change_does_not_touch_comes_out_as_logged():
    logged, expected = forecast(*SHOP, "--set", "graphql.burst=9")
    assert expected == logged and sum(logged) == 527


@pytest.mark.parametrize(("logged", "other"), [("high", "low"), ("low", "high")])
def test_the_forecast_between_two_runs_of_real_retry_libraries(logged, other):
    folder = CASES / "retry-libraries"
    rerun, unchanged = forecast(folder / f"{other}.jsonl.gz", "-p", folder / f"{other}.yaml")
    assert unchanged == rerun
    for seed in range(2):
        _, expected = forecast(
            folder / f"{logged}.jsonl.gz", "-p", folder / f"{other}.yaml", "--seed", seed
        )
        assert sum(expected) == pytest.approx(sum(rerun), rel=0.06)


@pytest.mark.parametrize("change", ["api.rate=60/minute", "api.key=global"])
def test_a_forecast_in_steps_on_disk_is_that_in_memory(monkeypatch, change):
    def outcome():
        return cli("simulate", *SHOP, "--set", change, "--forecast", "--format", "json").json

    whole = outcome()
    monkeypatch.setattr(spool, "STEP", 300)
    monkeypatch.setattr(behaviour, "_SHARE_REQUESTS", 3000)
    assert outcome() == whole and whole["forecast"]["expected"]["waited"]


def test_a_forecast_without_temporary_space_says_so(monkeypatch):
    assert cli("ingest", *SHOP, "--store", "store").code == 0
    monkeypatch.setattr(spool, "STEP", 300)
    full = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr(spool.tempfile, "TemporaryFile", full)
    result = cli("simulate", *SHOP[1:], "--store", "store", "--forecast")
    assert result.code == 2 and "No space left on device. Set TMPDIR" in result.err


@pytest.mark.parametrize(
    "stated",
    [
        {"limits": [{"name": "a", "rate": "2/10s"}, {"name": "b", "rate": "unlimited"}]},
        {"limits": [{"name": "zone=a", "rate": "2/10s"}]},
        {"limits": [{"name": "a", "rate": "2/day"}], "logs": {"timezone": "Asia/Kolkata"}},
    ],
    ids=str,
)
def test_hints_are_tried_on_any_valid_policy(stated):
    policy = write("p.yaml", json.dumps(stated))
    assert report("simulate", at_random(), "-p", policy)["calibration"]["hints"]
