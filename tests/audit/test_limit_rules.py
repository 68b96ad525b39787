import random

import pytest

from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import audit
from tests.helpers import (
    LIMITER_RECORDINGS,
    RECORDINGS,
    arrivals,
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
