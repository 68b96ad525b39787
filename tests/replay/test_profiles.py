import json
import random

import pytest
import yaml

from gateaudit.audit.loading import load_policy, parse_policy
from gateaudit.core.errors import PolicyError
from gateaudit.policies.limiters import profiles
from gateaudit.policies.loader import policy_yaml
from gateaudit.replay.whatif.edits import edit_policy
from tests.helpers import (
    RECORDINGS,
    ROOT,
    START,
    arrivals,
    audited,
    cli,
    native,
    policy_of,
    recording,
    write,
)
from tests.replay import real_limiters
from tests.replay.test_replay import refused_by
from tests.replay.test_whatif import report


def random_gateway(like, seed, scale=1):
    """Limits with random numbers, and the log of a gateway that allows `scale` times as much."""
    rng, (kind, stack) = random.Random(f"{like} {seed}"), real_limiters.LIMITERS[like]
    numbers = [
        {"quota": rng.randrange(4, 9), "period": rng.choice([2000, 3000])},
        {"quota": rng.randrange(20, 50), "period": rng.choice([15_000, 20_000, 30_000])},
    ][:: rng.choice([1, -1])][: 1 + seed % 2]
    limits = []
    for each in numbers:
        limit = {"name": f"l{len(limits)}", "like": like, "status": 429}
        limit["rate"] = f"{each['quota']}/{each['period']}ms"
        if issubclass(kind, real_limiters.Bucket):
            each["burst"] = limit["burst"] = rng.randrange(3, 15)
        if like == "rate-limiter-flexible":
            each["block"] = rng.choice([1000, 8000, 40_000])
            limit["penalty"] = f"{each['block']}ms"
        each["quota"] *= scale
        limits.append(limit)
    counters, records = {}, []
    for at, caller in arrivals(seed, seconds=300):
        own = counters.setdefault(caller, [kind(**each) for each in numbers])
        is_served = stack(own, round((START + at) * 1000))
        records.append(
            {"at": at, "caller": caller, "status": 200 if is_served else 429, "duration_ms": 1}
        )
    return yaml.safe_dump({"limits": limits}), records


def limit_findings(report):
    return {
        e["rule"]
        for e in report["findings"]
        if e["rule"] in ("limit.unenforced", "limit.premature")
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("like", real_limiters.LIMITERS)
def test_a_profile_replays_its_limiter_exactly_and_never_accuses_it(like, seed):
    policy, records = random_gateway(like, seed)
    blank = (each | {"status": 200} for each in records)
    refused = [each is not None for each in refused_by(parse_policy(policy), *blank)]
    assert any(refused) and refused == [each["status"] == 429 for each in records]
    assert limit_findings(audited(native(*(e for e in records if e["at"] > 41.5)), policy)) == set()


@pytest.mark.parametrize("like", ["envoy-rls", "laravel", "spring-cloud-gateway", "rack-attack"])
def test_a_gateway_that_allows_three_times_as_much_is_caught(like):
    policy, records = random_gateway(like, 1, scale=3)
    assert "limit.unenforced" in limit_findings(audited(native(*records), policy))


def test_a_finding_names_the_limit_that_ran_out():
    policy = "limits: [{name: daily, rate: 900/day}, {name: minute, rate: 5/minute}]"
    found = audited(native(*[{"caller": "a"}] * 7), policy)["findings"]
    assert [e["what"] for e in found if e["rule"] == "limit.unenforced"] == ["served beyond minute"]
    policy = policy.replace("900/day", "900/minute")
    found = audited(native(*[{"caller": "a"}] * 3, {"caller": "a", "status": 429}), policy)[
        "findings"
    ]
    assert [e["what"] for e in found if e["rule"] == "limit.premature"] == ["refused within minute"]


@pytest.mark.parametrize("like", profiles())
def test_a_profile_is_proved_by_the_recording_that_it_names_and_the_manual_says_so(like):
    name = profiles()[like].recording
    row = next(
        e
        for e in (ROOT / "docs/replay.md").read_text("utf-8").splitlines()
        if e.startswith(f"| `{like}` |")
    )
    assert row.endswith("| yes |") == bool(name)
    if name:
        limits = [
            each for each in load_policy(RECORDINGS / name / "policy.yaml").limits if each.quota
        ]
        edits = [f"{e.name}.{edit}" for e in limits for edit in (f"like={like}", "status=429")]
        options = [option for each in edits for option in ("--set", each)]
        command = ["simulate", *recording(name), "-p", RECORDINGS / name / "policy.yaml", *options]
        assert report(*command)["agreement"] >= 0.998


@pytest.mark.parametrize(("own", "refused"), [({}, True), ({"ipv6_prefix": 128}, False)])
def test_express_counts_an_ipv6_network_as_one_client(own, refused):
    policy = policy_of({"like": "express-rate-limit", "key": "ip", "rate": "1/minute"} | own)
    records = [{"client_ip": f"2001:db8:0:{each}::1"} for each in ("1", "ff", "100")]
    found = refused_by(parse_policy(policy_yaml(policy)), *records)
    assert [each is not None for each in found] == [False, refused, False]


def test_own_keys_win_over_a_profile_and_survive_being_written_out():
    policy = policy_of(
        {"like": "Laravel", "rate": "5/s", "clock": "exact"},
        {"like": "nginx", "rate": "5/s", "status": 429},
    )
    assert [(e.clock, e.anchor, e.status) for e in policy.limits] == [
        ("exact", "first_request", 429),
        ("exact", "clock", 429),
    ]
    assert parse_policy(policy_yaml(policy)).limits == policy.limits
    other = edit_policy(policy, ["limit-0.like=django-rest-framework"]).limits[0]
    assert (other.algorithm.name, other.anchor, other.stacking) == ("sliding_log", "clock", "alone")


@pytest.mark.parametrize(
    ("limits", "says"),
    [
        ([{"like": "laravell"}], "did you mean 'laravel'"),
        ([{"key": "heder:X"}], "header:NAME"),
        ([{"key": "header:"}], "unknown value"),
        ([{"ipv6_prefix": 64}], "needs `key: ip`"),
        ([{"timezone": "Mars/Base"}], "unknown time zone"),
        ([{"timezone": "UTC", "anchor": "first_request"}], "has no timezone"),
        ([{"timezone": "UTC", "algorithm": "sliding_log"}], "sliding_log takes"),
        ([{"cost": {"match": {"method": "POST"}}}], "needs `cost` or `field`"),
        ([{"counter": "z"}, {"counter": "z", "key": "ip"}], "needs the same key"),
    ],
)
def test_a_limit_that_cannot_mean_what_it_says_is_an_error(limits, says):
    with pytest.raises(PolicyError) as raised:
        policy_of(*({"rate": "5/day"} | each for each in limits))
    assert says in str(raised.value)


@pytest.mark.parametrize(
    "edit",
    [
        "algorithm=fixed_window",
        "name=b",
        "key=[]",
        "like=x",
        "rate=99999999999999999999999",
        "rate=0",
        "counter=z",
        "match={path: []}",
        "cost={}",
        "penalty=[1]",
    ],
)
def test_set_is_held_to_the_same_as_a_file(edit):
    limits = [
        {"name": "a", "algorithm": "token_bucket", "rate": "5/s"},
        {"name": "b", "rate": "9/s", "counter": "z"},
    ]
    policy = write(
        "p.yaml", json.dumps({"limits": limits, "callers": {"c": {"limits": {"a": {"burst": 9}}}}})
    )
    result = cli(
        "simulate", write("log", native({"caller": "c"})), "-p", policy, "--set", f"a.{edit}"
    )
    assert result.code == 2 and "--set" in result.err
