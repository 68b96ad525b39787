"""Reports put the verdict first, and say each thing once."""

import re
import subprocess
from pathlib import Path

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
