"""The result of an audit."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from gateaudit.audit.findings import FindingState
from gateaudit.audit.rules.base import Party
from gateaudit.audit.run import Audit
from gateaudit.policies.rule_settings import Severity
from gateaudit.reports.results.base import LogResult, Record
from gateaudit.store.health import health_of


class FindingExample(Record):
    file: str
    line: int
    request_id: str | None
    evidence: str | None


class AuditFinding(Record):
    rule: str
    severity: Severity
    side: Party
    title: str
    what: str
    route: str | None
    caller: str | None
    host: str | None
    api_version: str | None
    subject: str
    """The route or the caller."""
    count: int
    first_seen: datetime
    last_seen: datetime
    examples: list[FindingExample]
    remedy: str
    note: str | None
    fingerprint: str
    state: FindingState


class RuleGap(Record):
    """A route of which a rule could check too little."""

    route: str
    host: str | None
    file: str
    files: int
    checked: int
    applicable: int
    fingerprint: str
    accepted: bool


class RuleOutcome(Record):
    status: Literal["pass", "fail", "not_checked"]
    severity: Severity
    violations: int
    checked: int
    applicable: int
    cut_bodies: int
    findings: int
    new_findings: int
    covered: bool
    required: bool
    to_log: str | None
    gap_count: int
    new_gaps: int
    gaps: list[RuleGap]


class AuditedOperation(Record):
    """An operation of the OpenAPI file, and how much the traffic exercised it."""

    method: str
    route: str
    operation_id: str | None
    deprecated: bool
    requests: int
    served: int


class AuditResult(LogResult):
    policy: str
    exit_code: int
    headline: str
    notes: list[str]
    skipped: list[str]
    rules: dict[str, RuleOutcome]
    findings: list[AuditFinding]
    operations: list[AuditedOperation]
    learned_routes: list[str]
    news: dict[str, str]
    """In an audit for only the new: what is new about each finding, by its fingerprint."""
    reports: dict[str, str] = Field({}, exclude=True, repr=False)
    """The reports that were asked for, by format."""

    @staticmethod
    def of(audit: Audit, reports: dict[str, str] | None = None) -> "AuditResult":
        return AuditResult.model_validate(
            {
                **LogResult.about(audit.snapshot),
                "problems": audit.problems,
                "policy": audit.policy.name,
                "exit_code": audit.exit_code,
                "headline": audit.verdict.headline,
                "notes": [*health_of(audit.snapshot).notes, *audit.notes],
                "skipped": audit.skipped,
                "rules": audit.rules,
                "findings": audit.findings,
                "operations": audit.operations,
                "learned_routes": audit.learned_routes,
                "news": audit.news,
                "reports": reports or {},
            }
        )
