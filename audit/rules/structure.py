"""Changes over time that break clients within one version of an API."""

from typing import Annotated

from pydantic import Field

from gateaudit.audit.rules.base import Check, Rule
from gateaudit.audit.rules.conditions import has_body, has_whole_body, succeeded
from gateaudit.core.sql import TRUE, Table, column, when
from gateaudit.core.units import DAY, Duration
from gateaudit.policies.view import View

# Parameters such as `expand` or `fields` change the body by design, so they are compared apart.
_SHAPING = r"(?:^|&)(?:fields|expand|include|select|view|format)=[^&]*"
_QUERY = column("query")
_PARAMETERS = when(_QUERY.matches(_SHAPING), _QUERY.extract_all(_SHAPING, 0).cast("VARCHAR"))
_ENDPOINT = f"hash(method, host, route, {_PARAMETERS})"
_VERSION = column("route").extract(r"/v(\d+)(?:/|$)").try_cast("INTEGER").or_else(0)
_SUCCESS = column("status").between(200, 299)


class SchemaBreaking(Rule):
    summary = "The API changed in a breaking way within one version"
    fix = "Restore the old behaviour, and ship the change under a new version."
    needs = "whole response bodies, from before and after the change"
    reads_bodies = True
    splits_by_caller = False

    evidence: Annotated[int, Field(ge=2)] = 20
    """How many responses must show each side of a change."""
    sunset: Duration = 365 * DAY
    """How long a version must keep working after the first use of the next."""

    def check(self, view: View) -> Check:
        database, own = view.database, f"(FROM {view} WHERE {self.scope(view)})"
        history = database.table_of(
            "route_history",
            f"""
            SELECT method, route,
                count(*) FILTER ({_SUCCESS}) AS served,
                count(*) FILTER (status IN (404, 405, 410, 501)) AS missing,
                min(time_us) AS first_us,
                max(time_us) FILTER ({_SUCCESS}) AS last_served_us
            FROM {own}
            GROUP BY ALL HAVING served > 0
            """,
        )
        most = database.row(
            f"SELECT max(served) AS served, max(least(served, missing)) AS missing FROM {history}"
        )
        found = database.empty_table("changes", {"id": "BIGINT", "change": "VARCHAR"})
        if (most["missing"] or 0) >= self.evidence:
            found.append(self._routes_gone(own, history))
        if not view["response_shape"].is_absent and (most["served"] or 0) >= 2 * self.evidence:
            found.append(self._fields_changed(own))
        if not view["error_code"].is_absent:
            found.append(self._codes_moved(own))
        changes = database.table_of(
            "changes_by_request",
            f"SELECT id, string_agg(DISTINCT change, ', ' ORDER BY change) AS change FROM {found} "
            "GROUP BY id",
        )
        applies = succeeded(view) & has_body(view)
        if not view["response_body_state"].is_absent:
            busy = f"SELECT route FROM {history} WHERE served >= {2 * self.evidence}"
            applies &= database.table_of("busy_routes", busy).holds(view["route"])
        return Check(applies, has_whole_body(view), [(TRUE, column("change"))], changes)

    def _succeeds(self, before: str, after: str) -> str:
        """One state gave way to the other. They may overlap a little, as in a rolling release."""
        shorter = f"least({before}.last_us - {before}.first_us, {after}.last_us - {after}.first_us)"
        return (
            f"{before}.n >= {self.evidence} AND {after}.n >= {self.evidence} "
            f"AND {before}.first_us < {after}.first_us "
            f"AND {before}.last_us - {after}.first_us <= {shorter} / 10"
        )

    def _fields_changed(self, own: str) -> str:
        totals = "sum(n) AS n, min(first_us) AS first_us, max(last_us) AS last_us"
        served = f"{_SUCCESS} AND response_shape IS NOT NULL"
        return f"""
            WITH shapes AS (
                SELECT {_ENDPOINT} AS endpoint, response_shape AS shape, count(*) AS n,
                    min(time_us) AS first_us, max(time_us) AS last_us
                FROM {own} WHERE {served} GROUP BY endpoint, shape
                QUALIFY count(*) OVER (PARTITION BY endpoint) > 1
                    AND sum(n) OVER (PARTITION BY endpoint) >= {2 * self.evidence}
            ), fields AS (
                SELECT endpoint, hash(shape) AS shape, n, first_us, last_us, node.fullkey AS field,
                    node.path AS parent,
                    CASE
                        WHEN node.type = 'OBJECT' THEN 'an object'
                        WHEN node.type = 'ARRAY' THEN 'a list'
                        WHEN (node.value ->> '$') = 'VARCHAR' THEN 'text'
                        WHEN (node.value ->> '$') = 'BOOLEAN' THEN 'a boolean'
                        WHEN (node.value ->> '$') NOT IN ('NULL', 'JSON') THEN 'a number'
                    END AS kind
                FROM shapes, json_tree(shapes.shape) AS node
                WHERE NOT contains(node.fullkey, '{{id}}')
            ), kinds AS (
                SELECT endpoint, field, kind, {totals} FROM fields WHERE kind IS NOT NULL
                GROUP BY ALL
            ), retyped AS (
                SELECT b.endpoint, b.field, b.kind, a.kind AS was
                FROM kinds a JOIN kinds b USING (endpoint, field) WHERE {self._succeeds("a", "b")}
            ), lasting AS (
                -- A field that is younger than its parent was added, and so may be optional.
                SELECT a.*
                FROM (SELECT endpoint, field, parent, {totals} FROM fields GROUP BY ALL) a
                JOIN kinds p ON p.endpoint = a.endpoint AND p.field = a.parent
                    AND p.kind = 'an object'
                WHERE a.first_us = p.first_us AND a.last_us < p.last_us AND a.field <> '$'
                    AND a.n >= {self.evidence} AND p.n - a.n >= {self.evidence}
            ), lacking AS (
                SELECT a.endpoint, a.field, p.shape, p.n, p.first_us, p.last_us FROM lasting a
                JOIN fields p ON p.endpoint = a.endpoint AND p.field = a.parent
                    AND p.kind = 'an object'
                ANTI JOIN fields f ON f.endpoint = a.endpoint AND f.shape = p.shape
                    AND f.field = a.field
            ), vanished AS (
                SELECT endpoint, field FROM lasting a
                JOIN (SELECT endpoint, field, {totals} FROM lacking GROUP BY ALL) b
                    USING (endpoint, field)
                WHERE {self._succeeds("a", "b")}
            ), changed AS (
                SELECT endpoint, shape,
                    format('{{}} changed from {{}} to {{}}', field, was, kind) AS change
                FROM fields JOIN retyped USING (endpoint, field, kind)
                UNION ALL
                SELECT endpoint, shape, field || ' vanished' FROM lacking
                JOIN vanished USING (endpoint, field)
            )
            SELECT id, replace(change, '$.', '') AS change FROM changed JOIN {own}
                ON endpoint = {_ENDPOINT} AND shape = hash(response_shape) WHERE {served}
        """

    def _routes_gone(self, own: str, history: Table) -> str:
        return f"""
            WITH successors AS (
                SELECT {_VERSION} AS version, min(first_us) AS first_us FROM {history} GROUP BY 1
            ), missing AS (
                SELECT id, method, route, path, time_us FROM {own}
                JOIN (FROM {history} WHERE least(served, missing) >= {self.evidence})
                    USING (method, route)
                WHERE status IN (404, 405, 410, 501) AND time_us > last_served_us
            )
            -- One missing resource is not a missing route.
            SELECT id, 'the route is gone' AS change FROM missing JOIN (
                SELECT method, route, {_VERSION} AS own_version, min(time_us) AS gone_us
                FROM missing GROUP BY ALL
                HAVING count(*) >= {self.evidence}
                    AND (count(DISTINCT path) >= 3 OR NOT contains(route, '{{'))
            ) USING (method, route) WHERE NOT EXISTS (
                FROM successors WHERE version > own_version AND first_us <= gone_us - {self.sunset}
            )
        """

    def _codes_moved(self, own: str) -> str:
        errors = f"(SELECT *, {_VERSION} AS version FROM {own} WHERE error_code IS NOT NULL)"
        return f"""
            WITH codes AS (
                SELECT version, error_code, status, count(*) AS n, min(time_us) AS first_us,
                    max(time_us) AS last_us FROM {errors} GROUP BY ALL
            )
            SELECT id,
                format('the code {{}} moved from status {{}} to {{}}', error_code, was, status)
                    AS change
            FROM {errors} JOIN (
                SELECT b.version, b.error_code, b.status, a.status AS was
                FROM codes a JOIN codes b USING (version, error_code)
                WHERE {self._succeeds("a", "b")}
            ) USING (version, error_code, status)
        """
