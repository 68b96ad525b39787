"""SARIF 2.1.0 for GitHub code scanning.

Logs are rarely in the repository and their lines move, so a result points at the policy's rule.
"""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gateaudit.audit.findings import Finding
from gateaudit.audit.rules.base import Rule, rules_of
from gateaudit.audit.run import Audit
from gateaudit.policies.loader import preset_names
from gateaudit.reports.audit import details, headline
from gateaudit.reports.escaping import printable

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}


def to_sarif(audit: Audit) -> dict[str, Any]:
    rule_ids = list(audit.rules)
    rules = [_rule(each, rules_of(audit.policy)[each]) for each in rule_ids]
    notifications = [{"level": "error", "message": _message(each)} for each in audit.problems]
    run = {
        "tool": {"driver": {"name": "gateaudit", "version": version("gateaudit"), "rules": rules}},
        "invocations": [
            {
                "executionSuccessful": not audit.problems,
                "exitCode": audit.exit_code,
                "toolExecutionNotifications": notifications,
            }
        ],
        # GitHub ignores suppressions, so known and waived findings are left out.
        "results": [
            _result(audit, f, rule_ids.index(f.rule)) for f in audit.findings if f.state == "new"
        ],
    }
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }


def _message(*lines: str) -> dict[str, str]:
    """In a message, brackets make a link and braces a placeholder."""
    text = "\n".join(map(printable, lines))
    return {"text": text.translate({91: "\\[", 93: "\\]", 123: "{{", 125: "}}"})}


def _rule(rule_id: str, rule: Rule) -> dict[str, Any]:
    return {
        "id": rule_id,
        "shortDescription": {"text": rule.title[:1024]},
        "fullDescription": {"text": f"{rule.title}. The fault is the {rule.party}'s."[:1024]},
        "help": {"text": rule.how_to_fix},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
    }


def _result(audit: Audit, finding: Finding, index: int) -> dict[str, Any]:
    line = (
        1 if audit.policy.name in preset_names() else audit.policy.rule_lines.get(finding.rule, 1)
    )
    location = {
        "artifactLocation": {"uri": _policy_uri(audit.policy.name)},
        "region": {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 2},
    }
    return {
        "ruleId": finding.rule,
        "ruleIndex": index,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{finding.title}: {headline(finding)}.", *details(finding)),
        "locations": [{"physicalLocation": location}],
        "partialFingerprints": {"gateaudit/v1": finding.fingerprint},
    }


def _policy_uri(name: str) -> str:
    if name in preset_names():
        return f"gateaudit/presets/{name}.yaml"
    relative = Path(os.path.relpath(name))
    return quote(relative.name if ".." in relative.parts else relative.as_posix())
