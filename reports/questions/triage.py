"""All findings of an audit, what the store's history says of each, and their evidence."""

from collections.abc import Collection
from datetime import UTC, date, datetime
from functools import partial

import pyarrow as pa

from gateaudit.audit.findings import IDENTITY
from gateaudit.audit.history import Acceptance, History, locked_history, write_history
from gateaudit.audit.review import review
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.core.errors import InputError
from gateaudit.core.sql import TRUE, Row, Table, all_of, column, literal, private
from gateaudit.core.times import Span, to_us
from gateaudit.core.yaml_document import to_yaml
from gateaudit.policies.rule_settings import SEVERITIES
from gateaudit.policies.view import View
from gateaudit.reports.audit import place_of
from gateaudit.reports.questions.listing import CostlyListing, Listing
from gateaudit.reports.questions.lookup import LISTED
from gateaudit.reports.questions.traffic import grid
from gateaudit.store.snapshot import arrived_between

ACCEPTED_HERE = "the dashboard"
"""In place of a policy's name, so that no audit takes the acceptance for a removed waiver."""
NEWS = ("new", "back", "lapsed", "spread")
OPEN = (*NEWS, "known")
_IDENTITY = ", ".join(IDENTITY)
_PATIENCE_S = 5


class Triage:
    """`standing` is one of `OPEN`, or `accepted`, `baseline` or `waived`.

    The news is what `audit --only-new` would report now. Looking changes no history.
    """

    def __init__(self, audit: Audit, history: History) -> None:
        self.audit, self.view = audit, View(audit.snapshot, audit.policy)
        accepted = _accepted_here(history)
        news = review(audit, history.model_copy(deep=True)).news if history.findings else {}
        standings: dict[str, str] = {name: each.news for name, each in news.items()}
        otherwise = literal("known" if history.findings else "new")
        remembered = standings | dict.fromkeys(accepted, "accepted")
        rules, waivers = rules_of(audit.policy), audit.policy.waivers
        self._parts = audit.parts
        self._table = self.view.database.table_of(
            "triage",
            f"""
            SELECT fingerprint || coalesce('-' || waiver, '') AS reference, severity, rank, title,
                {_IDENTITY}, side, count AS requests, callers,
                make_timestamptz(first_us) AS first_seen, make_timestamptz(last_us) AS last_seen,
                if(state = 'new', coalesce(standing, {otherwise}), state) AS standing,
                coalesce(w.reason, r.reason) AS reason, coalesce(w.expires, r.expires) AS expires,
                fingerprint, waiver, amount
            FROM {audit.groups} g JOIN rules USING (rule)
            JOIN (
                SELECT {_IDENTITY}, coalesce(waiver, -1) AS part, count(DISTINCT name) AS callers
                FROM {self._parts} GROUP BY ALL
            ) reached USING ({_IDENTITY})
            LEFT JOIN remembered r USING (fingerprint) LEFT JOIN waivers w USING (waived_by)
            WHERE part = coalesce(waiver, -1)
            """,
            rules=pa.table(
                {
                    "rule": list(rules),
                    "severity": [each.severity for each in rules.values()],
                    "rank": [-SEVERITIES.index(each.severity) for each in rules.values()],
                    "title": [each.title for each in rules.values()],
                    "side": [each.party for each in rules.values()],
                }
            ),
            remembered=_with_reasons(
                [accepted.get(each) for each in remembered],
                fingerprint=pa.array(remembered, pa.string()),
                standing=pa.array(remembered.values(), pa.string()),
            ),
            waivers=_with_reasons(
                [Acceptance(reason=e.reason, expires=e.expires, policy="") for e in waivers],
                waived_by=pa.array(range(len(waivers)), pa.int32()),
            ),
        )

    def findings(
        self, *, rule: str = "", severity: str = "", side: str = "", standings: Collection[str] = ()
    ) -> Listing:
        """An empty choice keeps all."""
        choices = {"rule": rule, "severity": severity, "side": side}
        wanted = all_of(column(name).eq(each) for name, each in choices.items() if each)
        wanted &= column("standing").is_in(standings) if standings else TRUE
        order = f"{~column('standing').is_in(OPEN)}, rank, requests DESC, rule, reference"
        query = f"SELECT * EXCLUDE (waiver) FROM {self._table} WHERE {wanted}"
        return Listing(self.view, query, order, self._table)

    def titles(self, also: str = "") -> dict[str, str]:
        """Of the rules that have findings, and of that one."""
        results = self.audit.rules
        return {
            name: rule.title
            for name, rule in rules_of(self.audit.policy).items()
            if name == also or (name in results and results[name].findings)
        }

    def headline(self, finding: Row) -> str:
        return place_of(finding, rules_of(self.audit.policy)[finding["rule"]])

    def finding(self, reference: str) -> Row | None:
        """A bare fingerprint also finds one that a waiver has since taken over."""
        found = self.view.database.rows(
            f"FROM {self._table} WHERE {private(reference)} IN (reference, fingerprint) "
            "ORDER BY reference LIMIT 1"
        )
        return found[0] if found else None

    def _alone(self, finding: Row) -> str:
        return f"FROM {self._table} WHERE reference = {private(finding['reference'])}"

    def _requests(self, finding: Row, during: Span) -> Listing:
        hits = self.audit.hits_of(finding["rule"], during=during)
        own = f"SELECT id, evidence FROM {_belonging(hits, self._alone(finding))}"
        query = f"""
            SELECT {LISTED}, evidence
            FROM (FROM {self.view} WHERE {arrived_between(*during)}) JOIN ({own}) USING (id)
        """
        return Listing(self.view, query, "time, id", (self, hits))

    def evidence(self, finding: Row) -> CostlyListing:
        return CostlyListing(finding["requests"], _span(finding), partial(self._requests, finding))

    def reached(self, finding: Row) -> Listing:
        query = f"""
            SELECT name AS caller, sum(count)::BIGINT AS requests,
                make_timestamptz(min(first_us)) AS first_seen,
                make_timestamptz(max(last_us)) AS last_seen
            FROM {_belonging(self._parts, self._alone(finding))} GROUP BY name
        """
        return Listing(self.view, query, "requests DESC, caller", self)

    def timeline(self, finding: Row, most: int) -> list[Row]:
        width, span = grid(self.view, most)[0], _span(finding)
        hits = self.audit.hits_of(finding["rule"], during=span)
        found = self.view.remembered(
            f"SELECT make_timestamptz(time_us // {width} * {width}) AS time, count(*) AS requests "
            f"FROM {_belonging(hits, self._alone(finding))} GROUP BY 1 ORDER BY 1"
        )
        return list(found.to_pylist())

    def open_by_rule(self) -> list[Row]:
        """A row for each rule with open findings, the worst first, with its largest finding."""
        is_open = f"FROM {self._table} WHERE {column('standing').is_in(OPEN)}"
        found = self.view.remembered(
            f"""
            FROM (
                SELECT rule, severity, rank, title, side, count(*) AS findings,
                    count(DISTINCT what) AS kinds, min(first_seen) AS first_seen,
                    max(last_seen) AS last_seen, arg_max(what, (requests, reference)) AS what,
                    arg_max(reference, (requests, reference)) AS reference
                FROM ({is_open}) GROUP BY ALL
            ) JOIN (
                SELECT rule, sum(count)::BIGINT AS requests, count(DISTINCT name) AS callers,
                    min(name) AS caller
                FROM {_belonging(self._parts, is_open)} GROUP BY rule
            ) USING (rule) ORDER BY rank, requests DESC, rule
            """
        )
        return list(found.to_pylist())


def _span(finding: Row) -> Span:
    return to_us(finding["first_seen"]), to_us(finding["last_seen"])


def _belonging(rows: Table, findings: str) -> str:
    """The hits, or the parts, of these findings. A waiver may have split one in two."""
    return f"""(
        SELECT own.* FROM {rows} own JOIN ({findings}) f USING ({_IDENTITY})
        WHERE own.waiver IS NOT DISTINCT FROM f.waiver
    )"""


def _accepted_here(history: History) -> dict[str, Acceptance]:
    today = datetime.now(UTC).date()
    return {
        fingerprint: own
        for fingerprint, each in history.findings.items()
        if (own := each.acceptance) and own.policy == ACCEPTED_HERE and own.expires >= today
    }


def _with_reasons(acceptances: list[Acceptance | None], **columns: pa.Array) -> pa.Table:
    reasons = pa.array([each and each.reason for each in acceptances], pa.string())
    dates = pa.array([each and each.expires for each in acceptances], pa.date32())
    return pa.table({**columns, "reason": reasons, "expires": dates})


def accept(audit: Audit, fingerprint: str, reason: str, expires: date) -> None:
    """In the store's history, where every viewer sees it. Other findings stay news."""
    if not reason.strip():
        raise InputError("give a reason")
    if expires < datetime.now(UTC).date():
        raise InputError("the date must not be in the past")
    with locked_history(audit.snapshot.folder, _PATIENCE_S) as history:
        reviewed = history.model_copy(deep=True)
        review(audit, reviewed)
        if fingerprint not in reviewed.findings:
            raise InputError("this finding shows only under this caller or route")
        entry = history.findings[fingerprint] = reviewed.findings[fingerprint]
        entry.acceptance = Acceptance(reason=reason.strip(), expires=expires, policy=ACCEPTED_HERE)
        entry.state, entry.untold = "accepted", None
        write_history(audit.snapshot.folder, history)


def reopen(audit: Audit, fingerprint: str) -> None:
    with locked_history(audit.snapshot.folder, _PATIENCE_S) as history:
        if entry := history.findings.get(fingerprint):
            entry.acceptance, entry.state = None, "known"
            write_history(audit.snapshot.folder, history)


def waiver_yaml(finding: Row) -> str:
    """What makes a plain audit accept it too."""
    keys = ("rule", "fingerprint", "reason", "expires")
    return to_yaml({"waivers": [{key: finding[key] for key in keys}]})
