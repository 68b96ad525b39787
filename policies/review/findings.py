"""A finding over time, and its requests."""

from collections.abc import Collection

import pyarrow as pa

from gateaudit.ingest.sql import literal, literals
from gateaudit.policies.audit import Audit, Finding
from gateaudit.policies.review.requests import listed
from gateaudit.policies.review.traffic import grid
from gateaudit.policies.view import View


def narrowed(
    audit: Audit,
    *,
    rules: Collection[str],
    severities: Collection[str],
    sides: Collection[str],
    caller: str,
) -> list[Finding]:
    """An empty choice keeps all. With a caller, the findings that any of its requests is in."""
    findings = [
        each
        for each in audit.findings
        if all(
            not wanted or own in wanted
            for own, wanted in ((each.rule, rules), (each.severity, severities), (each.side, sides))
        )
    ]
    if not caller:
        return findings
    view = View(audit.snapshot, audit.policy).of_caller(caller)
    own = view.remembered(
        f"SELECT DISTINCT rule, what, subject FROM {audit.hits} WHERE id IN (SELECT id "
        f"FROM {view.name})"
    )
    keys = {tuple(row.values()) for row in own.to_pylist()}
    return [each for each in findings if (each.rule, each.what, each.subject) in keys]


def trends(audit: Audit, most: int) -> dict[str, list[int]]:
    """Hits in each bucket of the traffic's timeline, by fingerprint."""
    view = View(audit.snapshot, audit.policy)
    width, first, last = grid(view, most)
    found = {each.fingerprint: [0] * (last - first + 1) for each in audit.findings}
    counts = view.remembered(
        f"SELECT fingerprint, time_us // {width} - {first} AS bucket, count(*) AS hits "
        f"FROM {audit.hits} "
        f"JOIN {audit.groups} USING (rule, what, subject) "
        f"WHERE list_contains([{literals(found)}], fingerprint) "
        f"AND {audit.hits}.waiver IS NOT DISTINCT FROM {audit.groups}.waiver GROUP BY ALL"
    )
    for row in counts.to_pylist():
        found[row["fingerprint"]][row["bucket"]] = row["hits"]
    return found


def requests_of(audit: Audit, finding: Finding, most: int) -> pa.Table:
    own = (
        f"rule = {literal(finding.rule)} AND what = {literal(finding.what)} "
        f"AND subject = {literal(finding.subject)}"
    )
    ids = f"SELECT id, evidence FROM {audit.hits} WHERE {own} ORDER BY time_us, id LIMIT {most}"
    return listed(View(audit.snapshot, audit.policy), ids, ", evidence")
