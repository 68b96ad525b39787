"""Grouping hits into findings, and telling the new ones from the known."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import pyarrow as pa

from gateaudit.audit.baseline import Baseline
from gateaudit.audit.rules.base import Party, rules_of
from gateaudit.audit.rules.leaks import LeakUrl
from gateaudit.core.sql import (
    NULL,
    Database,
    Row,
    Sql,
    Table,
    any_of,
    call,
    case,
    column,
    joined,
    list_of,
    sql,
    when,
)
from gateaudit.core.times import from_us
from gateaudit.ingest.capture.routes import route_in_format_1
from gateaudit.policies.model import Policy
from gateaudit.policies.routes.routing import as_if_learned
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
    database: Database, policy: Policy, parts: Table, waivers: list[int], baseline: Baseline
) -> Table:
    """A row for each finding. `waivers` are the positions of those in force.

    A baseline or a waiver may be older than the name of a route, so a finding is also known
    if each of its hits was known under an earlier name.
    """
    rule, what, subject = map(column, IDENTITY[:3])
    own, *others = _namings(what, subject)
    current = [_current_fingerprint(*each) for each in (own, *others)]
    former = [_format_1_fingerprint(policy, *each) for each in (own, *others)]
    by_fingerprint = case(
        (rule.eq(each.rule) & list_of(current + former).contains(each.fingerprint), position)
        for position in waivers
        if (each := policy.waivers[position]).fingerprint
    )
    # A finding about requests that name no operation says nothing of those that do.
    known, token = (
        [current[0], when(~column("renamed_to").contains("#"), current[1]), current[2]],
        NULL,
    )
    if baseline.version == 1:
        # There a JWT's caller was the token itself, where it now is the token's subject.
        token = column("token")
        known = [*former, *(_fingerprint(rule, each, token) for each, _ in (own, *others))]
    is_known = any_of(sql("{} IN (FROM baseline)", each) for each in known if baseline.findings)
    return database.table_of(
        "findings",
        f"""
        WITH by_name AS (
            SELECT {_IDENTITY}, waiver, renamed_to, renamed_from, {token} AS token,
                sum(count) AS count, min(first_us) AS first_us, max(last_us) AS last_us,
                sum(amount) AS amount
            FROM {parts}
            GROUP BY ALL
        ), judged AS (
            SELECT *, {by_fingerprint}::INTEGER AS named_by, {is_known} IS TRUE AS is_known
            FROM by_name
        )
        SELECT {_IDENTITY}, waiver, sum(count)::BIGINT AS count, {current[0]} AS fingerprint,
            min(first_us) AS first_us, max(last_us) AS last_us, sum(amount) AS amount,
            coalesce(waiver, if(count(named_by) = count(*), min(named_by), NULL)) AS waived_by,
            CASE
                WHEN waived_by IS NOT NULL THEN 'waived'
                WHEN bool_and(is_known) THEN 'baseline'
                ELSE 'new'
            END AS state
        FROM judged
        GROUP BY {_IDENTITY}, waiver
        """,
        baseline=pa.table({"fingerprint": pa.array(baseline.findings, pa.string())}),
    )


def _namings(*texts: Sql) -> list[list[Sql]]:
    """As they are, with the stored route, and with the route as learning would name it."""
    route = column("renamed_to")
    others = (column("renamed_from"), as_if_learned(route))
    return [
        list(texts),
        *(
            [call("replace", each, route, other).or_else(each) for each in texts]
            for other in others
        ),
    ]


def _current_fingerprint(what: Sql, subject: Sql) -> Sql:
    places = (column(each).unless("") for each in IDENTITY[3:])
    return _fingerprint(column("rule"), what, subject, *places)


def _fingerprint(*parts: Sql) -> Sql:
    return call("left", call("sha256", joined("|", parts)), 16)


def _format_1_fingerprint(policy: Policy, what: Sql, subject: Sql) -> Sql:
    """As baselines of that format have it, and the waivers that were written with them."""
    rule, rules = column("rule"), rules_of(policy)
    by_route = rule.is_in(name for name, each in rules.items() if each.grouped_by == "route")
    # Patterns had no number, and a URL was known by the first secret in it.
    what = what.substitute(r" #[0-9a-f]{6}(, |$)", r"\1")
    is_url = rule.is_in(name for name, each in rules.items() if isinstance(each, LeakUrl))
    return _fingerprint(
        rule,
        when(is_url, what.part(", ", 1), what),
        when(by_route, route_in_format_1(subject), subject),
    )


def worst_findings(database: Database, policy: Policy, groups: Table, hits: Table) -> list[Finding]:
    """`hits` need only have each finding's first ones."""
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
            FROM earliest e JOIN {hits} USING (rule, id) JOIN sources USING (source)
            GROUP BY ALL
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
