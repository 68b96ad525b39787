"""Findings over time, and the callers that they reach."""

from gateaudit.audit.findings import IDENTITY
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.core.sql import Row, column
from gateaudit.policies.view import View
from gateaudit.reports.questions.traffic import grid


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
