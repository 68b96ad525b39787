import gzip
import json
from pathlib import Path

import pytest
import yaml

from gateaudit.audit.examples import audit_requests, examples_of
from gateaudit.audit.loading import parse_policy
from gateaudit.reports.results.catalogue import RuleCatalogue
from gateaudit.sample_logs.generate import DAYS, day
from tests.helpers import CASES, RECORDINGS, ROOT, cli, native, read_csv, write

RULE_IDS = [each.id for each in RuleCatalogue.of(None).rules]
JUDGED = json.loads((CASES / "contract" / "judged.json").read_text())
LEAK = {"response_body": {"sign_url": "x"}}
LEAKS_ONLY = "rules: {leak.field: {fields: [sign_url]}}\n"


@pytest.mark.parametrize("rule_id", RULE_IDS)
def test_each_example_gives_the_status_that_it_states(rule_id):
    examples = examples_of(rule_id)
    policy = parse_policy(yaml.safe_dump(examples.policy))
    policy = policy.with_limits(*policy.limits, rules={rule_id: policy.rules[rule_id]})
    assert examples.fires and examples.passes
    kinds = {"fail": examples.fires, "pass": examples.passes, "not_checked": examples.unchecked}
    wrong = {
        name: found
        for status, own in kinds.items()
        for name, requests in own.items()
        if (found := audit_requests(policy, requests).rules[rule_id].status) != status
    }
    assert wrong == {}
    assert next(iter(examples.fires)) in cli("rules", rule_id).out


@pytest.mark.parametrize("preset", JUDGED)
@pytest.mark.parametrize("store", [[], ["--store", "store"]])
def test_the_planted_violations_are_found_exactly(preset, store):
    log = CASES / "contract" / f"{preset}.jsonl"
    assert cli("audit", log, *store, "--policy", preset, "--violations", "hits.csv").code == 1
    found = [
        (row["rule"], row["line"]) for row in read_csv("hits.csv") if row["rule"] in JUDGED[preset]
    ]
    expected = [
        (row["rule"], row["line"])
        for row in read_csv(CASES / "contract" / "expected.csv")
        if row["preset"] == preset
    ]
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    "arguments",
    [
        ["access.log.gz"],
        ["text.log.gz", "--log-format", RECORDINGS / "nginx-bodies" / "gateway.conf"],
    ],
)
def test_leaks_in_a_real_nginx_log_with_cut_bodies(arguments):
    folder = RECORDINGS / "nginx-bodies"
    result = cli(
        "audit",
        folder / arguments[0],
        *arguments[1:],
        "--policy",
        "bcs",
        "--violations",
        "hits.csv",
        "--format",
        "json",
    )
    assert (result.code, result.json["requests"]) == (1, 197) and "rt_fake" not in result.out
    leaking = {row["request_id"] for row in read_csv("hits.csv") if row["rule"] == "leak.field"}
    assert leaking == set(json.loads((folder / "leaks.json").read_text())["leaking_request_ids"])
    assert result.json["rules"]["leak.field"]["cut_bodies"] > 0


@pytest.mark.parametrize("preset", DAYS)
def test_a_clean_day_passes_every_rule(preset):
    result = cli(
        "audit",
        write("day", day(preset, story=False, seed=5)),
        "--policy",
        preset,
        "--fail-on",
        "warning",
        "--format",
        "json",
    )
    assert result.code == 0, result.json["findings"]
    assert cli("audit", "day", "--fail-on", "warning").code == 0


@pytest.mark.parametrize(
    ("preset", "story"),
    [
        ("bcs", {("leak.field", None), ("limit.near", "research-agent")}),
        ("finance-os", {("paging.small", "nightly-sync"), ("retry.early", "checkout-plugin")}),
        ("ngensia", {("warning.operation", None), ("retry.after_warning", "mail-importer")}),
    ],
)
def test_the_samples_come_from_the_script_and_tell_their_story(preset, story):
    sample = ROOT / "sample_logs" / f"{preset}.jsonl.gz"
    assert gzip.decompress(sample.read_bytes()).decode() == day(preset)
    findings = cli("audit", sample, "--policy", preset, "--format", "json").json["findings"]
    assert story <= {(each["rule"], each["caller"]) for each in findings}
    assert cli("simulate", sample, "--policy", preset, "--format", "json").json["agreement"] == 1


def test_new_fields_work_on_stored_data_and_new_patterns_say_what_to_do():
    log = write("log", native({"response_body": {"sha256_pin": 1, "a": "INN-1234"}}))
    cli("ingest", log)
    assert (
        cli(
            "audit", "--policy", write("fields.yaml", "rules: {leak.field: {fields: sha256Pin}}")
        ).code
        == 1
    )
    patterns = write("patterns.yaml", "rules: {leak.value: {patterns: 'INN-\\d+'}}")
    result = cli("audit", "--policy", patterns)
    assert result.code == 3 and "ingest them again" in result.err
    cli("ingest", log, "--policy", patterns)
    assert (
        cli("audit", "--policy", patterns, "--format", "json").json["rules"]["leak.value"][
            "violations"
        ]
        == 1
    )


def test_many_hits_make_a_short_report_and_every_one_is_listed():
    words = [a + b for a in "abcdefghij" for b in "klmnopqrst"]
    log = write("log", native(*[LEAK | {"path": f"/{words[n % 100]}"} for n in range(30_000)]))
    result = cli(
        "audit", log, "--policy", write("policy.yaml", LEAKS_ONLY), "--violations", "hits.csv"
    )
    listed = result.out.count("the field sign_url on")
    assert len(result.out.splitlines()) <= 40 and f"and {100 - listed} more" in result.out
    assert len(read_csv("hits.csv")) == 30_000


def test_severity_match_and_fail_on():
    policy = write(
        "policy.yaml",
        "rules: {leak.field: {fields: sign_url, severity: warning, exclude: {path: /own}}}",
    )
    command = [
        "audit",
        write("log", native(LEAK, LEAK | {"path": "/own"})),
        "--policy",
        policy,
        "--format",
        "json",
    ]
    assert (cli(*command).code, cli(*command, "--fail-on", "warning").code) == (0, 1)
    assert cli(*command).json["rules"]["leak.field"]["violations"] == 1


@pytest.mark.parametrize(
    "sql",
    [
        "stauts = 1",
        "true); DROP TABLE sources; SELECT (1",
        "(SELECT count(*) FROM read_text('log')) > 0",
    ],
)
def test_a_bad_sql_rule_is_a_policy_error(sql):
    policy = write("policy.yaml", yaml.safe_dump({"rules": {"own": {"sql": sql}}}))
    for command in (
        ["audit", write("log", native({})), "--policy", policy],
        ["policy", "check", policy],
    ):
        result = cli(*command)
        assert result.code == 2 and "rules.own.sql" in result.err


@pytest.mark.parametrize(
    ("form", "name", "in_file", "on_stdout"),
    [
        ("json", "out.html", "<!doctype", "{"),
        ("json", "out", "{", "not proved"),
        ("sarif", "out.json", "{", "not proved"),
    ],
)
def test_format_is_a_lone_files_unless_its_ending_says_otherwise(form, name, in_file, on_stdout):
    result = cli("audit", write("log", native({})), "--format", form, "--output", name)
    assert Path(name).read_text("utf-8").lower().startswith(in_file)
    assert result.out.lower().startswith(on_stdout)


@pytest.mark.parametrize(
    "sql",
    [
        "-- a read that isn't quick\nduration_ms > 5 AND path <> 'host'",
        "/* it's */ method || ' host' = 'GET host'",
        "duration_ms > 5 -- at the end",
        "$$host's$$ = 'host''s'",
    ],
)
def test_a_users_sql_is_run_as_written(sql):
    policy = write("policy.yaml", yaml.safe_dump({"rules": {"own": {"sql": sql}}}))
    assert cli("audit", write("log", native({"duration_ms": 9})), "--policy", policy).code == 1
