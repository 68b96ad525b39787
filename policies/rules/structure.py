"""Changes over time that break clients within one version of an API."""

from typing import Annotated

from pydantic import Field

from gateaudit.ingest.sql import case, extract, literal, matches
from gateaudit.policies.rules.base import SUCCESS, WHOLE_BODY, Check, Rule, has_body, succeeded
from gateaudit.policies.units import DAY, Duration
from gateaudit.policies.view import View

# Parameters such as `expand` or `fields` change the body by design, so they are compared apart.
_SHAPING = r"(?:^|&)(?:fields|expand|include|select|view|format)=[^&]*"
_PARAMETERS = case(
    [(matches("query", _SHAPING), f"regexp_extract_all(query, {literal(_SHAPING)})::VARCHAR")]
)
_ENDPOINT = f"hash(method, host, route, {_PARAMETERS})"
_VERSION = "coalesce(try_cast(" + extract("route", r"/v(\d+)(?:/|$)") + " AS INTEGER), 0)"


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
        snapshot = view.snapshot
        own = f"(FROM {view.name} WHERE {self.scope(view)})"
        history = snapshot.materialize(
            f"""
            SELECT method, route, count(*) FILTER ({SUCCESS}) AS served,
                count(*) FILTER (status IN (404, 405, 410, 501)) AS missing,
                min(time_us) AS first_us, max(time_us) FILTER ({SUCCESS}) AS last_served_us
            FROM {own} GROUP BY ALL HAVING served > 0
            """
        )
        applies = f"{succeeded(view)} AND {has_body(view)}"
        most = snapshot.rows(
            f"SELECT max(served) AS served, max(least(served, missing)) AS missing FROM {history}"
        )[0]
        parts = ["SELECT 0::BIGINT AS id, '' AS change LIMIT 0"]
        if (most["missing"] or 0) >= self.evidence:
            parts.append(self._routes_gone(own, history))
        if "response_shape" in snapshot.columns and (most["served"] or 0) >= 2 * self.evidence:
            parts.append(self._fields_changed(own))
        if "error_code" in snapshot.columns:
            parts.append(self._codes_moved(own))
        found = " UNION ALL ".join(f"({each})" for each in parts)
        changes = snapshot.materialize(
            "SELECT id, string_agg(DISTINCT change, ', ' ORDER BY change) AS change "
            f"FROM ({found}) GROUP BY id"
        )
        if "response_body_state" in snapshot.columns:
            applies += (
                f" AND route IN (SELECT route FROM {history} WHERE served >= {2 * self.evidence})"
            )
        return Check(applies, WHOLE_BODY, [("true", "change")], changes)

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
        served = f"{SUCCESS} AND response_shape IS NOT NULL"
        return f"""
            WITH shapes AS (
                SELECT {_ENDPOINT} AS endpoint, response_shape AS shape, count(*) AS n,
                    min(time_us) AS first_us, max(time_us) AS last_us
                FROM {own} WHERE {served} GROUP BY endpoint, shape
                QUALIFY count(*) OVER (PARTITION BY endpoint) > 1
                    AND sum(n) OVER (PARTITION BY endpoint) >= {2 * self.evidence}
            ), fields AS (
                SELECT endpoint, hash(shape) AS shape, n, first_us, last_us, node.fullkey AS field,
                    node.path AS parent, CASE node.type WHEN 'OBJECT' THEN 'an object'
                        WHEN 'ARRAY' THEN 'a list' ELSE CASE node.value ->> '$'
                            WHEN 'VARCHAR' THEN 'text' WHEN 'BOOLEAN' THEN 'a boolean'
                            WHEN 'NULL' THEN NULL WHEN 'JSON' THEN NULL ELSE 'a number' END END AS
                                kind
                FROM shapes, json_tree(shapes.shape) AS node
                WHERE NOT contains(node.fullkey, '{{id}}')
            ), kinds AS (
                SELECT endpoint, field, kind, {totals} FROM fields WHERE kind IS NOT NULL
                GROUP BY ALL
            ), retyped AS (
                SELECT b.endpoint, b.field, b.kind, a.kind AS was
                FROM kinds a JOIN kinds b USING (endpoint, field) WHERE {self._succeeds("a", "b")}
            ), lasting AS (
                -- Only a field that came with its parent's first appearance can be always present.
                SELECT a.* FROM (SELECT endpoint, field, parent, {totals} FROM fields
                GROUP BY ALL) a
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
                JOIN (SELECT endpoint, field, {totals} FROM lacking
                GROUP BY ALL) b USING (endpoint, field)
                WHERE {self._succeeds("a", "b")}
            ), changed AS (
                SELECT endpoint, shape, format('{{}} changed from {{}} to {{}}', field, was,
                    kind) AS change
                FROM fields JOIN retyped USING (endpoint, field, kind)
                UNION ALL
                SELECT endpoint, shape, field || ' vanished' FROM lacking
                JOIN vanished USING (endpoint, field)
            )
            SELECT id, replace(change, '$.', '') AS change FROM changed JOIN {own}
                ON endpoint = {_ENDPOINT} AND shape = hash(response_shape) WHERE {served}
        """

    def _routes_gone(self, own: str, history: str) -> str:
        return f"""
            WITH successors AS (
                SELECT {_VERSION} AS version, min(first_us) AS first_us FROM {history} GROUP BY 1
            ), missing AS (
                SELECT id, method, route, path, time_us FROM {own}
                JOIN (FROM {history} WHERE least(served,
                    missing) >= {self.evidence}) USING (method, route)
                WHERE status IN (404, 405, 410, 501) AND time_us > last_served_us
            )
            -- One missing resource is not a missing route.
            SELECT id, 'the route is gone' AS change FROM missing JOIN (
                SELECT method, route, {_VERSION} AS own_version, min(time_us) AS gone_us
                FROM missing GROUP BY ALL
                HAVING count(*) >= {self.evidence} AND (count(DISTINCT path) >= 3
                    OR NOT contains(route, '{{'))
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
            SELECT id, format('the code {{}} moved from status {{}} to {{}}', error_code, was,
                status) AS change
            FROM {errors} JOIN (
                SELECT b.version, b.error_code, b.status, a.status AS was
                FROM codes a JOIN codes b USING (version, error_code)
                WHERE {self._succeeds("a", "b")}
            ) USING (version, error_code, status)
        """
