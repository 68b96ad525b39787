"""Reports put the verdict first, and say each thing once."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from gateaudit.audit import new_baseline
from tests.helpers import cli, combined, native, spawn, write
from tests.reports import shop

SHOP = (shop.LOG, "--policy", shop.POLICY)


def test_an_audit_of_the_shop():
    brief = cli("audit", *SHOP, "-o", "report.md", "-o", "report.html").out
    assert brief.startswith("Failed") and shop.fits_a_terminal(brief)
    assert brief.count("limit.near") == 1 and "leak.url" not in brief
    assert "13:37:38" in Path("report.md").read_text("utf-8")
    page = Path("report.html").read_text("utf-8")
    order = ["<h1>API audit", "need to be fixed", "a password hash", "Callers affected", "leak.url"]
    assert sorted(order, key=page.index) == order
    assert re.search(r">backoffice</td><td[^>]*>7<", page)


def test_calibration_comes_before_the_figures():
    text = cli("simulate", *SHOP).out
    assert text.index("agree with the log") < text.index("527 refused") and shop.fits_a_terminal(
        text
    )


def test_a_rule_with_only_known_findings_does_not_read_fail(monkeypatch):
    calls, real = [], new_baseline.gaps_to_accept
    monkeypatch.setattr(new_baseline, "gaps_to_accept", lambda a: calls.append(1) or real(a))
    log = write("log", native({"response_body": {"a": "sk_live_Zq81xK7vPw93mT5sbb"}}))
    cli("audit", log, "--write-baseline", write("known.json", '{"findings": []}'))
    known = cli("audit", log, "--baseline", "known.json", "--verbose")
    assert re.search(r"leak.value +error +known ", known.out) and "fail" not in known.out
    assert len(calls) == 1


def test_one_screen_gets_a_reason_once():
    child = spawn("audit", write("log", combined(3)), stderr=subprocess.STDOUT)
    assert child.communicate()[0].count(b"no rule at the severity") == 1
    assert "no rule at the severity" in cli("audit", "log").err


def on_one_screen(*arguments):
    """All that a terminal would show, which must fit it."""
    text = spawn(*arguments, stderr=subprocess.STDOUT).communicate()[0].decode()
    assert shop.fits_a_terminal(text), text
    return " ".join(text.split())


def test_several_recommendations_share_a_table():
    text = on_one_screen("recommend", *SHOP)
    assert "search 217 30/minute, burst 3 95 46/minute, burst 45 2" in text
    assert "whose requests fail: 198.51.100.66" in text and "miss the target" in text
    assert cli("recommend", *SHOP, "--verbose").out.count("Today's limit is") == 5


def test_a_plan_with_a_forecast():
    edits = [f"--set={each}.burst=3" for each in ("login", "api", "perip-v1", "graphql")]
    text = on_one_screen("simulate", *SHOP, *edits, "--forecast")
    assert text.count("burst 3") == 4 and "plain replay" in text and "--verbose" in text
    assert "Assumptions" in cli("simulate", *SHOP, *edits, "--forecast", "--verbose").out


@pytest.mark.parametrize("count", [8, 20, 34])
def test_many_failing_rules_are_all_named(count):
    names = [f"own.n{number:02}" for number in range(count)]
    rules = {each: {"severity": "error", "sql": "status = 200"} for each in names}
    log = write("log", native(*({"path": f"/{each}"} for each in "abcd")))
    text = on_one_screen("audit", log, "-p", write("p.yaml", yaml.safe_dump({"rules": rules})))
    assert text.startswith("Failed") and [each for each in names if each not in text] == []


def test_folded_gaps_still_withhold_the_proof_and_are_not_repeated():
    names = [f"own.n{number:02}" for number in range(20)]
    rules = {each: {"severity": "error", "sql": "duration_ms > 5"} for each in names}
    log = write("log", native(*({"path": f"/{each}"} for each in "abcd")))
    arguments = "audit", log, "-p", write("p.yaml", yaml.safe_dump({"rules": rules}))
    text = on_one_screen(*arguments)
    assert text.startswith("Not proved") and all(f"{each} (0 of 4)" in text for each in names)
    apart = cli(*arguments)
    assert (apart.code, apart.err.count("could check 0 of 4")) == (3, 20)


def test_the_long_descriptions_of_an_inference_are_wrapped():
    assert "Runners-up 88.6% 30/minute" in on_one_screen("infer", write("log", searches()))


def searches():
    """The shop's one customer whom the limit on searches refused."""
    own = (each for each in shop.records() if each["jwt_sub"] == "initech")
    return "".join(f"{json.dumps(each)}\n" for each in own)
