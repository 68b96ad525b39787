"""Auditing a log: each rule's result, and the exit code."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal

import pyarrow as pa

from gateaudit.audit.evaluation import Counts, evaluate
from gateaudit.audit.findings import Finding, group_hits, worst_findings
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.rules.registry import KINDS
from gateaudit.core.errors import CLEAN, FINDINGS, NO_PROOF, PolicyError
from gateaudit.core.sql import Row, Table
from gateaudit.core.workers import Workers
from gateaudit.core.yaml_document import suggest
from gateaudit.policies.model import Policy
from gateaudit.policies.rule_settings import SEVERITIES, Severity
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

Status = Literal["pass", "fail", "not_checked"]
FailOn = Literal["info", "warning", "error", "never"]


@dataclass(frozen=True)
class RuleResult:
    status: Status
    severity: Severity
    violations: int
    checked: int
    applicable: int
    cut_bodies: int
    findings: int
    new_findings: int
    covered: bool
    required: bool
    """The policy sets it itself, so leaving it unchecked is no proof."""
    to_log: str | None


@dataclass(frozen=True)
class Audit:
    snapshot: Snapshot
    policy: Policy
    rules: dict[str, RuleResult]
    findings: list[Finding]
    fail_on: FailOn
    skipped: list[str]
    notes: list[str]
    hits: Table
    """A table with a row for each hit."""
    groups: Table
    """A table with a row for each finding, however many there are."""

    def fails(self, severity: Severity) -> bool:
        return self.fail_on != "never" and SEVERITIES.index(severity) >= SEVERITIES.index(
            self.fail_on
        )

    @property
    def problems(self) -> list[str]:
        """Why the absence of findings would prove nothing."""
        unchecked = [
            f"{rule_id} could check {each.checked:,} of {each.applicable:,} requests: "
            f"log {each.to_log}"
            for rule_id, each in self.rules.items()
            if each.required and not each.covered and self.fails(each.severity)
        ]
        return [*health_of(self.snapshot).problems, *(unchecked if self.snapshot.requests else [])]

    @property
    def exit_code(self) -> int:
        if any(each.new_findings and self.fails(each.severity) for each in self.rules.values()):
            return FINDINGS
        return NO_PROOF if self.problems else CLEAN

    def violations(self) -> pa.RecordBatchReader:
        query = f"SELECT rule, file, line, request_id FROM {self.hits} ORDER BY id, rule"
        return self.snapshot.database.stream(query)


def audit(
    snapshot: Snapshot,
    policy: Policy,
    *,
    skip: Iterable[str] = (),
    fail_on: FailOn = "error",
    min_coverage: float | None = None,
    baseline: Collection[str] = (),
    today: date | None = None,
    workers: Workers | None = None,
) -> Audit:
    """`baseline` holds the fingerprints of findings that are known and do not fail the audit."""
    skipped = _skipped(policy, skip)
    active = [
        each
        for each, rule in rules_of(policy).items()
        if rule.is_on(policy) and each not in skipped
    ]
    today = today or datetime.now(UTC).date()
    in_force = [position for position, each in enumerate(policy.waivers) if each.expires >= today]
    counts, hits = evaluate(snapshot, policy, active, in_force, workers)
    groups = group_hits(snapshot.database, policy, hits, in_force, baseline)
    totals = snapshot.database.rows(
        f"SELECT rule, sum(count)::BIGINT AS violations, count(*) AS findings, "
        f"count_if(state = 'new')::BIGINT AS new_findings FROM {groups} GROUP BY rule"
    )
    by_rule = {row.pop("rule"): row for row in totals}
    least = policy.audit.min_coverage if min_coverage is None else min_coverage
    results = {
        each: _result(snapshot, policy, each, counts[each], by_rule.get(each), least)
        for each in active
    }
    notes = [
        f"the waiver of {each.rule} expired on {each.expires}: {each.reason}"
        for each in policy.waivers
        if each.expires < today
    ]
    findings = worst_findings(snapshot.database, policy, groups, hits) if by_rule else []
    return Audit(snapshot, policy, results, findings, fail_on, skipped, notes, hits, groups)


def _skipped(policy: Policy, skip: Iterable[str]) -> list[str]:
    wanted = [each.strip() for names in skip for each in names.split(",")]
    known = {**policy.rules, **KINDS}
    for each in wanted:
        if each not in known:
            raise PolicyError(f"--skip: there is no rule '{each}'; {suggest(each, known)}")
    return [each for each in wanted if each in policy.rules]


def _result(
    snapshot: Snapshot,
    policy: Policy,
    rule_id: str,
    counts: Counts,
    found: Row | None,
    least: float,
) -> RuleResult:
    rule = rules_of(policy)[rule_id]
    # Whatever the setting, checking nothing of something is never enough.
    enough = counts.checked >= least * counts.applicable and (
        counts.checked or not counts.applicable
    )
    covered = bool(enough and snapshot.requests)
    found = found or dict.fromkeys(("violations", "findings", "new_findings"), 0)
    to_log = rule.needs
    if not all(snapshot.captured(probe).is_always(True) for probe in rule.probes(policy)):
        to_log += (
            ". These logs were ingested without what it reads: "
            f"ingest them again with --policy {policy.name}"
        )
    return RuleResult(
        status="fail" if found["violations"] else "pass" if covered else "not_checked",
        severity=rule.severity,
        checked=counts.checked,
        applicable=counts.applicable,
        cut_bodies=counts.cut,
        covered=covered,
        required=rule_id in policy.rule_lines or rule.judges_limits,
        to_log=None if covered else to_log,
        **found,
    )
