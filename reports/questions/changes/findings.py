"""Findings that only one side has."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.findings import IDENTITY
from gateaudit.audit.rules.base import Rule, rules_of
from gateaudit.audit.run import Examination
from gateaudit.core.sql import Row, column
from gateaudit.reports.questions.changes.evidence import is_one_sided
from gateaudit.reports.questions.changes.sides import Side
from gateaudit.reports.results.diff import Change

_IDENTITY = ", ".join(IDENTITY)
_LEAST_SLICES = 5
"""A client's fault that came in fewer was an episode, and no change."""


class Findings:
    def __init__(self, side: Side, audit: Examination) -> None:
        """`audit` is of this side, or of both."""
        self.side, self.audit = side, audit
        since_us, until_us = side.snapshot.time_range.span
        # A `count` is of both sides, but is read only for a finding that the other one lacks.
        self.rows = audit.snapshot.database.rows(
            f"""
            SELECT {_IDENTITY}, sum(count)::BIGINT AS count,
                bool_and(state = 'waived') AS is_waived
            FROM {audit.groups} WHERE last_us >= {since_us} AND first_us < {until_us}
            GROUP BY ALL ORDER BY ALL
            """
        )
        self._slices = cache(self._slices_by_finding)
        self.faults = {(each["rule"], each["what"]) for each in self.rows}

    def slices(self, row: Row) -> int:
        """In how many a finding of this side alone has hits. A large store is read for that."""
        return self._slices(row["rule"])[tuple(row[each] for each in IDENTITY)]

    def _slices_by_finding(self, rule_id: str) -> dict[tuple[str, ...], int]:
        hits = self.audit.evaluation.hits((rule_id,), self.side.snapshot.time_range.span)
        rows = self.audit.snapshot.database.rows(
            f"SELECT {_IDENTITY}, count(DISTINCT {self.side.slice}) AS slices "
            f"FROM {hits} WHERE {column('rule').eq(rule_id)} GROUP BY ALL"
        )
        return {tuple(row[each] for each in IDENTITY): row["slices"] for row in rows}

    def requests_of(self, subjects: list[str]) -> Counter[str]:
        """Of each route or caller."""
        view = self.side.view
        rows = view.database.rows(
            f"SELECT subject, count(*) AS n FROM (SELECT unnest([name, {ROUTE}]) AS subject "
            f"FROM {view}) SEMI JOIN wanted USING (subject) GROUP BY 1",
            wanted=pa.table({"subject": subjects}),
        )
        return Counter({each["subject"]: each["n"] for each in rows})

    def could_check(self, rule_id: str, subject: str) -> bool:
        result = self.audit.rules[rule_id]
        if result.gap_count > len(result.gaps) or (result.gaps and not result.checked):
            return False
        is_by_caller = rules_of(self.audit.policy)[rule_id].grouped_by == "caller"
        if any(is_by_caller or each.route == subject for each in result.gaps):
            return False
        return self._lately.get((rule_id, None if is_by_caller else subject), 1) > 0

    @cached_property
    def _lately(self) -> dict[tuple[str, str | None], float]:
        return self.audit.coverage.lately()


def finding_changes(old: Findings, new: Findings) -> Iterator[Change]:
    if not old.rows and not new.rows:
        return
    # A log from staging has other hosts than one from production.
    shares_hosts = bool(old.side.hosts & new.side.hosts)
    names = [each for each in IDENTITY if each != "host" or shares_hosts]
    before, after = ({tuple(row[e] for e in names): row for row in s.rows} for s in (old, new))
    came = [row for key, row in after.items() if key not in before and not row["is_waived"]]
    went = [row for key, row in before.items() if key not in after]
    if not came and not went:
        return
    subjects = [each["subject"] for each in (*came, *went)]
    counts = cache(lambda side: side.requests_of(subjects))
    rules, comparisons = rules_of(new.audit.policy), len(before.keys() | after.keys())

    def is_beyond_chance(row: Row, own: Findings, other: Findings) -> bool:
        # Which callers are busy enough to show a known fault differs from hour to hour.
        is_episode = rules[row["rule"]].grouped_by == "caller" and (
            (row["rule"], row["what"]) in other.faults
            or own.slices(row) < min(_LEAST_SLICES, len(own.side.whole))
        )
        if is_episode:
            return False
        sizes = [counts(each)[row["subject"]] for each in (own, other)]
        if not sizes[1]:
            sizes = [each.side.snapshot.requests for each in (own, other)]
        return is_one_sided(row["count"], sizes[0], sizes[1], comparisons)

    for row in came:
        rule = rules[row["rule"]]
        # One leak of a kind that was never seen before is evidence enough.
        is_grave = rule.severity == "error" and rule.grouped_by == "route"
        is_unheard_of = is_grave and (row["rule"], row["what"]) not in old.faults
        if not (is_unheard_of or is_beyond_chance(row, new, old)):
            continue
        if old.could_check(row["rule"], row["subject"]):
            yield _change(row, rule, is_new=True)
        elif is_grave:
            yield _change(row, rule, is_new=True, doubt="; it was not fully checked before")
    for row in went:
        is_gone = is_beyond_chance(row, old, new) and counts(new)[row["subject"]]
        if is_gone and new.could_check(row["rule"], row["subject"]):
            yield _change(row, rules[row["rule"]], is_new=False)


def _change(row: Row, rule: Rule, *, is_new: bool, doubt: str = "") -> Change:
    finds = "now finds" if is_new else "no longer finds"
    return Change(
        kind="finding_new" if is_new else "finding_gone",
        severity=rule.severity if is_new else "info",
        route=row["subject"] if rule.grouped_by == "route" else None,
        caller=row["subject"] if rule.grouped_by == "caller" else None,
        rule=row["rule"],
        requests=row["count"],
        text=f"{row['rule']} {finds}: {row['what']}{doubt}",
    )
