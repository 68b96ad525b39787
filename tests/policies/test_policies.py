import re

import jsonschema
import pytest
import yaml

from gateaudit.audit.loading import load_policy, parse_policy
from gateaudit.core.errors import PolicyError
from gateaudit.core.units import parse_rate
from gateaudit.policies.loader import policy_yaml, preset_names
from gateaudit.replay.whatif.edits import edit_policy
from tests.helpers import ROOT, cli, write

LIMIT = "version: 1\nlimits:\n  - name: a\n    rate: 60/minute\n"


@pytest.mark.parametrize(
    "text",
    [
        "60/minute",
        "60/min",
        "60r/m",
        "60 per minute",
        "60 req/min",
        "60 / Minute",
        "60rpm",
        "60/60s",
        "60 requests per 1 minute",
    ],
)
def test_spellings_of_one_rate(text):
    assert str(parse_rate(text)) == "60/minute"


@pytest.mark.parametrize("text", ["10,000/day", "10 000/d", "10k/24h", "10_000 a day"])
def test_spellings_of_a_large_rate(text):
    assert str(parse_rate(text)) == "10000/day"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            LIMIT + "    algoritm: nginx\n",
            "p.yaml:5: limits[0].algoritm: unknown key; did you mean 'algorithm'?",
        ),
        (
            LIMIT + "    algorithm: sliding-log\n",
            "p.yaml:5: limits[0].algorithm: unknown value; did you mean 'sliding_log'?",
        ),
        (LIMIT + "    burst: 5\n", "p.yaml:5: limits[0].burst: fixed_window takes rate, anchor"),
        (
            LIMIT + "    match: {methd: GET}\n",
            "p.yaml:5: limits[0].match.methd: unknown key; did you mean 'method'?",
        ),
        (LIMIT + "    match: {status: 200}\n", "p.yaml:5: limits[0].match: a limit decides before"),
        (
            LIMIT + "    match: {ip: 10.0.0/8}\n",
            "p.yaml:5: limits[0].match.ip[0]: '10.0.0/8' is not an address",
        ),
        (LIMIT + "    rate: 5/s\n", "p.yaml:5: limits[0].rate: this key appears twice"),
        (
            LIMIT + "  - {name: a, rate: 1/s}\n",
            "p.yaml:5: limits[1].name: another limit has this name",
        ),
        (
            LIMIT.replace("60/minute", "60"),
            "p.yaml:4: limits[0].rate: '60' is not a rate; write it like 60/minute",
        ),
        (
            LIMIT.replace("60/minute", "2.5/s"),
            "p.yaml:4: limits[0].rate: the count must be a whole number; write 5/2s",
        ),
        (
            LIMIT + "callers: {x: {limits: {b: 1/s}}}\n",
            "p.yaml:5: callers.x.limits.b: no such limit",
        ),
        ("extends: bcs\nlimits:\n  - {name: new}\n", "p.yaml:3: limits[0]: rate is required"),
        ("extends: bsc\n", "p.yaml:1: extends: no preset or file 'bsc'; did you mean 'bcs'?"),
        ("extends: p.yaml\n", "p.yaml:1: extends: the policies extend each other in a circle"),
        ("version: 2\n", "p.yaml:1: version: this gateaudit reads version 1"),
        ("limts: []\n", "p.yaml:1: limts: unknown key; did you mean 'limits'?"),
        (
            "rules:\n  leak.feild: off\n",
            "p.yaml:2: rules.leak.feild: unknown rule; did you mean 'leak.field'?",
        ),
        (
            "rules:\n  leak.value:\n    patterns: ['(?<=a)b']\n",
            "p.yaml:3: rules.leak.value.patterns[0].pattern: not an RE2 pattern",
        ),
        (
            "waivers:\n  - {rule: leak.url, reason: x}\n",
            "p.yaml:2: waivers[0].expires: this key is required",
        ),
        ("limits:\n\t- name: a\n", "indent with spaces"),
        ("", "p.yaml:1: expected keys"),
    ],
)
def test_a_mistake_gives_file_line_key_and_fix(text, message):
    result = cli("policy", "check", write("p.yaml", text))
    assert result.code == 2 and message in result.err and len(result.err.splitlines()) == 1


def test_a_mistake_in_an_extended_file_is_reported_there():
    write("base/base.yaml", LIMIT + "    kye: ip\n")
    with pytest.raises(PolicyError, match=r"base\.yaml:5"):
        load_policy(write("base/own.yaml", "extends: base.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_policy_as_windows_saves_it(encoding):
    text = LIMIT + "callers: {Ёлка: {tier: no}}\n"
    saved = load_policy(write("p.yaml", text.replace("\n", "\r\n").encode(encoding)))
    assert policy_yaml(saved) == policy_yaml(load_policy(write("p.yaml", text)))
    assert saved.callers["Ёлка"].tier == "no"


def test_limits_merge_by_name_and_rules_by_id():
    own = """
        extends: bcs
        limits:
          - {name: integration, algorithm: token_bucket, burst: 5}
          - {name: exports, group: token, match: {path: "**/export"}, rate: 5/minute}
        rules:
          leak.field: {fields: [iban]}
          error.shape: {inherit: false, shapes: [{fields: detail}]}
          retry.early: error
          header.echo: off
    """
    policy = load_policy(write("p.yaml", own))
    assert [each.name for each in policy.limits] == ["exports", "mcp", "integration"]
    assert policy.limit("integration").describe() == "60/minute by caller, token_bucket, burst 5"
    rules = policy.rules
    assert {"iban", "sign_url"} < set(rules["leak.field"].fields) and len(
        rules["error.shape"].shapes
    ) == 1
    assert (
        rules["retry.early"].severity,
        rules["header.echo"].enabled,
        rules["leak.value"].well_known,
    ) == ("error", False, True)


def test_edits_are_checked_like_a_file():
    policy = edit_policy(load_policy("bcs"), ["mcp.rate=30", "mcp.key=[caller, route]"])
    assert policy.limit("mcp").describe() == "30/minute by caller and route, fixed_window"
    for edit in ("mpc.rate=1", "mcp.rte=1", "mcp.rate=fast", "rate"):
        with pytest.raises(PolicyError):
            edit_policy(policy, [edit])


@pytest.mark.parametrize("preset", preset_names())
def test_presets_fit_the_schema_and_what_is_shown_loads_again(preset):
    schema = cli("policy", "schema").json
    shown = cli("policy", "show", preset).out
    for text in (shown, (ROOT / "policies" / "presets" / f"{preset}.yaml").read_text("utf-8")):
        jsonschema.validate(yaml.safe_load(text), schema)
    original = load_policy(preset)
    for text in (shown, policy_yaml(original)):
        again = load_policy(write("shown.yaml", text))
        assert policy_yaml(again, all_rules=True) == shown
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"limits": [{"name": "a", "algoritm": "nginx"}]}, schema)


def test_fixed_words_are_read_in_any_case():
    text = """
    limits: [{name: a, key: caller, algorithm: fixed_window, anchor: clock, rate: 5/minute}]
    rules: {retry.early: {severity: error}}
    """
    shouted = re.sub(r"caller|fixed_window|clock|minute|error", lambda word: word[0].upper(), text)
    assert parse_policy(shouted).model_dump() == parse_policy(text).model_dump()
