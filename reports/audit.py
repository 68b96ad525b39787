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
    names_gaps_only: bool = False
    """What to log, and where, is left to `--verbose`."""
    lined_rules: int | None = None
    """So many rules get one item each, in place of a section. The rest are only named."""
    remedies: bool = True


_ALL = _Depth(MOST_FINDINGS, 1 + MOST_EXAMPLES)
_MINOR: tuple[Severity, ...] = ("info", "warning")
_MOST_NAMED = 30
_BRIEF = [
    _Depth(3, 2, ("info",)),
    _Depth(3, 1, ("info",)),
    _Depth(3, 0, ("info",)),
    _Depth(3, 0, _MINOR),
    _Depth(1, 0, _MINOR),
    _Depth(1, 0, _MINOR, names_gaps_only=True),
    _Depth(1, 0, _MINOR, names_gaps_only=True, lined_rules=12),
    *(_Depth(1, 0, _MINOR, True, lined_rules=each, remedies=False) for each in (24, 12, 6)),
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
    parts = [_problems(audit, depth), _findings(audit, depth)]
    yield from chain(*(reversed(parts) if audit.exit_code == FINDINGS else parts))
    if audit.verdict.only_new and not verbose:
        return
    yield from _gaps(audit, depth)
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


def _problems(audit: Audit, depth: _Depth) -> Iterator[Block]:
    verdict = audit.verdict
    unproved = [name for name, each in audit.rules.items() if verdict.withholds_proof(each)]
    if not (depth.names_gaps_only and unproved):
        yield from problem_blocks(audit.problems)
        return
    yield Heading("No proof")
    yield from (Item("-", each) for each in verdict.input_problems)
    text = f"{_with_coverage(audit, unproved)} checked too little; --verbose says what to log"
    yield Item("-", text, stands_for=audit.problems)


def _with_coverage(audit: Audit, rule_ids: list[str]) -> str:
    return listing([f"{each} ({coverage(audit.rules[each])})" for each in rule_ids], _MOST_NAMED)


def _findings(audit: Audit, depth: _Depth) -> Iterator[Block]:
    new, verbose = (each for each in audit.findings if each.state == "new"), depth is _ALL
    folded, listed = defaultdict(list), {}
    for rule_id, group in groupby(new, lambda each: each.rule):
        findings, result = list(group), audit.rules[rule_id]
        if result.severity in depth.folded and not audit.verdict.fails(result):
            subjects = list(dict.fromkeys(each.subject for each in findings))
            total = result.new_findings if result.new_findings > len(findings) else None
            folded[result.severity].append(f"{rule_id} ({listing(subjects, 2, total)})")
        else:
            listed[rule_id] = findings
    if depth.lined_rules is None:
        for findings in listed.values():
            yield from _section(audit, findings, depth)
    elif listed:
        yield ""
        yield from (_line(audit, e[0], depth) for e in list(listed.values())[: depth.lined_rules])
        if rest := list(listed)[depth.lined_rules :]:
            yield Item("…", f"and {listing(rest, _MOST_NAMED)}")
    yield from [""] if folded else []
    yield from (f"{severity.capitalize()}: {'; '.join(each)}" for severity, each in folded.items())
    if verbose and (known := [each for each in audit.findings if each.state != "new"]):
        yield Heading("In the baseline or waived")
        yield from (Item(e.rule + ":", headline(e), details(e)[:1]) for e in known)


def _section(audit: Audit, findings: list[Finding], depth: _Depth) -> Iterator[Block]:
    first = findings[0]
    yield Heading(f"{first.rule}: {first.title} ({first.side})")
    yield Item("Fix:", first.remedy)
    for each in findings[: depth.findings]:
        yield Item(each.severity, _with_facts(audit, each, depth), details(each)[: depth.details])
    if (more := audit.rules[first.rule].new_findings - depth.findings) > 0:
        option = "--violations lists every hit" if depth is _ALL else "--verbose lists them"
        yield Item("…", f"and {more:,} more; {option}")


def _line(audit: Audit, worst: Finding, depth: _Depth) -> Item:
    more = audit.rules[worst.rule].new_findings - 1
    text = f"{worst.rule}: {_with_facts(audit, worst, depth)}" + f", and {more:,} more" * (more > 0)
    return Item(worst.severity, text, [f"Fix: {worst.remedy}"] * depth.remedies)


def _with_facts(audit: Audit, finding: Finding, depth: _Depth) -> str:
    facts = [audit.news[finding.fingerprint]] if audit.news else []
    facts += [] if depth.details else [counted(finding.count, "request")]
    return headline(finding) + (f" ({'; '.join(facts)})" if facts else "")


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


def _gaps(audit: Audit, depth: _Depth) -> Iterator[Block]:
    """Those that withhold the proof are already named under it."""
    partial = {
        name: each
        for name, each in audit.rules.items()
        if each.gap_count and not audit.verdict.withholds_proof(each)
    }
    if partial and depth.names_gaps_only:
        yield from ("", f"Not fully checked: {_with_coverage(audit, list(partial))}")
        return
    if partial:
        yield Heading("Not fully checked")
    needs: dict[str, list[str]] = {}
    for name, each in partial.items():
        need = f"log {each.to_log}{'' if each.new_gaps else ' (accepted by the baseline)'}"
        # Where nothing was checked, a list of routes would add nothing.
        if each.checked and (depth is _ALL or audit.verdict.fails(each)):
            yield Item(f"{name}:", need, [each.unchecked_places])
        else:
            needs.setdefault(need, []).append(
                f"{name} ({coverage(each)})" if each.checked else name
            )
    yield from (Item(f"{', '.join(names)}:", need) for need, names in needs.items())
