"""Each route's traffic and fields, and how much of an OpenAPI file the traffic covers."""

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.operations import operations_used
from gateaudit.audit.rules.structure import fields_of_shapes, shapes_of
from gateaudit.core.sql import TRUE, literal
from gateaudit.policies.view import View
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.questions.summary import caller_traffic, route_traffic


def routes(view: View) -> Listing:
    """The figures are those of `summary`. `declared` is NULL without an OpenAPI file."""
    table = route_traffic(view)
    declared = "NULL::BOOLEAN"
    if view.policy.api:
        known = f"SELECT {ROUTE} FROM {view} WHERE {view['operation_number'].is_not_null()}"
        declared = f"name IN ({known})"
    query = f"""
        SELECT name AS route, requests, served, refused, client_errors, errors, bytes, p50_ms,
            p95_ms, {declared} AS declared
        FROM (SELECT *, {ROUTE} AS name FROM {table})
    """
    return Listing(view, query, "requests DESC, route", table)


def callers(view: View) -> Listing:
    table = caller_traffic(view)
    return Listing(view, f"FROM {table}", "requests DESC, caller", table)


def fields(view: View) -> Listing:
    """Of the JSON bodies of successful responses, with the share of those that have each."""
    shapes = shapes_of(view, TRUE, literal(""))
    query = rf"""
        WITH {fields_of_shapes(shapes, "count(*) OVER by_endpoint > 0")},
        by_shape AS (
            SELECT ltrim(regexp_replace(field, '\[\d+\]|"', '', 'g'), '$.') AS field, shape,
                any_value(n) AS n, min(first_us) AS first_us, max(last_us) AS last_us,
                list(coalesce(kind, if(is_null, 'null', 'mixed'))) AS kinds
            FROM seen GROUP BY 1, 2
        )
        SELECT field, array_to_string(list_sort(list_distinct(flatten(list(kinds)))), ', ') AS type,
            sum(n)::BIGINT AS responses, sum(n) / (SELECT sum(n) FROM shapes) AS responses_share,
            make_timestamptz(min(first_us)) AS first_seen,
            make_timestamptz(max(last_us)) AS last_seen
        FROM by_shape WHERE field <> '' GROUP BY field
    """
    return Listing(view, query, "field", shapes)


def operations(view: View) -> Listing:
    """Those of the policy's OpenAPI file, the least used first."""
    rows = [
        {
            "operation": f"{each.method} {each.route}",
            "coverage": "answered" if each.served else "failed" if each.requests else "unused",
            "requests": each.requests,
            "served": each.served,
            "deprecated": each.deprecated,
        }
        for each in sorted(operations_used(view), key=lambda each: each.requests)
    ]
    return Listing.of(view, rows)
