"""Grouping hits into findings, and telling the new ones from the known."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa

from gateaudit.audit.baseline import Baseline
from gateaudit.audit.rules.base import Party, rules_of
from gateaudit.audit.rules.leaks import LeakUrl
from gateaudit.core.sql import (
    FALSE,
    Database,
    Row,
    Sql,
    Table,
    call,
    case,
    column,
    joined,
    sql,
    when,
)
from gateaudit.core.times import from_us
from gateaudit.ingest.capture.routes import route_in_format_1
from gateaudit.policies.model import Policy
from gateaudit.policies.rule_settings import SEVERITIES, Severity

MOST_FINDINGS = 50
"""For each rule and state. The rest are counted, and are all in the violations and the baseline."""
MOST_EXAMPLES = 3
IDENTITY = ("rule", "what", "subject", "host", "api_version")
"""What tells findings apart. In the tables, none of these is NULL."""
_IDENTITY = ", ".join(IDENTITY)

FindingState = Literal["new", "baseline", "waived", "known"]
"""`known` is what the store has shown before, in an audit for only the new."""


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
    host: str | None
    api_version: str | None
    count: int
    first_seen: datetime
    last_seen: datetime
    examples: list[Example]
    remedy: str
    note: str | None
    fingerprint: str
    """The same in any log, as it holds no time, line or count."""
    state: FindingState

    @property
    def subject(self) -> str:
        return self.caller or self.route or ""


def group_hits(
    database: Database, policy: Policy, hits: Table, waivers: list[int], baseline: Baseline
) -> Table:
    """A row for each finding. `waivers` are the positions of those in force."""
    rule, what, subject, host, version = map(column, IDENTITY)
    own, former = column("fingerprint"), _format_1_fingerprint(policy)
    by_fingerprint = [
        (rule.eq(each.rule) & (own.eq(each.fingerprint) | former.eq(each.fingerprint)), position)
        for position in waivers
        if (each := policy.waivers[position]).fingerprint
    ]
    is_known = sql("{} IN (FROM baseline)", former if baseline.version == 1 else own)
    # In format 1 a JWT's caller was the token itself, where it now is the token's subject.
    by_token = _fingerprint(rule, what, column("token"))
    tokens_known = sql("{} IN (FROM baseline)", by_token) if baseline.version == 1 else FALSE
    return database.table_of(
        "findings",
        f"""
        WITH grouped AS (
            SELECT {_IDENTITY}, waiver, count(*) AS count,
                {_fingerprint(rule, what, subject, host.unless(""), version.unless(""))}
                    AS fingerprint,
                min(time_us) AS first_us, max(time_us) AS last_us, sum(amount) AS amount,
                bool_and({tokens_known}) AS tokens_known
            FROM {hits}
            GROUP BY {_IDENTITY}, waiver
        )
        SELECT *, coalesce(waiver, {case(by_fingerprint)}) AS waived_by,
            CASE
                WHEN waived_by IS NOT NULL THEN 'waived'
                WHEN {is_known} OR tokens_known THEN 'baseline'
                ELSE 'new'
            END AS state
        FROM grouped
        """,
        baseline=pa.table({"fingerprint": pa.array(baseline.findings, pa.string())}),
    )


def _fingerprint(*parts: Sql) -> Sql:
    return call("left", call("sha256", joined("|", parts)), 16)


def _format_1_fingerprint(policy: Policy) -> Sql:
    """As baselines of that format have it, and the waivers that were written with them."""
    rule, subject, rules = column("rule"), column("subject"), rules_of(policy)
    by_route = rule.is_in(name for name, each in rules.items() if each.grouped_by == "route")
    # Patterns had no number, and a URL was known by the first secret in it.
    what = column("what").substitute(r" #[0-9a-f]{6}(, |$)", r"\1")
    is_url = rule.is_in(name for name, each in rules.items() if isinstance(each, LeakUrl))
    return _fingerprint(
        rule,
        when(is_url, what.part(", ", 1), what),
        when(by_route, route_in_format_1(subject), subject),
    )


def worst_findings(database: Database, policy: Policy, groups: Table, hits: Table) -> list[Finding]:
    rows = database.rows(
        f"""
        WITH shown AS (
            FROM {groups} QUALIFY row_number() OVER (
                PARTITION BY rule, state ORDER BY count DESC, fingerprint) <= {MOST_FINDINGS}
        ), earliest AS (
            SELECT s.rule, s.fingerprint, s.waiver, unnest(min(h.id, {MOST_EXAMPLES})) AS id
            FROM shown s JOIN {hits} h USING ({_IDENTITY})
            WHERE h.waiver IS NOT DISTINCT FROM s.waiver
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
    rule = rules_of(policy)[row["rule"]]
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
        host=row["host"] or None,
        api_version=row["api_version"] or None,
        count=row["count"],
        first_seen=from_us(row["first_us"]),
        last_seen=from_us(row["last_us"]),
        examples=[Example(**each) for each in row["examples"]],
        remedy=rule.how_to_fix,
        note="; ".join(notes) or None,
        fingerprint=row["fingerprint"],
        state=row["state"],
    )
