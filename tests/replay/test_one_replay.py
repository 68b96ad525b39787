"""Every figure about a limit comes from the same replay, whatever range is reported."""

import json
from datetime import UTC, datetime

import pytest

from gateaudit.audit.opening import open_snapshot
from gateaudit.policies.view import View
from gateaudit.reports.questions.usage import Usage
from tests.helpers import START, arrivals, audited, cli, native, policy_of, read_csv, write
from tests.replay.test_replay import EVERY_ALGORITHM
from tests.replay.test_whatif import enforced, report


def since(seconds):
    return ["--since", datetime.fromtimestamp(START + seconds, UTC).isoformat()]


@pytest.mark.parametrize("limit", [EVERY_ALGORITHM[n] for n in (0, 1, 2, 7)], ids=str)
def test_a_range_narrows_the_report_and_changes_no_decision(limit):
    log = enforced(policy_of(limit))
    given = [log, "-p", write("p.yaml", json.dumps({"limits": [{"name": "a"} | limit]}))]
    report("simulate", *given, "--decisions", "whole.csv")
    given += since(104)
    part = report("simulate", *given, "--decisions", "part.csv", "--forecast")
    decisions = read_csv("part.csv")
    assert decisions == read_csv("whole.csv")[-len(decisions) :] and part["agreement"] == 1
    assert part["requests"] == len(decisions) == sum(e["requests"] for e in part["callers"])
    assert part["limited"] == sum(e["forecast_limited"] for e in part["callers"])
    quota = limit["rate"].partition("/")[0]
    assert (
        report("sweep", *given, "--vary", f"a.rate={quota}")["candidates"][0]["limited"]
        == part["limited"]
    )
    first = next(each for each in decisions if each["status"] == "429")
    assert "Refused" in cli("simulate", *given, "--explain", f"{log}:{first['line']}").out


def test_the_limit_rules_remember_what_came_before_the_range():
    policy, served = "limits: [{name: a, rate: 5/minute}]", [{"caller": "a"}] * 5
    faithful = audited(
        native(*served, {"at": 30, "caller": "a", "status": 429}), policy, *since(20)
    )
    assert (faithful["exit_code"], faithful["rules"]["limit.premature"]["checked"]) == (0, 1)
    lax = audited(native(*served, *served, {"at": 30, "caller": "a"}), policy, *since(20))
    assert lax["rules"]["limit.unenforced"]["violations"] == 1


@pytest.mark.parametrize(
    ("limit", "times", "peak"),
    [
        ({"rate": "9/minute"}, [58, 59, 60, 61], 2),
        ({"rate": "9/minute", "algorithm": "sliding_log"}, [58, 59, 60, 61], 4),
        ({"rate": "2/minute", "anchor": "first_request"}, [58, 59, 60, 61], 4),
        # The log starts on a Friday, so these span a Thursday and then a Monday.
        ({"rate": "9/week"}, [days * 86_400 for days in (4, 5, 6, 7, 11)], 4),
        ({"rate": "9/minute", "key": "global"}, [1, 2, 3], 6),
        ({"rate": "1/second", "algorithm": "token_bucket", "burst": 9}, [1, 1, 1, 9], 3),
    ],
    ids=str,
)
def test_peak_use_is_counted_as_the_limit_counts(limit, times, peak):
    policy, log = (
        policy_of(limit),
        native(*({"at": at, "caller": who} for at in times for who in "ba")),
    )
    with open_snapshot([write("log", log)], policies=[policy]) as snapshot:
        assert Usage(View(snapshot, policy)).caller("a")["peak"] == peak


@pytest.mark.parametrize(
    "limits",
    [
        *([each] for each in EVERY_ALGORITHM),
        [{"rate": "20/10s", "key": "ip"}],
        [{"rate": "20/10s", "key": "global"}, {"rate": "3/second"}],
        [
            {"rate": "20/10s", "key": "ip", "counter": "one", "match": {"path": path}}
            for path in ("/0", "/1")
        ],
    ],
    ids=str,
)
def test_the_heat_of_a_few_callers_is_what_it_is_among_all(limits):
    records = (
        {"at": at, "caller": who, "client_ip": f"10.0.0.{n // 2}", "path": f"/{n % 2}"}
        for at, who in arrivals(5, callers=6, seconds=40)
        for n in [int(who[-1])]
    )
    policy = policy_of(*limits)
    with open_snapshot([write("log", native(*records))], policies=[policy]) as snapshot:
        usage = Usage(View(snapshot, policy))
        few, everyone = (usage.heat(count, 10).to_pylist() for count in (1, 6))
    assert few and few == [each for each in everyone if each["name"] == few[0]["name"]]
