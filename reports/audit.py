"""An audit as a document for people."""

from collections.abc import Iterator
from itertools import groupby

from gateaudit.audit.findings import Example, Finding
from gateaudit.audit.run import Audit
from gateaudit.audit.verdicts import RuleResult
from gateaudit.reports.document import Block, Heading, Item, Table, cell, counted
from gateaudit.reports.store import extent_line, problem_blocks, rejected_blocks

SHOWN_FINDINGS = 5
_ORDER = ("fail", "not_checked", "pass", "nothing to check")


def headline(finding: Finding) -> str:
    place = "by" if finding.caller else "on"
    text = f"{finding.what} {place} {finding.subject}" if finding.subject else finding.what
    text += f" at {finding.host}" if finding.host else ""
    return text + (f" in version {finding.api_version}" if finding.api_version else "")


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
        (name, r.severity, r.label, r.violations, coverage(r)) for name, r in audit.rules.items()
    ]
    rows.sort(key=lambda row: _ORDER.index(row[2]))
    yield Table(("rule", "severity", "status", "violations", "checked"), rows)
    if audit.skipped:
        yield f"Skipped: {', '.join(audit.skipped)}"
    if partial := {name: each for name, each in audit.rules.items() if each.gap_count}:
        yield Heading("Not fully checked")
    for name, each in partial.items():
        accepted = "" if each.new_gaps else " (accepted by the baseline)"
        # Where nothing was checked, a list of routes would add nothing.
        places = [each.unchecked_places] if each.checked else []
        yield Item(f"{name}:", f"log {each.to_log}{accepted}", places)
    yield from rejected_blocks(audit.snapshot)
    yield from problem_blocks(audit.problems)
    yield Heading(audit.verdict.headline)
