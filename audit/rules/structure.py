"""Changes over time that break clients within one version of an API."""

from collections.abc import Sequence
from typing import Annotated

import pyarrow as pa
from pydantic import BaseModel, Field

from gateaudit.audit.promises import Promises
from gateaudit.audit.rules.base import Check, Rule
from gateaudit.audit.rules.conditions import has_body, has_whole_body, succeeded
from gateaudit.core.sql import TRUE, Database, Sql, Table, call, column, joined, when
from gateaudit.core.units import DAY, Duration
from gateaudit.policies.view import View
from gateaudit.store.stretches import is_no_stray

# Parameters such as `expand` or `fields` change the body by design, so they are compared apart.
_SHAPING = r"(?:^|&)(?:fields|expand|include|select|view|format)=[^&]*"
_QUERY = column("query")
SHAPING_PARAMETERS = when(
    _QUERY.matches(_SHAPING),
    call("ltrim", call("array_to_string", _QUERY.extract_all(_SHAPING, 0), ""), "&"),
)
_ENDPOINT = joined(
    " ", [*map(column, ("method", "host", "route", "api_version")), SHAPING_PARAMETERS]
)
_VERSION = column("route").extract(r"/v(\d+)(?:/|$)").try_cast("INTEGER").or_else(0)
_SUCCESS = column("status").between(200, 299)
_SERVED = _SUCCESS & column("response_shape").is_not_null()
# What a baseline kept is taken to have been seen at this time, before any log.
_EARLIER_US = -1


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
        return self.check_since(view, Promises())

    def check_since(self, view: View, earlier: Promises) -> Check:
        database, own = view.database, self._requests(view)
        counted = view.rolled_up(
            f"""method, route, count(*) FILTER ({_SUCCESS}) AS served,
            count(*) FILTER (status IN (404, 405, 410, 501)) AS missing,
            min(time_us) AS first_us, max(time_us) FILTER ({_SUCCESS}) AS last_served_us""",
            is_own := self._is_judged(view),
            adding={"served": "sum", "missing": "sum", "first_us": "min", "last_served_us": "max"},
        )
        routes = _table(database, earlier.routes, method="VARCHAR", route="VARCHAR")
        history = database.table_of(
            "route_history",
            f"""
            SELECT method, route, sum(served) AS served, sum(missing) AS missing,
                min(first_us) AS first_us, max(last_served_us) AS last_served_us
            FROM (
                FROM {counted}
                UNION ALL
                SELECT method, route, {self.evidence}, 0, NULL, {_EARLIER_US} FROM {routes}
            )
            GROUP BY ALL HAVING sum(served) > 0
            """,
        )
        most = database.row(
            f"SELECT max(served) AS served, max(least(served, missing)) AS missing FROM {history}"
        )
        found = database.empty_table("changes", {"id": "BIGINT", "change": "VARCHAR"})
        if (most["missing"] or 0) >= self.evidence:
            found.append(self._routes_gone(own, history))
        if not view["response_shape"].is_absent and (most["served"] or 0) >= 2 * self.evidence:
            texts = dict.fromkeys(("endpoint", "field", "parent", "kind"), "VARCHAR")
            fields = _table(database, earlier.fields, **texts, optional="BOOLEAN")
            shapes = shapes_of(view, is_own)
            found.append(self._fields_changed(own, shapes, fields))
        if not view["error_code"].is_absent:
            codes = _table(
                database, earlier.codes, version="INT", error_code="VARCHAR", status="INT"
            )
            errors = view.rolled_up(
                f"""{_VERSION} AS version, error_code, status, count(*) AS n,
                min(time_us) AS first_us, max(time_us) AS last_us""",
                is_own & view["error_code"].is_not_null(),
            )
            found.append(self._codes_moved(own, errors, codes))
        changes = database.table_of(
            "changes_by_request",
            f"SELECT id, string_agg(DISTINCT change, ', ' ORDER BY change) AS change FROM {found} "
            "GROUP BY id",
        )
        busy = f"SELECT route FROM {history} WHERE served >= {2 * self.evidence}"
        is_busy = database.table_of("busy_routes", busy).holds(view["route"]).is_true()
        has_bodies = view.snapshot.comes_from(lambda source: source.traits.has_bodies)
        applies = succeeded(view) & has_body(view, self.match) & (is_busy | ~has_bodies)
        return Check(applies, has_whole_body(view), [(TRUE, column("change"))], changes)

    def promises(self, view: View) -> Promises:
        own, enough = self._requests(view), f"HAVING count(*) >= {self.evidence} ORDER BY ALL"
        shapes = shapes_of(view, self._is_judged(view))
        queries = {
            "fields": f"""
                WITH {fields_of_shapes(shapes, f"sum(n) OVER by_endpoint >= {self.evidence}")},
                totals AS (
                    SELECT endpoint, field, parent, sum(n) AS n, list(DISTINCT kind) AS kinds,
                        sum(n) FILTER (kind = 'an object') AS objects
                    FROM seen GROUP BY ALL
                )
                SELECT f.endpoint, f.field, f.parent, unnest(f.kinds) AS kind,
                    coalesce(f.n < p.objects, false) AS optional
                FROM totals f JOIN totals p ON p.endpoint = f.endpoint AND p.field = f.parent
                WHERE f.n >= {self.evidence}
                ORDER BY ALL
            """,
            "routes": f"SELECT method, route FROM {own} WHERE {_SUCCESS} AND route IS NOT NULL "
            f"GROUP BY ALL {enough}",
            "codes": f"SELECT {_VERSION} AS version, error_code, status FROM {own} "
            f"WHERE error_code IS NOT NULL GROUP BY ALL {enough}",
        }
        return Promises.model_validate({n: view.database.rows(each) for n, each in queries.items()})

    def _requests(self, view: View) -> str:
        return f"(FROM {view} WHERE {self._is_judged(view)})"

    def _is_judged(self, view: View) -> Sql:
        return self.scope(view) & is_no_stray(view.snapshot)

    def _succeeds(self, before: str, after: str) -> str:
        """One state gave way to the other. They may overlap a little, as in a rolling release."""
        shorter = f"least({before}.last_us - {before}.first_us, {after}.last_us - {after}.first_us)"
        return (
            f"{before}.n >= {self.evidence} AND {after}.n >= {self.evidence} "
            f"AND {before}.first_us < {after}.first_us "
            f"AND {before}.last_us - {after}.first_us <= {shorter} / 10"
        )

    def _fields_changed(self, own: str, shapes: Sql, earlier: Table) -> str:
        totals = "sum(n) AS n, min(first_us) AS first_us, max(last_us) AS last_us"
        may_have_changed = (
            f"endpoint IN (SELECT endpoint FROM {earlier}) OR count(*) OVER by_endpoint > 1 "
            f"AND sum(n) OVER by_endpoint >= {2 * self.evidence}"
        )
        return f"""
            WITH {fields_of_shapes(shapes, may_have_changed)},
            fields AS (
                SELECT *, false AS optional FROM seen
                UNION ALL BY NAME
                SELECT *, 0::UBIGINT AS shape, {self.evidence} AS n,
                    {_EARLIER_US} AS first_us, {_EARLIER_US} AS last_us
                FROM {earlier}
            ), kinds AS (
                SELECT endpoint, field, kind, {totals} FROM fields WHERE kind IS NOT NULL
                GROUP BY ALL
            ), retyped AS (
                SELECT b.endpoint, b.field, b.kind, a.kind AS was
                FROM kinds a JOIN kinds b USING (endpoint, field) WHERE {self._succeeds("a", "b")}
            ), lasting AS (
                -- A field that is younger than its parent was added, and so may be optional.
                SELECT a.*
                FROM (
                    SELECT endpoint, field, parent, {totals} FROM fields
                    GROUP BY ALL HAVING NOT bool_or(optional)
                ) a
                JOIN kinds p ON p.endpoint = a.endpoint AND p.field = a.parent
                    AND p.kind = 'an object'
                WHERE a.first_us = p.first_us AND a.last_us < p.last_us AND a.field <> '$'
                    AND a.n >= {self.evidence}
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
                ON endpoint = {_ENDPOINT} AND shape = hash(response_shape) WHERE {_SERVED}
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

    def _codes_moved(self, own: str, counted: Sql, earlier: Table) -> str:
        errors = f"(SELECT *, {_VERSION} AS version FROM {own} WHERE error_code IS NOT NULL)"
        return f"""
            WITH codes AS (
                SELECT version, error_code, status, sum(n) AS n, min(first_us) AS first_us,
                    max(last_us) AS last_us
                FROM (
                    FROM {counted}
                    UNION ALL
                    SELECT *, {self.evidence}, {_EARLIER_US}, {_EARLIER_US} FROM {earlier}
                )
                GROUP BY ALL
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


def shapes_of(view: View, condition: Sql, endpoint: Sql = _ENDPOINT) -> Sql:
    return view.rolled_up(
        f"{endpoint} AS endpoint, response_shape AS shape, count(*) AS responses, "
        "min(time_us) AS since_us, max(time_us) AS until_us",
        condition & _SERVED,
        adding={"responses": "sum", "since_us": "min", "until_us": "max"},
    )


def fields_of_shapes(shapes: Sql, is_wanted: str) -> str:
    """The tables `shapes`, with each endpoint's distinct ones, and `seen`, with their fields."""
    return f"""
        shapes AS (
            SELECT endpoint, shape, sum(responses)::BIGINT AS n,
                min(since_us) AS first_us, max(until_us) AS last_us
            FROM {shapes} GROUP BY endpoint, shape
            WINDOW by_endpoint AS (PARTITION BY endpoint)
            QUALIFY {is_wanted}
        ), seen AS (
            SELECT endpoint, hash(shape) AS shape, n, first_us, last_us, node.fullkey AS field,
                node.path AS parent, (node.value ->> '$') = 'NULL' AS is_null,
                CASE
                    WHEN node.type = 'OBJECT' THEN 'an object'
                    WHEN node.type = 'ARRAY' THEN 'a list'
                    WHEN (node.value ->> '$') = 'VARCHAR' THEN 'text'
                    WHEN (node.value ->> '$') = 'BOOLEAN' THEN 'a boolean'
                    WHEN (node.value ->> '$') NOT IN ('NULL', 'JSON') THEN 'a number'
                END AS kind
            FROM shapes, json_tree(shapes.shape) AS node
            WHERE NOT contains(node.fullkey, '{{id}}')
        )
    """


def _table(database: Database, rows: Sequence[BaseModel], **columns: str) -> Table:
    table = database.empty_table("promises", columns)
    if rows:
        table.append(pa.Table.from_pylist([each.model_dump() for each in rows]))
    return table
