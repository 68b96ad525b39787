"""Auditing a log: rules, their coverage, and hits grouped into findings."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal

import pyarrow as pa

from gateaudit.ingest.errors import CLEAN, FINDINGS, NO_PROOF, PolicyError
from gateaudit.ingest.sql import case, literal
from gateaudit.ingest.store.snapshot import Row, Snapshot
from gateaudit.ingest.store.window import from_us
from gateaudit.ingest.workers import Workers
from gateaudit.ingest.yaml_document import suggest
from gateaudit.policies.model import Policy
from gateaudit.policies.rules.base import SEVERITIES, Party, Severity
from gateaudit.policies.rules.evaluation import Counts, evaluate
from gateaudit.policies.rules.registry import KINDS

MOST_FINDINGS = 50
"""For each rule and state. The rest are counted, and are all in the violations and the baseline."""
MOST_EXAMPLES = 3
_FINGERPRINT = "left(sha256(concat_ws('|', rule, what, subject)), 16)"

Status = Literal["pass", "fail", "not_checked"]
State = Literal["new", "baseline", "waived"]
FailOn = Literal["info", "warning", "error", "never"]


@dataclass(frozen=True)
class Example:
    file: str
    line: int
    request_id: str | None
    evidence: str | None


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    side: Party
    title: str
    what: str
    route: str | None
    caller: str | None
    count: int
    first_seen: datetime
    last_seen: datetime
    examples: list[Example]
    remedy: str
    note: str | None
    fingerprint: str
    """The same in any log, as it holds no time, line or count."""
    state: State

    @property
    def subject(self) -> str:
        return self.caller or self.route or ""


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
    hits: str
    """A table with a row for each hit."""
    groups: str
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
        return [*self.snapshot.problems, *(unchecked if self.snapshot.requests else [])]

    @property
    def exit_code(self) -> int:
        if any(each.new_findings and self.fails(each.severity) for each in self.rules.values()):
            return FINDINGS
        return NO_PROOF if self.problems else CLEAN

    def violations_sql(self) -> str:
        return f"SELECT rule, file, line, request_id FROM {self.hits} ORDER BY id, rule"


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
        each for each, rule in policy.rules.items() if rule.is_on(policy) and each not in skipped
    ]
    today = today or datetime.now(UTC).date()
    in_force = [position for position, each in enumerate(policy.waivers) if each.expires >= today]
    counts, hits = evaluate(snapshot, policy, active, in_force, workers)
    groups = _group(snapshot, policy, hits, in_force, baseline)
    totals = snapshot.rows(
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
    findings = _findings(snapshot, policy, groups, hits) if by_rule else []
    return Audit(snapshot, policy, results, findings, fail_on, skipped, notes, hits, groups)


def _skipped(policy: Policy, skip: Iterable[str]) -> list[str]:
    wanted = [each.strip() for names in skip for each in names.split(",")]
    known = {**policy.rules, **KINDS}
    for each in wanted:
        if each not in known:
            raise PolicyError(f"--skip: there is no rule '{each}'; {suggest(each, known)}")
    return [each for each in wanted if each in policy.rules]


def _group(
    snapshot: Snapshot, policy: Policy, hits: str, waivers: list[int], baseline: Collection[str]
) -> str:
    known = snapshot.new_name()
    snapshot.store_table(known, pa.table({"fingerprint": pa.array(list(baseline), pa.string())}))
    by_fingerprint = [
        (
            f"rule = {literal(waiver.rule)} AND fingerprint = {literal(waiver.fingerprint)}",
            str(position),
        )
        for position in waivers
        if (waiver := policy.waivers[position]).fingerprint
    ]
    return snapshot.materialize(
        f"""
        SELECT *, CASE WHEN waived_by IS NOT NULL THEN 'waived'
            WHEN fingerprint IN (FROM {known}) THEN 'baseline' ELSE 'new' END AS state
        FROM (SELECT *, coalesce(waiver, {case(by_fingerprint)}) AS waived_by FROM (
            SELECT rule, what, subject, waiver, {_FINGERPRINT} AS fingerprint, count(*) AS count,
                min(time_us) AS first_us, max(time_us) AS last_us, sum(amount) AS amount
            FROM {hits} GROUP BY rule, what, subject, waiver
        ))
        """
    )


def _result(
    snapshot: Snapshot,
    policy: Policy,
    rule_id: str,
    counts: Counts,
    found: Row | None,
    least: float,
) -> RuleResult:
    rule = policy.rules[rule_id]
    # Whatever the setting, checking nothing of something is never enough.
    enough = counts.checked >= least * counts.applicable and (
        counts.checked or not counts.applicable
    )
    covered = bool(enough and snapshot.requests)
    found = found or dict.fromkeys(("violations", "findings", "new_findings"), 0)
    to_log = rule.needs
    if any(snapshot.captured(probe) != "true" for probe in rule.probes(policy)):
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
        required=policy.requires(rule_id),
        to_log=None if covered else to_log,
        **found,
    )


def _findings(snapshot: Snapshot, policy: Policy, groups: str, hits: str) -> list[Finding]:
    rows = snapshot.rows(
        f"""
        WITH shown AS (
            FROM {groups} QUALIFY row_number() OVER (
                PARTITION BY rule, state ORDER BY count DESC, fingerprint) <= {MOST_FINDINGS}
        ), earliest AS (
            SELECT s.rule, s.fingerprint, s.waiver, unnest(min(h.id, {MOST_EXAMPLES})) AS id
            FROM shown s JOIN {hits} h ON h.rule = s.rule AND h.what = s.what
                AND h.subject = s.subject AND h.waiver IS NOT DISTINCT FROM s.waiver
            GROUP BY s.rule, s.fingerprint, s.waiver
        )
        SELECT s.*, examples FROM shown s JOIN (
            SELECT e.fingerprint, e.waiver, list(
                struct_pack(file, line, request_id, evidence) ORDER BY id) AS examples
            FROM earliest e JOIN {hits} USING (rule, id) GROUP BY ALL
        ) e ON e.fingerprint = s.fingerprint AND e.waiver IS NOT DISTINCT FROM s.waiver
        """
    )
    findings = [_finding(policy, row) for row in rows]
    return sorted(
        findings,
        key=lambda f: (
            f.state != "new",
            -SEVERITIES.index(f.severity),
            f.rule,
            -f.count,
            f.fingerprint,
        ),
    )


def _finding(policy: Policy, row: Row) -> Finding:
    rule = policy.rules[row["rule"]]
    notes = [f"{round(row['amount']):,} {rule.amount_is}"] if row["amount"] is not None else []
    if row["waived_by"] is not None:
        waiver = policy.waivers[row["waived_by"]]
        notes.append(f"waived until {waiver.expires}: {waiver.reason}")
    return Finding(
        rule=row["rule"],
        severity=rule.severity,
        side=rule.party,
        title=rule.title,
        what=row["what"],
        route=row["subject"] if rule.grouped_by == "route" else None,
        caller=row["subject"] if rule.grouped_by == "caller" else None,
        count=row["count"],
        first_seen=from_us(row["first_us"]),
        last_seen=from_us(row["last_us"]),
        examples=[Example(**each) for each in row["examples"]],
        remedy=rule.how_to_fix,
        note="; ".join(notes) or None,
        fingerprint=row["fingerprint"],
        state=row["state"],
    )
