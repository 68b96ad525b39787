import json
import random

import pytest

from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.infer import infer
from gateaudit.replay.whatif.recommend import Target, recommend
from gateaudit.replay.whatif.simulate import simulate
from gateaudit.replay.whatif.sweep import sweep
from tests.helpers import (
    CASES,
    LIMITER_RECORDINGS,
    RECORDINGS,
    arrivals,
    cli,
    combined,
    native,
    policy_of,
    recording,
    write,
)
from tests.replay import reacting
from tests.replay.test_replay import EVERY_ALGORITHM

FIXED = [*recording("fixed-window"), "--policy", RECORDINGS / "fixed-window" / "policy.yaml"]


def report(*arguments):
    result = cli(*arguments, "--format", "json")
    assert result.code == 0, result.err
    return result.json


def enforced(policy, seed=1, **traffic):
    """A log with the statuses that the policy gives."""
    rng = random.Random(seed)
    records = [
        {
            "at": at,
            "caller": who,
            "client_ip": f"192.0.2.{int(who[7:]) // 3}",
            "duration_ms": rng.randrange(700),
        }
        for at, who in arrivals(seed, **{"callers": 8, "seconds": 300} | traffic)
    ]
    with open_snapshot([write("demand", native(*records))], policies=[policy]) as snapshot:
        decisions = simulate(snapshot, policy).decisions().read_all().to_pylist()
    status = policy.refusal_statuses[0]
    return write(
        "enforced",
        native(
            *(
                r | {"status": status if d["limited"] else 200}
                for r, d in zip(records, decisions, strict=True)
            )
        ),
    )


def test_a_plan_adds_up_and_gates_a_change():
    after = report("simulate", *FIXED, "--set", "per-key.rate=12")
    plan = after["plan"]
    assert (
        plan["limited_before"] + plan["newly_refused"] - plan["newly_admitted"]
        == after["limited"]
        > 581
    )
    first_time = {
        c["caller"] for c in after["callers"] if c["limited"] and not c["observed_limited"]
    }
    assert {each["caller"] for each in plan["first_time"]} == first_time != set()
    for breakdown in ("callers", "routes", "limits", "timeline"):
        assert sum(each["limited"] for each in after[breakdown]) == after["limited"]
    lower = write("lower.yaml", f"extends: {FIXED[-1]}\nlimits: [{{name: per-key, rate: 12/10s}}]")
    gate = ["simulate", FIXED[0], "--policy", lower, "--against", FIXED[-1], "--format", "markdown"]
    result = cli(*gate, "--max-newly-limited-callers", 0)
    assert result.code == 1 and "| caller |" in result.out
    assert [cli(*gate, "--max-limited", share).code for share in ("0.5%", "60%", "1")] == [1, 0, 2]


@pytest.mark.parametrize(
    ("real", "hint"),
    [
        ({"anchor": "first_request"}, "anchor"),
        ({"key": "ip"}, "wrong key"),
        ({"nodes": 2}, "2 nodes"),
        ({"status": 503}, "status: 503"),
    ],
)
def test_poor_calibration_says_what_explains_it(real, hint):
    log = enforced(policy_of({"rate": "20/10s"} | real))
    policy = write("policy.yaml", "limits: [{name: a, rate: 20/10s}]")
    assert hint in report("simulate", log, "--policy", policy)["calibration"]["hints"][0]


def test_calibration_blames_whole_seconds():
    folder = RECORDINGS / "nginx-nodelay"
    assert (
        "whole-second"
        in cli("simulate", folder / "combined.log.gz", "--policy", folder / "policy.yaml").out
    )


def test_explain_names_the_limit_and_the_requests_that_used_it():
    log = write(
        "logs/log",
        native(*[{"caller": who, "request_id": f"r{n}"} for n, who in enumerate("abaaa")]),
    )
    command = [
        "simulate",
        log,
        "--policy",
        write("policy.yaml", "limits: [{name: a, rate: 2/minute}]"),
        "--explain",
    ]
    found = report(*command, "log:5")["explanation"]
    assert found == report(*command, "r4")["explanation"]
    assert (found["limit"], found["wait_s"], found["limits"][0]["used"]) == ("a", 56, 2)
    assert [each["line"] for each in found["limits"][0]["earlier"]] == [1, 3]
    assert "Admitted" in cli(*command, "r1").out and cli(*command, "log:9").code == 2


def test_each_candidate_of_a_sweep_equals_its_own_replay():
    swept = report(
        "sweep",
        *FIXED,
        "--vary",
        "per-key.rate=10..50:20",
        "--vary",
        "per-key.anchor=clock,first_request",
    )
    assert len(swept["candidates"]) == 6
    for each in swept["candidates"]:
        alone = report("simulate", *FIXED, *(f"--set={edit}" for edit in each["edits"]))
        assert (each["limited"], each["limited_callers"]) == (
            alone["limited"],
            alone["limited_callers"],
        )


@pytest.mark.parametrize(
    "command", [["simulate"], ["sweep", "--vary", "per-key.rate=1..3"], ["recommend"]]
)
def test_a_caller_limit_on_a_log_without_callers_is_an_error(command):
    result = cli(*command, write("log", combined(9)), *FIXED[1:])
    assert result.code == 2 and "no callers" in result.err


def test_a_replay_of_mostly_unknown_callers_is_no_proof():
    log = write("log", native({"caller": "a"}, {}, {}))
    assert cli("simulate", log, *FIXED[1:], "--max-limited", "1%").code == 3


@pytest.mark.parametrize("limit", [EVERY_ALGORITHM[n] for n in (0, 2, 6, 7, 11)], ids=str)
@pytest.mark.parametrize("target", [Target(requests=0.02), Target(callers=0.25)])
def test_the_recommendation_meets_its_target_and_one_step_lower_does_not(limit, target):
    with open_snapshot([enforced(policy_of({"rate": "unlimited"}))]) as snapshot:
        found = recommend(snapshot, policy_of(limit), target)

        def meets(candidate):
            replay = simulate(snapshot, found.policy.replacing(candidate))
            return replay.limited_share <= 0.02 if target.requests else replay.limited_clients <= 2

        [answer] = found.policy.limits
        assert meets(answer) and not meets(answer.with_quota(answer.quota - 1))
        assert not answer.burst or not meets(answer.edited(burst=answer.burst - 1))


def test_outliers_are_named_and_do_not_set_the_answer():
    usual = [
        {"at": at, "caller": who} for at, who in arrivals(1, callers=20, seconds=600, rate=0.5)
    ]
    abusive = [
        {"at": n / 9, "caller": who, "status": 429} for who in ("x", "y") for n in range(2000)
    ]
    plain = report("recommend", write("usual", native(*usual)))["advice"][0]
    found = report("recommend", write("all", native(*usual, *abusive)), "--output", "out.yaml")
    [advice] = found["advice"]
    assert advice["limit"] == plain["limit"] != advice["with_outliers"]
    assert (
        {each["caller"] for each in advice["outliers"]}
        == {each["caller"] for each in found["capped"]}
        == {"x", "y"}
    )
    assert advice["later"]["requests"] < 0.4 * len(usual)
    assert (
        report("simulate", "all", "--policy", "out.yaml")["limited"] == advice["outcome"]["limited"]
    )


@pytest.mark.parametrize("per", ["tier", "route"])
def test_a_limit_for_each_tier_or_route(per):
    records = [
        {"at": n * gap, "caller": name, "tier": name, "path": f"/{name}"}
        for name, gap in (("gold", 1), ("free", 6))
        for n in range(180 // gap)
    ]
    report(
        "recommend",
        write("log", native(*records)),
        "--per",
        per,
        "--max-limited",
        "0%",
        "--output",
        "out.yaml",
    )
    assert [each.quota for each in load_policy("out.yaml").limits[:2]] == [60, 10]


@pytest.mark.parametrize("name", sorted(set(LIMITER_RECORDINGS) - {"nginx-site"}))
def test_infer_recovers_each_real_gateway(name):
    report("infer", *recording(name), "--output", "inferred.yaml")
    assert report("simulate", *recording(name), "--policy", "inferred.yaml")["agreement"] >= 0.99


@pytest.mark.parametrize(
    "limits",
    [
        [{"rate": "45/minute"}],
        [{"rate": "13/7s", "anchor": "first_request"}],
        [{"algorithm": "sliding_log", "rate": "70/30s", "count_rejected": True, "key": "ip"}],
        [{"algorithm": "token_bucket", "rate": "130/minute", "burst": 27}],
        [{"algorithm": "nginx", "rate": "3/second", "nodelay": True, "status": 503}],
        [{"algorithm": "traefik", "rate": "40/minute", "burst": 5}],
        [{"algorithm": "concurrency", "max": 3}],
        [{"rate": "200/10s", "key": "global"}],
        [{"rate": "6/second"}, {"rate": "150/minute"}],
    ],
    ids=str,
)
def test_infer_searches_rather_than_knows(limits):
    policy = policy_of(*limits)
    with open_snapshot([enforced(policy, 7)]) as snapshot:
        found = infer(snapshot, load_policy())
    assert found.best.agreement.share >= 0.995
    assert {each.key for each in found.best.policy.limits} == {each.key for each in policy.limits}


def test_infer_finds_tiers():
    policy = policy_of(
        {"rate": "60/minute"}, callers={f"caller-{n}": {"rate": "200/minute"} for n in (5, 6, 7)}
    )
    with open_snapshot([enforced(policy, seconds=180)]) as snapshot:
        best = infer(snapshot, load_policy()).best
    assert (best.agreement.errors, best.policy.limits[0].quota, set(best.policy.callers)) == (
        0,
        60,
        set(policy.callers),
    )


def test_infer_reports_two_nodes_and_writes_nothing_on_too_little():
    declared = write("declared.yaml", "limits: [{name: a, rate: 50/minute}]")
    log = enforced(policy_of({"rate": "50/minute", "nodes": 2}))
    assert "2 nodes" in report("infer", log, "--policy", declared)["differences"][0]
    result = cli(
        "infer", write("few", native(*[{"caller": "a", "status": 429}] * 5)), "--output", "out.yaml"
    )
    assert (
        result.code == 3 and "too few" in result.err and not declared.with_name("out.yaml").exists()
    )


def forecast_error(log, policy, rerun):
    found = report("simulate", log, "--policy", policy, "--forecast")
    return sum(
        abs(each["forecast_limited"] - rerun[each["caller"]]) for each in found["callers"]
    ) / sum(rerun.values())


def test_the_forecast_matches_a_rerun():
    folder = CASES / "reaction"
    callers = json.loads((folder / "expected.json").read_text())["callers"]
    rerun = {name: each["limited_on_rerun"] for name, each in callers.items()}
    assert forecast_error(folder / "access.jsonl.gz", folder / "candidate.yaml", rerun) <= 0.1


@pytest.mark.parametrize(
    ("seed", "logged", "candidate"), [(1, 60, 30), (2, 50, 20), (3, 40, 60), (4, 70, 45)]
)
def test_the_forecast_matches_reruns_with_other_seeds_and_limits(seed, logged, candidate):
    log = write("log", native(*reacting.run(seed, logged)))
    rerun = reacting.refusals(reacting.run(seed, candidate))
    assert (
        forecast_error(
            log, write("policy.yaml", f"limits: [{{name: a, rate: {candidate}/minute}}]"), rerun
        )
        <= 0.1
    )


def test_newcomers_get_a_range_and_a_behaviour_can_be_set():
    log = write(
        "log",
        native(
            *({"at": n / 2, "caller": "a", "path": f"/{n}"} for n in range(40)),
            {"at": 900, "caller": "b"},
        ),
    )
    command = [
        "simulate",
        log,
        "--policy",
        write("policy.yaml", "limits: [{name: a, rate: 30/minute}]"),
        "--forecast",
    ]
    found = report(*command)["forecast"]
    assert found == report(*command)["forecast"]
    assert (
        found["expected"]["limited"],
        found["expected"]["failed"],
        found["expected"]["waited"],
    ) == (10, 0, 10)
    assert 40 < found["expected"]["median_wait_s"] <= found["expected"]["p95_wait_s"] < 51
    assert (
        found["alternatives"]["ignores"]["failed"],
        found["alternatives"]["pauses"]["limited"],
    ) == (10, 1)
    assert (
        report(*command, "--behaviour", "pauses")["forecast"]["expected"]
        == found["alternatives"]["pauses"]
    )


@pytest.mark.parametrize("limit", [each for each in EVERY_ALGORITHM if "rate" in each], ids=str)
def test_leaving_quiet_keys_out_of_a_sweep_changes_no_count(limit):
    rng = random.Random(5)
    bursts = [
        {"at": start + rng.random() * 3, "caller": f"caller-{size}"}
        for size in range(1, 40)
        for start in rng.sample(range(3000), 6)
        for _ in range(size)
    ]
    policy = policy_of(limit)
    with open_snapshot([write("log", native(*bursts))], policies=[policy]) as snapshot:
        swept = sweep(snapshot, policy, [f"{policy.limits[0].name}.rate=3,9,20,45,90"])
        alone = [simulate(snapshot, edit_policy(policy, each.edits)).limited for each in swept]
    assert [each.limited for each in swept] == alone and alone[0] > 0


def test_infer_reads_the_tiers_of_callers_that_were_never_refused_from_headers():
    rng = random.Random(3)
    records = [
        {"at": minute * 60 + at, "caller": caller, "status": 200 if n < quota else 429}
        | {"response_headers": {"X-RateLimit-Limit": str(quota)}}
        for minute in range(12)
        for caller, quota, sent in (("a", 30, 45), ("b", 30, 38), ("c", 30, 9), ("d", 500, 9))
        for n, at in enumerate(sorted(rng.uniform(0, 59) for _ in range(sent)))
    ]
    found = report("infer", write("log", native(*records)), "--output", "inferred.yaml")
    policy = load_policy("inferred.yaml")
    assert found["agreement"] == 1 and policy.limits[0].quota == 30
    assert [(key, each.rate.count) for key, each in policy.overrides(policy.limits[0])] == [
        ("d", 500)
    ]
