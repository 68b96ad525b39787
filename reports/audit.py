"""An audit as a document for people."""

from collections.abc import Iterator
from itertools import groupby

from gateaudit.audit.findings import Example, Finding
from gateaudit.audit.run import Audit, RuleResult
from gateaudit.core.errors import CLEAN, FINDINGS
from gateaudit.policies.rule_settings import SEVERITIES
from gateaudit.reports.document import Block, Heading, Item, Table, cell, counted
from gateaudit.reports.store import extent_line, problem_blocks, rejected_blocks

SHOWN_FINDINGS = 5


def verdict(audit: Audit) -> str:
    new = {
        severity: sum(r.new_findings for r in audit.rules.values() if r.severity == severity)
        for severity in reversed(SEVERITIES)
    }
    counts = ", ".join(f"{count:,} {severity}" for severity, count in new.items() if count)
    known = sum(each.findings - each.new_findings for each in audit.rules.values())
    findings = f"findings: {counts}" if counts else "no findings"
    findings += f"; {known:,} in the baseline or waived" if known else ""
    passed = "Passed" if audit.findings else "Clean"
    outcome = {CLEAN: passed, FINDINGS: "Failed"}.get(audit.exit_code, "Not proved")
    return f"{outcome} ({findings})"


def headline(finding: Finding) -> str:
    place = "by" if finding.caller else "on"
    return f"{finding.what} {place} {finding.subject}" if finding.subject else finding.what


def example_line(example: Example) -> str:
    request = f" (request {example.request_id})" if example.request_id else ""
    evidence = f": {example.evidence}" if example.evidence else ""
    return f"{example.file}:{example.line}{request}{evidence}"


def details(finding: Finding) -> list[str]:
    seen = cell(finding.first_seen)
    seen += f" to {cell(finding.last_seen)}" if finding.last_seen != finding.first_seen else ""
    summary = "; ".join(
        filter(None, (f"{counted(finding.count, 'request')}, {seen}", finding.note))
    )
    return [f"{summary}; fingerprint {finding.fingerprint}", *map(example_line, finding.examples)]


def coverage(result: RuleResult) -> str:
    cut = f", {result.cut_bodies:,} cut" if result.cut_bodies else ""
    return f"{result.checked:,} of {result.applicable:,}{cut}"


def audit_document(audit: Audit) -> Iterator[Block]:
    yield f"Audit under {audit.policy.name}: {extent_line(audit.snapshot)}"
    new = (each for each in audit.findings if each.state == "new")
    for rule_id, group in groupby(new, lambda each: each.rule):
        findings = list(group)[:SHOWN_FINDINGS]
        yield Heading(f"{rule_id}: {findings[0].title} ({findings[0].side})")
        yield from (Item(each.severity, headline(each), details(each)) for each in findings)
        if more := audit.rules[rule_id].new_findings - len(findings):
            yield Item("…", f"and {more:,} more; --violations lists every hit")
        yield Item("Fix:", findings[0].remedy)
    yield Heading("Rules")
    rows = [
        (name, r.severity, r.status, r.violations, coverage(r)) for name, r in audit.rules.items()
    ]
    rows.sort(key=lambda row: (row[2] == "pass", row[2]))
    yield Table(("rule", "severity", "status", "violations", "checked"), rows)
    if audit.skipped:
        yield f"Skipped: {', '.join(audit.skipped)}"
    advice = [
        (name, r.to_log) for name, r in audit.rules.items() if r.to_log and audit.snapshot.requests
    ]
    if advice:
        yield Heading("Not fully checked")
        yield Table(("rule", "what to log"), advice)
    yield from rejected_blocks(audit.snapshot)
    yield from problem_blocks(audit.problems)
    yield Heading(verdict(audit))
