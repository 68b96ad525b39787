import csv
import itertools
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import gateaudit
from tests.helpers import START, cli, native, policy_of, write
from tests.reports import shop

HOUR, DAY = 3600, 86400


def at(text):
    return datetime.fromisoformat(text).timestamp() - START


def every(step, since, until, **own):
    return [{"at": t, "caller": "a", **own} for t in range(int(at(since)), int(at(until)), step)]


def usage_of(*files, per="day", by="caller", **options):
    logs = [write(f"{n}.log", native(*records)) for n, records in enumerate(files)]
    with gateaudit.open_logs(logs, **options) as opened:
        return opened.usage(per=per, by=by)


def test_the_shop_adds_up():
    given = ("usage", shop.LOG, "--policy", shop.POLICY)
    table = cli(*given, "--format", "csv")
    rows = {each["caller"]: each for each in csv.DictReader(table.out.splitlines())}
    truth = Counter(each["jwt_sub"] or each["remote_addr"] for each in shop.records())
    assert {name: int(each["requests"]) for name, each in rows.items()} == truth
    assert {n: int(e["refused"]) for n, e in rows.items() if e["refused"] != "0"} == shop.REFUSALS
    assert {n for n, e in rows.items() if float(e["peak_share"] or 0) > 1} == set(shop.REFUSALS)
    assert sum(int(each["errors"]) for each in rows.values()) == 13
    assert "the whole of 2027-01-02" in table.err and shop.fits_a_terminal(cli(*given).out)


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2026-10-25"),
        ("America/Havana", "2026-03-08"),
        ("Australia/Lord_Howe", "2026-10-04"),
        ("Asia/Kathmandu", "2026-03-01"),
    ],
)
def test_days_and_months_are_those_of_the_zone(zone, day):
    rng, middle = random.Random(1), at(f"{day}T00:00Z")
    times = sorted(
        middle + rng.randrange(-5 * DAY, 8 * DAY, 300) - rng.randrange(2) for _ in range(2000)
    )
    local = [datetime.fromtimestamp(START + each, ZoneInfo(zone)).isoformat() for each in times]
    with gateaudit.open_logs(
        write("log", native(*({"at": e} for e in times))), timezone=zone
    ) as logs:
        for per, length in (("day", 10), ("month", 7)):
            found = {each.period: each.requests for each in logs.usage(per=per).rows}
            assert found == Counter(each[:length] for each in local)


MARCH = [f"2026-03-0{n}T00:00Z" for n in range(1, 6)]
DAYS = [every(120, *ends) for ends in itertools.pairwise(MARCH)]


@pytest.mark.parametrize(
    ("files", "options", "whole"),
    [
        (DAYS, {}, [True] * 4),
        ([DAYS[0][100:], DAYS[1], DAYS[2][:-100]], {}, [False, True, False]),
        ([DAYS[0], DAYS[2]], {}, [True, False, True]),
        ([DAYS[0] + DAYS[2]], {}, [True, False, True]),
        ([DAYS[0][:300], DAYS[0][320:]], {}, [False]),
        (DAYS, {"since": "2026-03-02T00:00:01", "until": "2026-03-04"}, [False, True]),
        (DAYS[1:2], {"since": "2026-03-01", "until": "2026-03-04"}, [False, True, False]),
        ([[e for day in DAYS for e in day[240:540]]], {}, [False, True, True, False]),
    ],
    ids=[
        "all",
        "ends",
        "a lost file",
        "joined",
        "a short gap",
        "a range",
        "a wider range",
        "office hours",
    ],
)
def test_it_says_which_periods_are_not_whole(files, options, whole):
    assert [each.complete for each in usage_of(*files, **options).periods] == whole


def test_cost_is_of_served_requests_once_and_never_a_guess():
    limits = [{"rate": each, "cost": {"field": "tokens"}} for each in ("50/minute", "900/day")]
    policy = policy_of(*limits, callers={"b": {"rate": "unlimited", "tier": "gold"}})
    own = [("a", 200, 30), ("a", 429, 40), ("a", 500, 7), ("a", 200, 5000), ("b", 200, 9)]
    logged = [{"caller": c, "status": s, "tokens": t} for c, s, t in own]
    rows = usage_of(logged, [{"at": 99, "caller": "c"}], policy=policy).rows
    assert {each.caller: each.cost for each in rows} == {"a": 5030, "b": 9, "c": None}
    by_tier = usage_of(logged, policy=policy, by="tier").rows
    assert {each.tier: each.cost for each in by_tier} == {"(none)": 5030, "gold": 9}


def test_a_range_or_a_caller_does_not_lower_the_peak():
    records = [{"at": n, "caller": "ab"[n >= 8], "client_ip": "192.0.2.1"} for n in range(9)]
    policy = policy_of({"key": "ip", "rate": "10/minute"})
    for narrowing in ({"since": str(START + 8)}, {"caller": "b"}):
        [row] = usage_of(records, policy=policy, **narrowing).rows
        assert (row.caller, row.requests, row.peak_share) == ("b", 1, 0.9)


def test_who_will_run_out_of_a_quota():
    ends = "2026-02-01T00:00+09:00", "2026-02-11T00:00:01+09:00"
    paces = {"spent": HOUR // 2, "heading": 2 * HOUR, "within": 3 * HOUR}
    records = [e for name, step in paces.items() for e in every(step, *ends, caller=name)]
    # What another limit refused has used none of the quota.
    records += every(HOUR, *ends, caller="within", status=429, path="/x")
    quota = {"rate": "300/month", "timezone": "Asia/Tokyo"}
    policy = policy_of({"rate": "0/second", "match": {"path": "/x"}}, quota)
    spent, heading = usage_of(sorted(records, key=lambda e: e["at"]), policy=policy).quotas
    start = datetime.fromisoformat(ends[0])
    assert (spent.caller, spent.exhausted, spent.runs_out) == (
        "spent",
        True,
        start + timedelta(hours=149.5),
    )
    assert (heading.caller, heading.used, heading.seen_whole) == ("heading", 121, True)
    assert abs(heading.runs_out - start - timedelta(days=25)) < timedelta(hours=6)
    assert heading.resets == datetime(2026, 2, 28, 15, tzinfo=UTC)


def test_a_short_table_still_adds_up_and_a_name_is_no_formula():
    log = write("log", native(*({"caller": f"={n % 60}"} for n in range(200))))
    rows = [
        each.split() for each in cli("usage", log).out.splitlines() if each.startswith("  2027")
    ]
    assert len(rows) < 30 and sum(int(each[-5]) for each in rows) == 200
    assert ",'=1," in cli("usage", log, "--format", "csv").out
