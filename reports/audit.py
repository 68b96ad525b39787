"""An audit as a document for people: the verdict, what to do, and then the evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from gateaudit.audit.findings import MOST_EXAMPLES, MOST_FINDINGS, Example, Finding
from gateaudit.audit.operations import OperationUse
from gateaudit.audit.rules.base import Rule
from gateaudit.audit.run import Audit
from gateaudit.audit.verdicts import RuleResult
from gateaudit.core.errors import FINDINGS
from gateaudit.core.sql import Row
from gateaudit.policies.rule_settings import SEVERITIES, Severity
from gateaudit.reports.document import Block, Heading, Item, Table, counted, first_to_fit
from gateaudit.reports.store import extent_line, problem_blocks, rejected_blocks
from gateaudit.reports.wording import listing, stretch

_ORDER = ("fail", "known, not_checked", "not_checked", "known", "pass", "nothing to check")
_COUNTED_AS = {
    "fail": "with findings",
    "known, not_checked": "not fully checked",
    "not_checked": "not fully checked",
    "known": "with known findings only",
    "pass": "passed",
    "nothing to check": "had nothing to check",
}


class _Depth(NamedTuple):
    findings: int
    """Of each rule."""
    details: int
    """The lines under each finding."""
    folded: tuple[Severity, ...] = ()
    """Such rules share a line, unless they fail the run."""


_ALL = _Depth(MOST_FINDINGS, 1 + MOST_EXAMPLES)
_BRIEF = [
    _Depth(3, 2, ("info",)),
    _Depth(3, 1, ("info",)),
    _Depth(3, 0, ("info",)),
    _Depth(3, 0, ("info", "warning")),
]


def _headline(
    what: str, by_caller: bool, subject: str, host: str | None, version: str | None
) -> str:
    text = f"{what} {'by' if by_caller else 'on'} {subject}" if subject else what
    return text + (f" at {host}" if host else "") + (f" in version {version}" if version else "")


def headline(finding: Finding) -> str:
    where = finding.subject, finding.host, finding.api_version
    return _headline(finding.what, bool(finding.caller), *where)


def place_of(row: Row, rule: Rule) -> str:
    """The headline for a row of an audit's `groups`."""
    where = row["subject"], row["host"], row["api_version"]
    return _headline(row["what"], rule.grouped_by == "caller", *where)


def example_line(example: Example) -> str:
    request = f" (request {example.request_id})" if example.request_id else ""
    evidence = f": {example.evidence}" if example.evidence else ""
    return f"{example.file}:{example.line}{request}{evidence}"


def details(finding: Finding) -> list[str]:
    seen = f"{counted(finding.count, 'request')}, {stretch(finding.first_seen, finding.last_seen)}"
    summary = "; ".join(filter(None, (seen, finding.note, f"fingerprint {finding.fingerprint}")))
    return [summary, *map(example_line, finding.examples)]


def coverage(result: RuleResult) -> str:
    cut = f", {result.cut_bodies:,} cut" if result.cut_bodies else ""
    return f"{result.checked:,} of {result.applicable:,}{cut}"


def worst_first(audit: Audit) -> list[tuple[str, RuleResult]]:
    def rank(result: RuleResult) -> tuple[int, int]:
        return _ORDER.index(result.label), -SEVERITIES.index(result.severity)

    return sorted(audit.rules.items(), key=lambda each: rank(each[1]))


def rule_counts(audit: Audit) -> str:
    counts = Counter(_COUNTED_AS[each.label] for _, each in worst_first(audit))
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())


def audit_document(audit: Audit, *, verbose: bool = False) -> list[Block]:
    return first_to_fit(_blocks(audit, each) for each in ([_ALL] if verbose else _BRIEF))


def _blocks(audit: Audit, depth: _Depth) -> Iterator[Block]:
    verbose = depth is _ALL
    yield Heading(audit.verdict.headline)
    yield f"{extent_line(audit.snapshot)}, under {audit.policy.name}"
    # What decided the verdict comes first.
    parts = [problem_blocks(audit.problems), _findings(audit, depth)]
    yield from chain(*(reversed(parts) if audit.exit_code == FINDINGS else parts))
    if audit.verdict.only_new and not verbose:
        return
    yield from _gaps(audit, verbose)
    yield from _operations(audit, verbose)
    yield from rejected_blocks(audit.snapshot)
    if verbose:
        yield Heading("Rules")
        rows = [(n, r.severity, r.label, r.violations, coverage(r)) for n, r in worst_first(audit)]
        yield Table(("rule", "severity", "status", "violations", "checked"), rows)
    else:
        yield from ("", f"Rules: {rule_counts(audit) or 'none ran'}. See --verbose.")
    if audit.skipped:
        yield f"Skipped: {', '.join(audit.skipped)}"


def _findings(audit: Audit, depth: _Depth) -> Iterator[Block]:
    new, verbose = (each for each in audit.findings if each.state == "new"), depth is _ALL
    folded = defaultdict(list)
    for rule_id, group in groupby(new, lambda each: each.rule):
        findings, result = list(group), audit.rules[rule_id]
        if result.severity in depth.folded and not audit.verdict.fails(result):
            subjects = list(dict.fromkeys(each.subject for each in findings))
            total = result.new_findings if result.new_findings > len(findings) else None
            folded[result.severity].append(f"{rule_id} ({listing(subjects, 2, total)})")
            continue
        yield Heading(f"{rule_id}: {findings[0].title} ({findings[0].side})")
        yield Item("Fix:", findings[0].remedy)
        for each in findings[: depth.findings]:
            facts = [audit.news[each.fingerprint]] if audit.news else []
            facts += [] if depth.details else [counted(each.count, "request")]
            text = headline(each) + (f" ({'; '.join(facts)})" if facts else "")
            yield Item(each.severity, text, details(each)[: depth.details])
        if (more := result.new_findings - depth.findings) > 0:
            option = "--violations lists every hit" if verbose else "--verbose lists them"
            yield Item("…", f"and {more:,} more; {option}")
    yield from [""] if folded else []
    yield from (f"{severity.capitalize()}: {'; '.join(each)}" for severity, each in folded.items())
    if verbose and (known := [each for each in audit.findings if each.state != "new"]):
        yield Heading("In the baseline or waived")
        yield from (Item(e.rule + ":", headline(e), details(e)[:1]) for e in known)


def operations_line(used: list[OperationUse]) -> str:
    idle = [f"{each.method} {each.route}" for each in used if not each.requests]
    line = f"The traffic exercised {len(used) - len(idle):,} of {counted(len(used), 'operation')}"
    return line + (f"; not {listing(idle)}." if idle else ".")


def _operations(audit: Audit, verbose: bool) -> Iterator[Block]:
    if used := audit.operations:
        yield from (Heading("Operations") if verbose else "", operations_line(used))
    if used and verbose:
        rows = [(f"{each.method} {each.route}", each.requests, each.served) for each in used]
        yield Table(("operation", "requests", "answered 2xx"), rows)


def _gaps(audit: Audit, verbose: bool) -> Iterator[Block]:
    """Those that withhold the proof are already named under it."""
    partial = {
        name: each
        for name, each in audit.rules.items()
        if each.gap_count and not audit.verdict.withholds_proof(each)
    }
    if partial:
        yield Heading("Not fully checked")
    needs: dict[str, list[str]] = {}
    for name, each in partial.items():
        need = f"log {each.to_log}{'' if each.new_gaps else ' (accepted by the baseline)'}"
        # Where nothing was checked, a list of routes would add nothing.
        if each.checked and (verbose or audit.verdict.fails(each)):
            yield Item(f"{name}:", need, [each.unchecked_places])
        else:
            needs.setdefault(need, []).append(
                f"{name} ({coverage(each)})" if each.checked else name
            )
    yield from (Item(f"{', '.join(names)}:", need) for need, names in needs.items())
