"""What each rule could check, for each source and route, and where that is not enough."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import pyarrow as pa

from gateaudit.core.sql import Database, Table, column
from gateaudit.policies.routes.routing import as_if_learned

NEVER_SERVED = "routes that never answered 2xx"
MOST_GAPS = 50
"""For each rule. The rest are counted, and are all in a baseline."""

TALLY_COLUMNS = {
    "segment": "INTEGER",
    "rule": "VARCHAR",
    "source": "INTEGER",
    "host": "VARCHAR",
    "route": "VARCHAR",
    "outcome": "TINYINT",
    "requests": "BIGINT",
    "last_us": "BIGINT",
}
SERVED = ""
"""In place of a rule, it marks a route that answered 2xx."""


class Outcome(IntEnum):
    """Of one rule on one request."""

    DOES_NOT_APPLY = 0
    CHECKED = 1
    UNCHECKED = 2
    CUT = 3
    HIDDEN = 4


@dataclass(frozen=True)
class Gap:
    """A route of which a rule could check too little."""

    route: str
    host: str | None
    file: str
    """The first log that has the gap."""
    files: int
    checked: int
    applicable: int
    fingerprint: str
    accepted: bool
    """A baseline lists it."""


@dataclass(frozen=True)
class Coverage:
    applicable: int = 0
    checked: int = 0
    cut_bodies: int = 0
    gap_count: int = 0
    new_gaps: int = 0
    gaps: list[Gap] = field(default_factory=list)


class CoverageMap:
    """No share is pooled: a busy health check must not vouch for a route that logs no bodies."""

    def __init__(
        self, database: Database, tallies: Table, least: float, accepted: Collection[str]
    ) -> None:
        self._database, self._tallies = database, tallies
        has_hosts = database.row(f"SELECT count(host) AS n FROM {tallies}")["n"] > 0

        def in_cell(name: str) -> str:
            return f"sum({name}) OVER (PARTITION BY rule, source, route)" if has_hosts else name

        self._cells = database.table_of(
            "coverage",
            f"""
            WITH served AS (SELECT DISTINCT source, route FROM {tallies} WHERE rule = '{SERVED}'),
            counted AS (
                SELECT rule, source,
                    if(served.route IS NULL, '{NEVER_SERVED}', t.route) AS route,
                    if(served.route IS NULL, NULL, host) AS host,
                    sum(requests)::BIGINT AS applicable,
                    sum(requests * (outcome = {Outcome.CHECKED})::INT)::BIGINT AS checked,
                    sum(requests * (outcome = {Outcome.CUT})::INT)::BIGINT AS cut,
                    bool_or(outcome = {Outcome.HIDDEN}) AS has_hidden
                FROM {tallies} t LEFT JOIN served USING (source, route)
                WHERE rule <> '{SERVED}'
                GROUP BY ALL
            )
            SELECT *,
                checked < applicable AND (
                    has_hidden
                    -- Whatever the setting, checking nothing of something is never enough.
                    OR {in_cell("checked")} = 0
                    OR {in_cell("checked")} / {in_cell("applicable")} < {least}
                ) AS is_gap
            FROM counted
            """,
        )
        named = f"concat_ws('|', 'gap', rule, {as_if_learned(column('route'))}, host)"
        self._gaps = database.table_of(
            "gaps",
            f"""
            SELECT *, left(sha256({named}), 16) AS fingerprint,
                fingerprint IN (FROM known) AS accepted
            FROM (
                SELECT rule, route, host, min(file) AS file, count(*) AS files,
                    sum(checked)::BIGINT AS checked, sum(applicable)::BIGINT AS applicable
                FROM {self._cells} JOIN sources USING (source)
                WHERE is_gap
                GROUP BY ALL
            )
            """,
            known=pa.table({"fingerprint": pa.array(accepted, pa.string())}),
        )

    @property
    def gaps_sql(self) -> str:
        """A row for each gap, however many there are."""
        return f"FROM {self._gaps}"

    def by_rule(self) -> Mapping[str, Coverage]:
        totals = self._database.rows(
            f"""
            SELECT rule, applicable, checked, cut_bodies, count(accepted) AS gap_count,
                count(*) FILTER (NOT accepted) AS new_gaps
            FROM (
                SELECT rule, sum(applicable) AS applicable, sum(checked) AS checked,
                    sum(cut) AS cut_bodies
                FROM {self._cells} GROUP BY rule
            ) LEFT JOIN (SELECT rule, accepted FROM {self._gaps}) USING (rule)
            GROUP BY ALL
            """
        )
        found = {row.pop("rule"): Coverage(**row) for row in totals}
        if any(each.gap_count for each in found.values()):
            worst_first = "accepted, applicable - checked DESC, route, host"
            for row in self._database.rows(
                f"""
                FROM ({self.gaps_sql})
                QUALIFY row_number() OVER (PARTITION BY rule ORDER BY {worst_first}) <= {MOST_GAPS}
                ORDER BY {worst_first}
                """
            ):
                found[row.pop("rule")].gaps.append(Gap(**row))
        return found

    def lately(self) -> dict[tuple[str, str | None], float]:
        """Where a rule missed any: the share that it checked, or 0 if it missed the latest request.

        The route None stands for all.
        """
        is_checked = f"outcome = {Outcome.CHECKED}"
        found = self._database.rows(
            f"""
            SELECT rule, route, if(max(last_us) FILTER ({is_checked}) = max(last_us),
                sum(requests) FILTER ({is_checked}) / sum(requests), 0) AS share
            FROM {self._tallies} WHERE rule <> '{SERVED}'
            GROUP BY rule, ROLLUP (route) HAVING NOT bool_and({is_checked})
            """
        )
        return {(each["rule"], each["route"]): each["share"] for each in found}

    def blind_files(self, rules: Collection[str], *, accepted_too: bool = False) -> list[str]:
        """The logs that these rules applied to, but of which none could check a single request."""
        found = self._database.rows(
            f"""
            SELECT file FROM {self._cells} own JOIN sources USING (source)
            LEFT JOIN (SELECT (rule, route, host) AS place FROM {self._gaps} WHERE accepted)
                ON place IS NOT DISTINCT FROM (rule, route, host)
            WHERE {column("rule").is_in(rules)}
            GROUP BY file HAVING sum(checked) = 0 AND ({accepted_too} OR count(place) < count(*))
            ORDER BY file
            """
        )
        return [each["file"] for each in found]
