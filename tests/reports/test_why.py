import base64
import json
from collections import Counter
from datetime import UTC, datetime

import pytest

import gateaudit
from tests.helpers import START, cli, native, policy_of, process, write
from tests.reports import shop

AT = str(START + 120)
PER_MINUTE = policy_of({"name": "api", "rate": "5/minute"})


def why_of(records, policy=PER_MINUTE, caller="a", at=AT, coarse=False, **options):
    around = [{"at": each, "caller": "z", "client_ip": "192.0.2.99"} for each in (0, 60, 240)]
    log = native(*sorted([*around, *records], key=lambda each: each["at"]))
    log = write("log", log.replace('.000"', '"') if coarse else log)
    with gateaudit.open_logs(log, policy=policy, **options) as logs:
        return logs.why(caller, at)


def burst(statuses, start=121, **own):
    return [
        {"at": start + n, "caller": "a", "status": e, "path": f"/{n}", "duration_ms": 1, **own}
        for n, e in enumerate(statuses)
    ]


def test_every_refusal_of_the_shop_has_its_limit():
    truth = Counter()
    for each in shop.records():
        if each["limit_req_status"] == "REJECTED":
            arrival = round(float(each["msec"]) - float(each["request_time"]), 3)
            truth[each["jwt_sub"] or each["remote_addr"], int(arrival // 120 * 120)] += (
                arrival % 120 < 60
            )
    limits = {"acme": "api", "globex": "api", "initech": "search", "198.51.100.66": "login"}
    with gateaudit.open_logs(shop.LOG, policy=shop.POLICY) as logs:
        for (caller, minute), count in (+truth).items():
            why = logs.why(caller, datetime.fromtimestamp(minute, UTC))
            assert [(each.limit, each.refused) for each in why.limits] == [(limits[caller], count)]
            assert why.gateway == "agrees" and why.limits[0].used == why.limits[0].capacity
        table = logs.query("SELECT limit_name, count(*) FROM requests WHERE refused GROUP BY 1")
    assert dict(zip(*table.to_pydict().values(), strict=True)) == {
        "api": 357,
        "search": 95,
        "login": 75,
    }


def test_a_token_is_read_from_stdin_stands_for_its_holder_and_is_never_shown():
    header = next(e["http_authorization"] for e in shop.records() if e["jwt_sub"] == "acme")
    given = ("why", shop.LOG, "--policy", shop.POLICY, "--at", "13:39", "--trace-sql", "--caller")
    found = process(*given, "-", stdin=f"Authorization: {header}\r\n".encode())
    assert found.code == 0 and found.out == cli(*given[:-2], "--caller", "acme").out
    assert shop.fits_a_terminal(found.out) and header[-20:] not in found.out + found.err


def jwt(subject):
    payload = base64.urlsafe_b64encode(json.dumps({"sub": subject}).encode()).decode().rstrip("=")
    return f"eyJhbGciOiJIUzI1NiJ9.{payload}.c2ln"


def test_the_ways_to_name_a_caller():
    own = {"caller": "logged", "token": "key_Zq81xK7vPw93", "client_ip": "2001:db8::1"}
    log = write(
        "log", native(own, own | {"token": "key_other"}, {"caller": "b", "client_ip": "192.0.2.1"})
    )
    with gateaudit.open_logs(log, policy=policy_of(callers={"logged": "Acme"})) as logs:
        fingerprint = logs.query("SELECT token FROM requests ORDER BY id")[0][0].as_py()
        for given in ("Acme", "logged", fingerprint, own["token"], "2001:DB8:0::1", jwt("logged")):
            assert logs.why(given).requests == 2
        with pytest.raises(gateaudit.InputError, match="did you mean 'Acme'"):
            logs.why("acmee")
        with pytest.raises(gateaudit.InputError) as failure:
            logs.why("key_Zq81xK7vPw94")
    assert "Zq81" not in str(failure.value)


def test_those_who_share_a_limit_are_counted_but_not_named():
    shared = {"client_ip": "192.0.2.1"}
    records = burst([200] * 4, caller="neighbour", **shared) + burst([200, 429], 130, **shared)
    why = why_of(records, policy_of({"key": "ip", "rate": "5/minute"}), since=str(START + 131))
    [limit] = why.limits
    assert (limit.used, limit.used_by_others, limit.room_after_s, why.gateway) == (
        5,
        4,
        49,
        "agrees",
    )
    assert "neighbour" not in why.to_json()


@pytest.mark.parametrize(
    ("statuses", "policy", "gateway", "fault"),
    [
        ([200, 429], PER_MINUTE, "disagrees", "refused_with_room"),
        ([200] * 6, PER_MINUTE, "disagrees", "served_beyond_limit"),
        (
            [429],
            policy_of({"rate": "1/minute", "match": {"caller": "z"}}),
            "disagrees",
            "refused_under_no_limit",
        ),
        ([429], policy_of({"rate": "100/day"}), "cannot_tell", "unexplained"),
        ([429], policy_of(), None, "unexplained"),
        ([503], PER_MINUTE, "agrees", "doubtful"),
    ],
)
def test_no_limit_is_blamed_without_evidence(statuses, policy, gateway, fault):
    why = why_of(burst(statuses), policy)
    assert (why.limits, why.gateway, getattr(why, fault)) == ([], gateway, 1)
    assert bool(why.problems) == (gateway is None)


@pytest.mark.parametrize(
    ("told", "next_at", "path", "behaved"),
    [
        ("54", 181, "/5", True),
        ("54", 128, "/5", False),
        ("54", 128, "/6", False),
        (None, 128, "/5", None),
    ],
)
def test_whether_the_client_waited(told, next_at, path, behaved):
    headers = {"response_headers": {"Retry-After": told} if told else {}}
    later = burst([200 if behaved else 429], next_at, path=path)
    assert why_of(burst([200] * 5 + [429], **headers) + later).client.behaved is behaved


def test_whole_seconds_name_the_limit_but_do_not_time_a_retry():
    records = burst([429] + [200] * 5, path="/a", duration_ms=None)
    why = why_of([each | {"at": 130} for each in records], coarse=True)
    assert [(each.limit, each.refused) for each in why.limits] == [("api", 1)]
    assert (why.gateway, why.client.coarse_times, why.client.median_wait_s) == (
        "agrees",
        True,
        None,
    )


def test_a_minute_that_was_not_logged_proves_nothing():
    why = why_of(burst([200] * 5 + [429]), at=str(START + 9000))
    assert "nothing of that minute" in why.problems[0] and why.nearest_refusal
