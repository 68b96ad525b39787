"""A finding over time, and its requests."""

from collections.abc import Collection

import pyarrow as pa

from gateaudit.audit.findings import IDENTITY, Finding
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.core.sql import Row, all_of, column
from gateaudit.policies.view import View
from gateaudit.reports.questions.lookup import listed
from gateaudit.reports.questions.traffic import grid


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
        f"SELECT DISTINCT {', '.join(IDENTITY)} FROM {audit.hits} SEMI JOIN {view} USING (id)"
    )
    keys = {tuple(row.values()) for row in own.to_pylist()}
    return [each for each in findings if _identity(each) in keys]


def _identity(finding: Finding) -> tuple[str, ...]:
    return tuple(getattr(finding, each) or "" for each in IDENTITY)


def trends(audit: Audit, most: int) -> dict[str, list[int]]:
    """Hits in each bucket of the traffic's timeline, by fingerprint."""
    view = View(audit.snapshot, audit.policy)
    width, first, last = grid(view, most)
    found = {each.fingerprint: [0] * (last - first + 1) for each in audit.findings}
    counts = view.remembered(
        f"""
        SELECT fingerprint, time_us // {width} - {first} AS bucket, count(*) AS hits
        FROM {audit.hits} h JOIN {audit.groups} g USING ({", ".join(IDENTITY)})
        WHERE {column("fingerprint").is_in(found)} AND h.waiver IS NOT DISTINCT FROM g.waiver
        GROUP BY ALL
        """
    )
    for row in counts.to_pylist():
        found[row["fingerprint"]][row["bucket"]] = row["hits"]
    return found


def requests_of(audit: Audit, finding: Finding, most: int) -> pa.Table:
    own = all_of(column(n).eq(each) for n, each in zip(IDENTITY, _identity(finding), strict=True))
    ids = f"SELECT id, evidence FROM {audit.hits} WHERE {own} ORDER BY time_us, id LIMIT {most}"
    return listed(View(audit.snapshot, audit.policy), ids, ", evidence")


def callers_affected(audit: Audit, most: int) -> list[Row]:
    """Those with requests in a new finding above `info`, the ones in the server's errors first.

    `total` counts all such callers.
    """
    view, rules = View(audit.snapshot, audit.policy), rules_of(audit.policy)
    rule, grave = column("rule"), [n for n, e in audit.rules.items() if e.severity != "info"]
    by_server = rule.is_in(name for name in grave if rules[name].party == "server")
    return view.database.rows(
        f"""
        SELECT name, list_sort(list(DISTINCT rule)) AS rules,
            count(DISTINCT id) FILTER ({by_server}) AS suffered,
            count(DISTINCT id) FILTER (NOT {by_server}) AS caused, count(*) OVER () AS total
        FROM {_new_hits(audit)} JOIN (SELECT id, name FROM {view}) USING (id)
        WHERE {rule.is_in(grave)} GROUP BY name
        ORDER BY suffered DESC, caused DESC, name LIMIT {most}
        """
    )


def callers_by_finding(audit: Audit, most: int) -> dict[str, Row]:
    """For each new finding's fingerprint: its first `names` by requests, and their `total`."""
    view = View(audit.snapshot, audit.policy)
    rows = view.database.rows(
        f"""
        SELECT fingerprint, arg_min(name, (-requests, name), {most}) AS names, count(*) AS total
        FROM (
            SELECT fingerprint, name, count(*) AS requests
            FROM {_new_hits(audit)} JOIN (SELECT id, name FROM {view}) USING (id)
            WHERE {column("fingerprint").is_in(each.fingerprint for each in audit.findings)}
            GROUP BY ALL
        )
        GROUP BY fingerprint
        """
    )
    return {each["fingerprint"]: each for each in rows}


def _new_hits(audit: Audit) -> str:
    return f"""(
        SELECT id, rule, fingerprint FROM {audit.hits} h
        JOIN {audit.groups} g USING ({", ".join(IDENTITY)})
        WHERE state = 'new' AND h.waiver IS NULL
    )"""
