import random

import pytest

from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import audit
from tests.helpers import (
    LIMITER_RECORDINGS,
    RECORDINGS,
    arrivals,
    audited,
    cli,
    native,
    policy_of,
    recording,
    write,
)
from tests.replay.test_replay import EVERY_ALGORITHM, decide


def gateway_log(limit, seed, *, whole_seconds=False):
    """A faithful gateway that decides a little after arrival, in a log that starts mid-traffic."""
    rng, records = random.Random(seed), []
    traffic = arrivals(seed, seconds=400)
    for caller in sorted({who for _, who in traffic}):
        own = sorted((at + rng.randrange(10) / 1000, at) for at, who in traffic if who == caller)
        refused = decide(limit, [decided for decided, _ in own], 0.6).limited
        for (decided, at), no in zip(own, refused, strict=True):
            duration = round((decided - at) * 1000) + (1 if no else 600)
            records.append(
                {"at": at, "caller": caller, "status": 429 if no else 200, "duration_ms": duration}
            )
    records = sorted(
        (each for each in records if each["at"] > 33.3),
        key=lambda r: r["at"] + r["duration_ms"] / 1000,
    )
    return native(
        *(
            each | {"time": 1_800_000_000 + int(each["at"])} if whole_seconds else each
            for each in records
        )
    )


def verdicts(log, limit):
    policy = policy_of(limit)
    with open_snapshot([write("log", log)], policies=[policy]) as snapshot:
        rules = audit(snapshot, policy).rules
    return rules["limit.unenforced"].status, rules["limit.premature"].status


def scaled(limit, factor):
    own = policy_of(limit).limits[0]
    own = own.with_quota(max(round(own.quota * factor), 1))
    return own.edited(**({"burst": round(own.burst * factor)} if own.burst else {})).model_dump(
        mode="json", exclude_defaults=True
    )


@pytest.mark.parametrize(
    "limit",
    [*EVERY_ALGORITHM, {"rate": "20/10s", "nodes": 2}, {"rate": "20/10s", "penalty": "7s"}],
    ids=str,
)
def test_a_faithful_gateway_never_fails(limit):
    assert verdicts(gateway_log(limit, 1), limit) == ("pass", "pass")
    assert "fail" not in verdicts(gateway_log(limit, 2, whole_seconds=True), limit)


@pytest.mark.parametrize("limit", EVERY_ALGORITHM, ids=str)
def test_a_gateway_with_another_limit_is_caught(limit):
    assert verdicts(gateway_log(scaled(limit, 2), 3), limit)[0] == "fail"
    assert verdicts(gateway_log(scaled(limit, 0.4), 3), limit)[1] == "fail"


@pytest.mark.parametrize("name", LIMITER_RECORDINGS)
def test_real_gateways_pass_under_their_own_policies(name):
    result = cli(
        "audit", *recording(name), "--policy", RECORDINGS / name / "policy.yaml", "--format", "json"
    )
    assert result.code == 0
    assert [
        result.json["rules"][each]["status"] for each in ("limit.unenforced", "limit.premature")
    ] == ["pass"] * 2


def test_own_limits_that_the_log_cannot_judge_are_no_proof():
    policy = write("policy.yaml", "limits: [{name: a, rate: 5/minute}]")
    result = cli("audit", write("log", native(*[{}] * 20)), "--policy", policy)
    assert result.code == 3 and "limit.unenforced" in result.err


def test_a_preset_judges_by_the_advertised_limit_and_suggests_the_override():
    record = {"caller": "erp", "response_headers": {"X-RateLimit-Limit": "100"}}
    log = write("log", native(*[record | {"at": n / 2} for n in range(90)]))
    report = cli("audit", log, "--policy", "bcs", "--format", "json").json
    assert report["rules"]["limit.unenforced"]["status"] == "pass"
    [drift] = [each for each in report["findings"] if each["rule"] == "limit.drift"]
    fixed = write("fixed.yaml", f"extends: bcs\n{drift['examples'][0]['evidence']}")
    assert (
        cli("audit", log, "--policy", fixed, "--format", "json").json["rules"]["limit.drift"][
            "status"
        ]
        == "pass"
    )


@pytest.mark.parametrize("limit", [EVERY_ALGORITHM[n] for n in (1, 2, 6, 10)], ids=str)
def test_a_gap_between_files_is_a_new_start(limit):
    lines = gateway_log(limit, 4).splitlines(keepends=True)
    write("logs/a", "".join(lines[: len(lines) // 4]))
    write("logs/b", "".join(lines[len(lines) * 2 // 3 :]))
    policy = policy_of(limit)
    with open_snapshot(["logs"], policies=[policy]) as snapshot:
        assert audit(snapshot, policy).exit_code == 0


STARTS_REFUSED = [{"at": 30 + n, "caller": "c", "status": 429} for n in range(20)]
STARTS_REFUSED += [{"at": 60 + 10 * n, "caller": "c"} for n in range(55)]


@pytest.mark.parametrize(
    "limit",
    [
        "rate: 10000/day",
        "rate: 10000/day, algorithm: token_bucket",
        "rate: 900/hour, algorithm: sliding_log",
    ],
)
def test_refusals_that_only_an_unseen_past_could_explain_are_not_checked(limit):
    log = native(*({"at": n / 50, "caller": "c", "status": (200, 429)[n % 2]} for n in range(200)))
    report = audited(log, f"limits: [{{name: a, {limit}}}]")
    rule = report["rules"]["limit.premature"]
    assert (report["exit_code"], rule["checked"], rule["applicable"]) == (3, 0, 100)


def test_a_refusal_at_a_windows_edge_is_checked_only_if_one_side_explains_it():
    def status(served):
        records = [{"at": 0.5 + n, "caller": "c"} for n in range(served)]
        records += [{"at": 59.999, "caller": "c", "status": 429}]
        return verdicts(native(*records), {"rate": "10/minute"})[1]

    assert (status(10), status(3)) == ("pass", "not_checked")


@pytest.mark.parametrize("stray_s", [-8e8, -86_400, -200, 5000, 8e8])
@pytest.mark.parametrize(
    "limit", [{"rate": "10/minute"}, {"rate": "100/hour", "algorithm": "sliding_log"}], ids=str
)
def test_one_stray_timestamp_changes_no_verdict(limit, stray_s):
    stray = {"at": stray_s, "caller": "z"}
    assert verdicts(native(*STARTS_REFUSED, stray), limit) == verdicts(
        native(*STARTS_REFUSED), limit
    )


def test_an_unrelated_log_does_not_make_the_past_known():
    other = write("other.log", native(*({"at": n * 10 - 600, "caller": "z"} for n in range(200))))
    report = audited(native(*STARTS_REFUSED), "limits: [{name: a, rate: 10/minute}]", other)
    assert report["rules"]["limit.premature"]["status"] == "not_checked"
