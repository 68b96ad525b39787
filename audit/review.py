"""Bringing a store's history up to date with an audit, and finding what is news.

States follow the log's time, not the runs: a store keeps its old hits, and an audit of the last
hour lacks them.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.findings import IDENTITY
from gateaudit.audit.history import Acceptance, Entry, History, News, Untold
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.core.sql import Row, Sql, column
from gateaudit.core.times import ALL_TIME
from gateaudit.core.units import DAY, WEEK
from gateaudit.policies.view import View
from gateaudit.store.hashing import hash_of, keyed_hash
from gateaudit.store.snapshot import arrived_between
from gateaudit.store.stretches import usual_spans

MOST_CALLERS = 2000
_MISSED_HITS = 5
"""A finding is gone only once it would have had this many more hits at its old rate."""
_QUIET_RUNS = 2


@dataclass
class Review:
    found: dict[str, Row] = field(default_factory=dict)
    """The audit's findings by fingerprint."""
    news: dict[str, Untold] = field(default_factory=dict)
    callers: dict[str, str] = field(default_factory=dict)
    """The names for the hashes in `news`."""
    gone: list[str] = field(default_factory=list)


def review(audit: Audit, history: History) -> Review:
    """Changes `history`."""
    result, key = Review(found_by_fingerprint(audit)), audit.snapshot.manifest.hash_key
    reached = _callers_reached(audit, result)
    for entry in history.findings.values():
        if entry.rule in audit.rules and entry.state in ("new", "back"):
            entry.state = "known"
    for fingerprint, row in result.found.items():
        first = Entry(
            rule=row["rule"],
            subject=hash_of(key, row["subject"]),
            first_us=row["first_us"],
            last_us=row["last_us"],
        )
        entry = history.findings.setdefault(fingerprint, first)
        news = "new" if entry is first else _seen_again(entry, row)
        news = _acceptance(audit, entry, row) or news
        callers = _new_callers(entry, reached[fingerprint])
        if row["is_open"] and entry.state != "gone" and (news or callers):
            result.news[fingerprint] = Untold(
                news=news or "spread", callers=[] if news else callers
            )
    result.gone = _watch(audit, history, result)
    return result


def found_by_fingerprint(audit: Audit) -> dict[str, Row]:
    """A waiver with a `match` can split a finding in two, which are one here."""
    rows = audit.snapshot.database.rows(
        f"""
        SELECT fingerprint, {", ".join(IDENTITY)}, sum(count)::BIGINT AS count,
            min(first_us) AS first_us, max(last_us) AS last_us, bool_or(state = 'new') AS is_open,
            if(bool_and(state = 'waived'), min(waived_by), NULL) AS waiver
        FROM {audit.groups} GROUP BY ALL ORDER BY count DESC, fingerprint
        """
    )
    return {each["fingerprint"]: each for each in rows}


def _seen_again(entry: Entry, row: Row) -> News | None:
    entry.first_us = min(entry.first_us, row["first_us"])
    if row["last_us"] <= entry.last_us:
        return None
    entry.last_us, entry.watched_us, entry.quiet_runs, entry.quiet_requests = (
        row["last_us"],
        0,
        0,
        0,
    )
    if entry.state != "gone":
        return None
    entry.state = "back"
    return "back"


def _acceptance(audit: Audit, entry: Entry, row: Row) -> News | None:
    if row["waiver"] is not None:
        waiver = audit.policy.waivers[row["waiver"]]
        entry.acceptance = Acceptance(
            reason=waiver.reason, expires=waiver.expires, policy=audit.policy.name
        )
        entry.state = "gone" if entry.state == "gone" else "accepted"
        return None
    was = entry.acceptance
    # An audit under some other policy, which never had the waiver, does not end it.
    if not was or (was.policy != audit.policy.name and was.expires >= datetime.now(UTC).date()):
        return None
    entry.acceptance = None
    entry.state = "known" if entry.state == "accepted" else entry.state
    return "lapsed"


def _callers_reached(audit: Audit, result: Review) -> dict[str, set[str]]:
    """Addresses are left out: on a public site, every run has new ones."""
    reached = defaultdict[str, set[str]](set)
    by_route = [name for name, e in rules_of(audit.policy).items() if e.grouped_by == "route"]
    if not any(each["rule"] in by_route for each in result.found.values()):
        return reached
    for row in audit.snapshot.database.rows(
        f"""
        SELECT fingerprint, caller_id, any_value(name) AS caller
        FROM {audit.parts} JOIN {audit.groups} USING ({", ".join(IDENTITY)})
        WHERE caller_id IS NOT NULL AND {column("rule").is_in(by_route)}
        GROUP BY 1, 2
        QUALIFY row_number() OVER (PARTITION BY fingerprint) <= {MOST_CALLERS + 1}
        """
    ):
        hashed = hash_of(audit.snapshot.manifest.hash_key, row["caller_id"])
        reached[row["fingerprint"]].add(hashed)
        result.callers[hashed] = row["caller"]
    return reached


def _new_callers(entry: Entry, reached: set[str]) -> list[str]:
    if entry.callers is None:
        return []
    new = sorted(reached.difference(entry.callers))
    entry.callers = entry.callers + new if len(entry.callers) + len(new) <= MOST_CALLERS else None
    return new


def _watch(audit: Audit, history: History, result: Review) -> list[str]:
    """Counts the requests that did not show each finding. Returns those that are now gone."""
    watched = {
        fingerprint: each
        for fingerprint, each in history.findings.items()
        if each.state != "gone" and each.rule in audit.rules
    }
    if not watched or not audit.snapshot.requests:
        return []
    now_us, gone = max(last for _, last in usual_spans(audit.snapshot).values()), []
    rules, checked = rules_of(audit.policy), audit.verdict.coverage.lately()
    for kind, subject in (("route", ROUTE), ("caller", column("name"))):
        own = {name: e for name, e in watched.items() if rules[e.rule].grouped_by == kind}
        for row in _requests_around(audit, own, subject) if own else ():
            entry, found = own[row["fingerprint"]], result.found.get(row["fingerprint"])
            if found and found["last_us"] == entry.last_us and not entry.watched_us:
                entry.share = found["count"] / max(row["before"], found["count"])
            share = checked.get((entry.rule, row["subject"] if kind == "route" else None), 1)
            entry.quiet_requests += int(row["after"] * share)
            entry.quiet_runs += bool(row["after"] and entry.watched_us)
            entry.watched_us = max(entry.watched_us, now_us)
            if _is_gone(entry) and row["fingerprint"] not in result.news:
                entry.state = "gone"
                gone.append(row["fingerprint"])
    return gone


def _is_gone(entry: Entry) -> bool:
    least_us = DAY if entry.quiet_runs >= _QUIET_RUNS else WEEK
    is_long = entry.watched_us - entry.last_us >= least_us
    return is_long and entry.quiet_requests * entry.share >= _MISSED_HITS


def _requests_around(audit: Audit, entries: dict[str, Entry], subject: Sql) -> list[Row]:
    """Its subject's requests up to a finding's last hit, and those that no audit has counted.

    The first count is right only for a finding that has not been watched since that hit.
    """
    view = View(audit.snapshot, audit.policy)
    hashed = keyed_hash(audit.snapshot.manifest.hash_key, column("subject"))
    counted_us = [max(each.last_us, each.watched_us) for each in entries.values()]
    table = {
        "fingerprint": list(entries),
        "hashed": [each.subject for each in entries.values()],
        "last_us": [each.last_us for each in entries.values()],
        "counted_us": counted_us,
    }
    totals = view.rolled_up(f"{subject} AS subject, count(*) AS total", adding={"total": "sum"})
    is_later = arrived_between(min(counted_us) + 1, ALL_TIME[1])
    return view.database.rows(
        f"""
        WITH watched AS (
            FROM (SELECT subject, sum(total) AS total FROM {totals} GROUP BY subject)
            JOIN entries ON hashed = {hashed}
        ), later AS (
            SELECT fingerprint, count(*) FILTER (time_us > last_us) AS since_hit,
                count(*) FILTER (time_us > counted_us) AS uncounted
            FROM (SELECT {subject} AS subject, time_us FROM {view} WHERE {is_later})
            JOIN watched USING (subject) GROUP BY fingerprint
        )
        SELECT fingerprint, subject, total - coalesce(since_hit, 0) AS "before",
            coalesce(uncounted, 0) AS "after"
        FROM watched LEFT JOIN later USING (fingerprint)
        """,
        entries=pa.table(table),
    )
