"""A rule's conditions as queries: one scan counts coverage, and a second lists hits."""

from collections.abc import Mapping, Sequence

from gateaudit.audit.coverage import Outcome
from gateaudit.audit.rules.base import Check, Rule
from gateaudit.audit.rules.conditions import succeeded
from gateaudit.core.sql import (
    FALSE,
    NULL,
    TRUE,
    Sql,
    Table,
    any_of,
    case,
    column,
    joined,
    list_of,
    literal,
    select,
    when,
)
from gateaudit.core.sql.grouping import select_by_kind
from gateaudit.policies.matching import matching
from gateaudit.policies.named_requests import ROUTING_COLUMNS
from gateaudit.policies.view import View
from gateaudit.store.outline import OUTLINE

_HIT = 8
"""Added to the outcome of a request that breaks the rule."""
_FEW_VALUES = {
    *("segment", "source", "capture", "host", "method", "status", "refused_by", "resolution_us"),
    *("route", *ROUTING_COLUMNS, "caller_kind", "auth_scheme", "tier", "error_code"),
    *("response_shape", "response_keys", "response_has_bom", "response_is_utf8", OUTLINE.column),
    *(
        f"{side}_{each}"
        for side in ("request", "response")
        for each in ("header_names", "headers_logged", "content_type", "body_state")
    ),
}


def served_outcome(view: View) -> Sql:
    """Stands in for a rule, to mark the routes that answered 2xx."""
    return when(succeeded(view).is_not_false(), Outcome.CHECKED.value, 0)


def tally(view: View, outcomes: Mapping[str, Sql], where: Sql, tallies: Table) -> dict[str, Sql]:
    """Adds to the tallies. Returns the rules that are broken, each with where to seek its hits."""
    named = {
        f"o{n}": e.cast("TINYINT") for n, e in enumerate(outcomes.values()) if not e.is_constant
    }
    each_outcome = list_of(
        e if e.is_constant else column(f"o{n}") for n, e in enumerate(outcomes.values())
    )
    places = {name: column(name) for name in ("source", "host", "method", "route", "status")}
    # Results are saved for each segment.
    places["segment"] = column("segment") if view.snapshot.saved else literal(0)
    database, wanted = view.database, f"(FROM {view} WHERE {where})"
    counted = database.table_of(
        "outcomes",
        f"""
        SELECT segment, source, host, concat_ws(' ', method, route) AS route, status,
            {each_outcome} AS outcomes, sum(count)::BIGINT AS requests, max(time_us) AS last_us
        FROM ({select_by_kind(places | named, wanted, _FEW_VALUES, "time_us")}) GROUP BY ALL
        """,
    )
    rules = f"unnest({list_of(outcomes)}) WITH ORDINALITY AS rules(rule, position)"
    kinds = database.table_of(
        "kinds_of_outcome",
        f"""
        SELECT outcomes, rule, outcomes[position] AS outcome
        FROM (SELECT DISTINCT outcomes FROM {counted}), {rules}
        WHERE outcome > 0
        """,
    )
    tallies.append(
        f"""
        SELECT * EXCLUDE (outcomes) REPLACE (outcome % {_HIT} AS outcome)
        FROM (
            SELECT * EXCLUDE (status, requests, last_us), sum(requests) AS requests,
                max(last_us) AS last_us
            FROM {counted} GROUP BY ALL
        ) JOIN {kinds} USING (outcomes)
        """
    )
    broken = database.rows(
        f"SELECT rule, list(DISTINCT status) AS statuses FROM {counted} "
        f"JOIN {kinds} USING (outcomes) WHERE outcome > {_HIT} GROUP BY rule"
    )
    return {
        each["rule"]: TRUE if None in each["statuses"] else view["status"].is_in(each["statuses"])
        for each in broken
    }


def outcome_of(view: View, rule: Rule, check: Check) -> Sql:
    applies = (rule.scope(view) & check.applies).shared()
    is_cut = view["response_body_state"].eq("cut") if rule.reads_bodies else FALSE
    branches = [
        (~applies, Outcome.DOES_NOT_APPLY),
        (check.hidden, Outcome.HIDDEN),
        (applies & check.checked, Outcome.CHECKED),
        (applies & is_cut, Outcome.CUT),
    ]
    outcome = case(((test, each.value) for test, each in branches), Outcome.UNCHECKED.value)
    extra = when(FALSE if check.joined else _any_fault(check), _HIT, 0)
    return outcome if extra.is_constant and not extra.value else outcome + when(applies, extra, 0)


def _any_fault(check: Check) -> Sql:
    return any_of(condition for condition, _ in check.faults)


def has_suspects(view: View, check: Check) -> bool:
    """Whether the check has a table, with a row that is worth a scan of the requests."""
    if check.joined is None:
        return False
    is_faulty = _any_fault(check)
    is_enough = is_faulty.is_constant or is_faulty.columns <= set(check.joined.column_names)
    return view.database.has_rows(check.joined, is_faulty if is_enough else None)


def hits_sql(
    view: View, rule_id: str, rule: Rule, check: Check, waivers: Sequence[int], where: Sql = TRUE
) -> str:
    """`waivers` are the positions of those in force."""
    route = joined(" ", [view["method"], view["route"]])
    waived = [
        (matching(view, waiver.match, strict=True), position)
        for position in waivers
        if (waiver := view.policy.waivers[position]).rule == rule_id and not waiver.fingerprint
    ]
    # A limit spans every host and version.
    host, version = (NULL if rule.judges_limits else view[e] for e in ("host", "api_version"))
    is_renamed = view["route"].ne(view["plain_route"])
    is_hit = (TRUE if check.joined else check.applies) & rule.scope(view) & _any_fault(check)
    of_request = ("segment", "source", "id", "time_us", "line", "request_id")
    outputs = {
        "rule": literal(rule_id),
        **{name: column(name) for name in (*of_request, "token", "caller_id", "name")},
        "what": joined(", ", (when(*fault) for fault in check.faults)),
        "subject": view["name"] if rule.grouped_by == "caller" else route,
        "host": host.or_else(""),
        "api_version": version.or_else(""),
        "evidence": check.evidence,
        "amount": check.amount,
        "waiver": case(waived),
        "renamed_to": when(is_renamed, view["route"]),
        "renamed_from": when(is_renamed, view["plain_route"]),
    }
    source = f"(FROM {view} WHERE {where})"
    return select(
        outputs, f"{source} JOIN {check.joined} USING (id)" if check.joined else source, is_hit
    )
