import gzip
import json
import random
import re
from datetime import UTC, datetime
from unittest import mock

import limits
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.replay import compiler
from gateaudit.replay.algorithms.registry import ALGORITHMS, BY_CODE
from gateaudit.replay.limiter import Counters, Limiter, as_stated
from gateaudit.replay.traffic import Batch
from gateaudit.replay.whatif.simulate import prepare, simulate
from tests.helpers import (
    LIMITER_RECORDINGS,
    RECORDINGS,
    START,
    arrivals,
    cli,
    native,
    policy_of,
    read_csv,
    recording,
    write,
)

EVERY_ALGORITHM = [
    {"rate": "20/10s"},
    {"rate": "20/10s", "anchor": "first_request"},
    {"algorithm": "sliding_log", "rate": "20/10s"},
    {"algorithm": "sliding_log", "rate": "20/10s", "count_rejected": True},
    {"algorithm": "sliding_counter", "rate": "20/10s"},
    {"algorithm": "sliding_counter", "rate": "20/10s", "count_rejected": True},
    {"algorithm": "token_bucket", "rate": "100/minute", "burst": 8},
    {"algorithm": "nginx", "rate": "100/minute", "burst": 8, "delay": 3},
    {"algorithm": "traefik", "rate": "25/10s", "burst": 6},
    {"algorithm": "traefik", "rate": "30/minute", "burst": 6},
    {"algorithm": "haproxy", "rate": "30/10s", "expire": "15s"},
    {"algorithm": "concurrency", "max": 2},
]


def decide(limit, seconds, durations=0.0):
    """One key's decisions, straight from the engine."""
    count, zero = len(seconds), np.zeros(1, np.int64)
    limiter = Limiter(
        [Counters(as_stated(policy_of(limit).limits[0]), zero, zero, zero)], zero + count
    )
    times = np.array([round((START + each) * 1000) * 1000 for each in seconds])
    spans = (np.zeros(count) + durations) * 1e6
    return limiter.decide(
        Batch(times, times, np.zeros(count, np.int32), spans.astype(np.int64), zero)
    )


def refused_by(policy, *records):
    with open_snapshot([write("log", native(*records))], policies=[policy]) as snapshot:
        return [
            row["limit"] for row in simulate(snapshot, policy).decisions().read_all().to_pylist()
        ]


@pytest.mark.parametrize("name", LIMITER_RECORDINGS)
def test_recordings_replay_as_the_real_gateway_decided_and_never_read_the_status(name):
    log, *options = recording(name)
    options += ["--policy", RECORDINGS / name / "policy.yaml", "--format", "json"]
    report = cli("simulate", log, *options, "--decisions", "logged.csv").json
    assert report["agreement"] >= 0.995
    # Of two callers that share a counter and a millisecond, the log cannot tell who came first.
    slack = 2 if name in ("envoy-local", "nginx-site") else 0
    assert all(abs(e["limited"] - e["observed_limited"]) <= slack for e in report["callers"])
    blanked = re.sub(rb'(?<=[ ":])429(?=[ ",])', b"200", gzip.decompress(log.read_bytes()))
    blanked = blanked.replace(b"REJECTED", b"PASSED").replace(b'"RL"', b'"-"')
    blind = cli("simulate", write("blanked", blanked), *options, "--decisions", "blind.csv").json
    assert (blind["observed_limited"], blind["limited"]) == (0, report["limited"])
    assert [r["limited"] for r in read_csv("blind.csv")] == [
        r["limited"] for r in read_csv("logged.csv")
    ]


def test_nginx_delays_the_requests_that_the_real_one_delayed():
    folder = RECORDINGS / "nginx-delay"
    logged = gzip.decompress((folder / "access.log.gz").read_bytes()).count(b"DELAYED")
    report = cli(
        "simulate", folder / "access.log.gz", "--policy", folder / "policy.yaml", "--format", "json"
    )
    assert report.json["delayed"] == logged


def test_traefik_tells_the_wait_that_the_real_one_told():
    folder = RECORDINGS / "traefik"
    records = map(json.loads, gzip.decompress((folder / "access.log.gz").read_bytes()).splitlines())
    told = {
        n: int(each["downstream_Retry-After"])
        for n, each in enumerate(records, 1)
        if each["DownstreamStatus"] == 429
    }
    with open_snapshot([folder / "access.log.gz"]) as snapshot:
        simulation = simulate(snapshot, load_policy(folder / "policy.yaml"))
        waits = snapshot.database.rows(
            f"SELECT line, wait_us FROM traffic JOIN {simulation.notable} USING (id) "
            "WHERE limit_position = 0"
        )
    # Traefik's figure is the whole wait for a token, of which it would sleep a quarter second.
    assert {row["line"]: -(-(row["wait_us"] + 250_000) // 10**6) for row in waits} == told


@pytest.mark.parametrize(
    ("strategy", "limit"),
    [
        (limits.strategies.FixedWindowRateLimiter, {"anchor": "first_request"}),
        (limits.strategies.MovingWindowRateLimiter, {"algorithm": "sliding_log"}),
        (limits.strategies.SlidingWindowCounterRateLimiter, {"algorithm": "sliding_counter"}),
    ],
)
@settings(max_examples=40)
@given(
    count=st.integers(1, 12),
    period=st.sampled_from([1, 2, 4, 16]),
    gaps=st.lists(st.integers(0, 20), min_size=1, max_size=120),
)
def test_windows_decide_as_the_limits_library_does(strategy, limit, count, period, gaps):
    # Eighths of a second are exact both as floats and as milliseconds.
    seconds = (np.cumsum(gaps) / 8).tolist()
    expected, clock = [], mock.Mock()
    with mock.patch("limits.storage.memory.time", clock), mock.patch("threading.Timer"):
        theirs, item = (
            strategy(limits.storage.MemoryStorage()),
            limits.RateLimitItemPerSecond(count, period),
        )
        for each in seconds:
            clock.time.return_value = START + each
            expected.append(not theirs.hit(item, "key"))
    assert decide({"rate": f"{count}/{period}s", **limit}, seconds).limited.tolist() == expected


def test_a_token_bucket_gives_the_whole_decision():
    found = decide(
        {"algorithm": "token_bucket", "rate": "1/second", "burst": 3}, [0, 0, 0, 0, 1, 1.5, 10]
    )
    assert found.limited.tolist() == [False, False, False, True, False, True, False]
    assert found.remaining.tolist() == [2, 1, 0, 0, 0, 0, 2]
    assert (found.wait_us / 1e6).tolist() == [0, 0, 0, 1, 0, 0.5, 0]
    assert (found.reset_us / 1e6).tolist() == [1, 2, 3, 3, 3, 2.5, 1]


@pytest.mark.parametrize(
    "limit", [each for each in EVERY_ALGORITHM if each.get("algorithm") != "traefik"], ids=str
)
def test_a_retry_is_admitted_after_the_wait_and_not_before(limit):
    seconds = [at for at, _ in arrivals(3, callers=1, seconds=30)]
    first = decide(limit, seconds, 0.7)
    for position in np.flatnonzero(first.limited)[::9]:
        wait_ms = -(-first.wait_us[position] // 1000)
        for early_ms, refused in ((0, False), (2, True)):
            retry = seconds[position] + (wait_ms - early_ms) / 1000
            if retry >= seconds[position]:
                assert decide(limit, [*seconds[: position + 1], retry], 0.7).limited[-1] == refused


def test_a_request_that_is_exactly_one_period_old_still_counts_in_a_sliding_log():
    limit = {"algorithm": "sliding_log", "rate": "1/10s"}
    assert decide(limit, [0, 10, 10.001]).limited.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("limit", "resets"),
    [
        ({}, [6.5, 3, 8]),
        ({"anchor": "first_request"}, [10, 6.5, 1.5]),
        ({"like": "laravel"}, [9.5, 6, 1]),
        ({"algorithm": "sliding_log"}, [10, 6.5, 1.5]),
    ],
    ids=str,
)
def test_a_window_says_when_it_resets(limit, resets):
    found = decide({"rate": "5/10s"} | limit, [3.5, 7, 12]).reset_us / 1e6
    assert found.tolist() == pytest.approx(resets, abs=1e-5)


def test_a_sliding_counter_whose_own_window_is_full_waits_into_the_next():
    decisions = decide({"algorithm": "sliding_counter", "rate": "2/10s"}, [1, 18, 19, 19.5])
    assert decisions.limited.tolist() == [False, False, False, True]
    assert decisions.wait_us[3] == 500_001


def test_the_two_anchors_differ():
    assert decide({"rate": "2/minute"}, [45, 50, 61, 106]).limited.tolist() == [False] * 4
    opened = decide({"rate": "2/minute", "anchor": "first_request"}, [45, 50, 61, 106])
    assert (opened.limited.tolist(), opened.wait_us[2]) == ([False, False, True, False], 44_000_000)


def test_quotas_follow_the_calendar():
    def seconds(*texts):
        return [
            datetime.fromisoformat(each).replace(tzinfo=UTC).timestamp() - START for each in texts
        ]

    leap = seconds("2028-01-31T23:59", "2028-02-01T00:00", "2028-02-29T23:59", "2028-03-01T00:00")
    assert decide({"rate": "1/month"}, leap).limited.tolist() == [False, False, True, False]
    sunday = seconds("2027-01-14T00:00", "2027-01-17T23:59", "2027-01-18T00:00")
    assert decide({"rate": "1/week"}, sunday).limited.tolist() == [False, True, False]


def test_an_early_retry_extends_a_penalty():
    limit = {"rate": "1/second", "penalty": "10s"}
    assert decide(limit, [0, 0, 9, 18, 28]).limited.tolist() == [False, True, True, True, False]
    growing = limit | {"penalty": {"duration": "10s", "factor": 2, "max": "30s"}}
    assert (decide(growing, [0, 0, 5, 6]).wait_us / 1e6).tolist() == [0, 10, 20, 30]


def test_nodes_count_apart_and_concurrency_frees_places():
    assert decide({"rate": "3/minute", "nodes": 2}, range(8)).limited.sum() == 2
    found = decide(
        {"algorithm": "concurrency", "max": 2}, [0, 1, 2, 3, 3.5], np.array([9, 2, 1, 1, 1])
    )
    assert found.limited.tolist() == [False, False, True, False, True]


def test_a_refusal_charges_no_limit_unless_it_counts_rejections():
    requests = [{"caller": "a", "client_ip": f"192.0.2.{n}"} for n in (1, 1, 1, 2, 3)]
    by_address = {"key": "ip", "rate": "1/minute"}
    log = {"algorithm": "sliding_log", "rate": "3/minute"}
    assert refused_by(policy_of(by_address, log), *requests) == [
        None,
        "limit-0",
        "limit-0",
        None,
        None,
    ]
    assert (
        refused_by(policy_of(by_address, log | {"count_rejected": True}), *requests)[3:]
        == ["limit-1"] * 2
    )


def test_in_a_group_only_the_first_match_applies():
    policy = policy_of(
        {"group": "g", "match": {"path": "/free/**"}, "rate": "unlimited"},
        {"group": "g", "match": {"tier": "gold"}, "rate": "2/minute"},
        {"group": "g", "rate": "1/minute"},
        callers={"b": {"tier": "gold"}},
    )
    requests = (
        [{"caller": "a", "path": "/free"}] * 2 + [{"caller": "a"}] * 2 + [{"caller": "b"}] * 3
    )
    assert refused_by(policy, *requests) == [None, None, None, "limit-2", None, None, "limit-1"]


def test_overrides_by_name_and_by_token_and_costs():
    policy = policy_of(
        {"rate": "4/minute", "cost": [{"match": {"method": "POST"}, "cost": 3}]},
        callers={
            "a": {"rate": "unlimited"},
            "6ca13d52ca70c883": {"limits": {"limit-0": "6/minute"}},
        },
    )
    requests = [
        each | {"method": "POST"}
        for each in ({"caller": "a"}, {"caller": "b", "token": "abc123"}, {"caller": "c"})
        for _ in range(3)
    ]
    assert [bool(each) for each in refused_by(policy, *requests)] == [0, 0, 0, 0, 0, 1, 0, 1, 1]


@pytest.mark.parametrize(
    ("match", "inside", "outside"),
    [
        ({"path": "/api/**"}, {"path": "/api"}, {"path": "/apis"}),
        ({"path": "/api/*/x"}, {"path": "/api/7/x/?a=1"}, {"path": "/api/7/8/x"}),
        ({"path": "**/bulk"}, {"path": "/a/b/bulk"}, {"path": "/a/bulky"}),
        ({"host": "*.example.com"}, {"host": "API.example.com:443"}, {"host": "example.org"}),
        ({"ip": "10.0.0.0/8"}, {"client_ip": "10.9.8.7"}, {"client_ip": "11.0.0.1"}),
        ({"ip": "2001:db8::/32"}, {"client_ip": "2001:DB8::7"}, {"client_ip": "10.0.0.1"}),
        ({"authenticated": False}, {"request_headers": {}}, {"token": "abc"}),
        ({"caller": "ada"}, {"caller": "ada"}, {"caller": "bo"}),
        ({"exclude": {"method": "get"}}, {"method": "PUT"}, {}),
    ],
)
def test_matching(match, inside, outside):
    assert refused_by(
        policy_of({"key": "global", "rate": "0/minute", "match": match}), inside, outside
    ) == ["limit-0", None]


def test_guests_skip_a_caller_limit_but_share_one_under_traefik_and_the_unknown_never_do():
    requests = [
        {"token": "abc"},
        *[{"request_headers": {}, "at": 1}] * 2,
        *[{"token": "REDACTED", "at": 2}] * 2,
    ]
    assert refused_by(policy_of({"rate": "1/minute"}), *requests) == [None] * 5
    assert refused_by(policy_of({"algorithm": "traefik", "rate": "1/minute"}), *requests) == [
        None,
        None,
        "limit-0",
        None,
        None,
    ]


def test_the_presets_limits():
    def refusals(preset, count, **record):
        records = [
            {"at": n / 100, "client_ip": "192.0.2.1", "token": "abc"} | record for n in range(count)
        ]
        return count - refused_by(load_policy(preset), {"token": "other"}, *records).count(None) + 1

    assert refusals("finance-os", 70) == 10
    assert refusals("finance-os", 70, token=None) == refusals("finance-os", 70, status=401) == 60
    assert refusals("finance-os", 70, path="/api/v1/webhooks/psp") == 0
    assert refusals("finance-os", 70, method="POST", path="/api/v1/merchant/payouts") == 40
    assert refusals("bcs", 310, path="/api/v1/mcp") == refusals("bcs", 310, tier="mcp") == 10
    assert (
        refusals("bcs", 70, path="/api/v1/mcp/x", tier="integration")
        == refusals("bcs", 70, status=401)
        == 10
    )
    assert refusals("bcs", 70, token=None, request_headers={"Authorization": "Basic YTpi"}) == 0
    assert refusals("ngensia", 130) == 10


@pytest.mark.parametrize("seed", range(3))
def test_batch_size_file_order_and_compiling_change_nothing(seed, monkeypatch):
    rng = random.Random(seed)
    records = [
        {"at": at, "caller": who, "duration_ms": rng.randrange(900), "request_id": f"r{n}"}
        for n, (at, who) in enumerate(arrivals(seed))
    ]
    policy = policy_of(
        *rng.sample(EVERY_ALGORITHM, 3),
        {"key": "global", "rate": "90/10s", "nodes": 2, "penalty": "1s"},
    )

    def decisions(logs, rows):
        with open_snapshot(logs, policies=[policy]) as snapshot:
            traffic, bindings = prepare(snapshot, policy)
            limiter = Limiter.bound(bindings, traffic.requests)
            return np.hstack(
                [np.stack(list(vars(limiter.decide(b)).values())) for b in traffic.batches(rows)]
            ).tolist()

    monkeypatch.setattr(compiler, "_compiled", {})
    whole = write("whole", native(*records))
    expected = decisions([whole], 10**6)
    cuts = [n for n in (200, 700) if records[n]["at"] != records[n - 1]["at"]]
    parts = [
        write(f"part-{rng.random()}", native(*records[a:b]))
        for a, b in zip([0, *cuts], [*cuts, None], strict=True)
    ]
    assert decisions(parts, 7) == expected
    monkeypatch.setattr(compiler, "COMPILE_FROM_DECISIONS", 0)
    assert decisions([whole], 100) == expected


def test_every_algorithm_is_registered_under_its_own_code():
    assert {each.get("algorithm", "fixed_window") for each in EVERY_ALGORITHM} == set(ALGORITHMS)
    assert len(BY_CODE) == len(ALGORITHMS) + 1
    for limit in policy_of(*EVERY_ALGORITHM).limits:
        assert BY_CODE[as_stated(limit)[0].algorithm] == limit.algorithm
