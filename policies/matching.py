"""A policy's `match` as a condition on requests. It is NULL where the log cannot tell."""

import ipaddress
from collections.abc import Iterable, Iterator

import pyarrow as pa

from gateaudit.core.sql import FALSE, TRUE, Sql, Table, all_of, any_of, case, private, when
from gateaudit.policies.match import Match, body_probe
from gateaudit.policies.named_requests import NamedRequests
from gateaudit.policies.paths import (
    has_hidden_path,
    hidden_path_matches,
    path_fits_regex,
    path_is,
    path_matches,
    query_matches,
    url_fits_regex,
)
from gateaudit.policies.patterns import any_value
from gateaudit.store.hashing import with_fingerprints
from gateaudit.store.rollups import rolled_up
from gateaudit.store.schema import MASK

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def matching(view: NamedRequests, match: Match | None, *, strict: bool = False) -> Sql:
    """An `exclude` of which the log cannot tell excludes nothing.

    With `strict` it leaves the answer open, for a match that would spare a request from a rule.
    """
    if match is None:
        return TRUE
    conditions = [
        *_target_conditions(view, match),
        *_caller_conditions(view, match),
        *_content_conditions(view, match),
    ]
    if match.any:
        conditions.append(matching_any(view, match.any, strict=strict))
    conditions += (matching(view, each, strict=strict) for each in match.all)
    if match.unless is not None:
        conditions.append(~matching(view, match.unless, strict=strict))
    if match.exclude is not None:
        excluded = matching(view, match.exclude, strict=strict)
        conditions.append(~excluded if strict else excluded.is_not_true())
    return all_of(conditions).shared()


def matching_any(
    view: NamedRequests, matches: Iterable[Match | None], *, strict: bool = False
) -> Sql:
    return any_of(matching(view, each, strict=strict) for each in matches)


def named_status(view: NamedRequests, match: Match | None) -> Sql:
    """Whether the match asks for this request's status in so many words."""
    if match is None:
        return FALSE
    return view.has_status(match.status) | any_of(
        named_status(view, e) for e in (*match.any, *match.all)
    )


def unless_masked(text: Sql, condition: Sql) -> Sql:
    """A text that fails a test may only do so because a part of it is hidden."""
    return case([(condition, True), (text.contains(MASK).is_not_true(), False)])


def _target_conditions(view: NamedRequests, match: Match) -> Iterator[Sql]:
    snapshot = view.snapshot
    if match.method:
        yield view.where_logged("method", view["method"].is_in(match.method))
    if match.status:
        yield view.where_logged("status", view.has_status(match.status))
    if match.path:
        found = any_of(path_matches(snapshot, each).shared() for each in match.path)
        yield view.where_logged("path", found)
    for alternatives in (
        [path_is(snapshot, each, or_starts_so=False) for each in match.exact_path],
        [path_is(snapshot, each, or_starts_so=True) for each in match.path_prefix],
        [path_fits_regex(snapshot, each) for each in match.path_regex],
        [url_fits_regex(snapshot, each) for each in match.url_regex],
    ):
        if alternatives:
            yield view.where_logged("path", any_of(alternatives))
    if match.route:
        # A hidden segment is `{id}` in a route, whatever it was.
        hidden = any_of(hidden_path_matches(snapshot, e) for e in match.route if e.startswith("/"))
        found = any_of(each.is_in(match.route) for each in view.route_names)
        found |= when(has_hidden_path(snapshot), hidden, False)
        yield view.where_logged("path", found)
    if match.host:
        host = view["host"]
        listed = host.matches(f"(?i){any_value(match.host)}")
        yield when(host.is_not_null(), unless_masked(host, listed))
    for name, values in match.query.items():
        yield query_matches(snapshot, name, values)


def _caller_conditions(view: NamedRequests, match: Match) -> Iterator[Sql]:
    kind = view["caller_kind"].unless("unknown")
    if match.authenticated is not None:
        yield kind.ne("guest") if match.authenticated else kind.eq("guest")
    if match.auth_scheme:
        yield view["auth_scheme"].is_in(match.auth_scheme)
    if match.key_refused is not None:
        yield _key_refused(view).eq(match.key_refused)
    if match.caller:
        keys = list(map(private, with_fingerprints(dict.fromkeys(match.caller))))
        named = any_of(view[each].is_in(keys) for each in ("caller", "caller_id", "token"))
        yield when(kind.is_not_null(), named.is_true())
    if match.tier:
        yield unless_masked(view["tier"], view["tier"].lower().is_in(map(str.lower, match.tier)))
    if match.ip:
        yield _address_in(view, match.ip)


def _content_conditions(view: NamedRequests, match: Match) -> Iterator[Sql]:
    for side, types in (("request", match.request_type), ("response", match.response_type)):
        if types:
            stated = view[f"{side}_content_type"].lower()
            found = unless_masked(stated, any_of(stated.contains(each.lower()) for each in types))
            yield when(stated.is_not_null() | view.logged(side, "content-type"), found)
    if match.has_body is not None:
        has_body = (view["request_body_bytes"] > 0) | view["request_body_hash"].is_not_null()
        yield has_body.eq(match.has_body)
    for probes in match.value_tests():
        yield any_of(
            view.snapshot.probe(each).or_else(when(view.surely_lacks(each), False))
            for each in probes
        )
    for name, value in match.body.items():
        probe = body_probe(name, value)
        was_read = view["request_body_state"].eq("whole") & view.snapshot.captured(probe)
        yield view.snapshot.probe(probe).or_else(when(was_read, False))


def _address_in(view: NamedRequests, networks: tuple[str, ...]) -> Sql:
    database, address = view.database, view["client_ip"]

    def members() -> Table:
        ranges = list(map(ipaddress.ip_network, networks))
        seen = rolled_up(view.snapshot, "client_ip", "traffic", adding={})
        found = database.arrow(f"SELECT DISTINCT client_ip FROM {seen}")[0].to_pylist()
        inside = pa.array([each for each in found if _is_inside(each, ranges)], pa.string())
        return database.table_of("addresses", pa.table({"ip": inside})).standing_for(networks)

    table = view.snapshot.memo.get(("addresses", networks), members)
    return when(address.is_not_null(), table.holds(address))


def _is_inside(text: str | None, ranges: list[_Network]) -> bool:
    try:
        address = ipaddress.ip_address(text or "")
    except ValueError:
        return False
    return any(address in each for each in ranges)


def _key_refused(view: NamedRequests) -> Sql:
    """Whether the key was not accepted. A 401 shows that, and so does a refusal after one."""
    limited_after_401 = f"""
        WITH keyed AS (
            SELECT id, coalesce(token, caller) AS caller, time_us, status,
                {view.looks_refused} AS refused
            FROM traffic
        ), answers AS (
            FROM keyed WHERE caller IN (SELECT caller FROM keyed WHERE status = 401)
        )
        SELECT limited.id
        FROM (FROM answers WHERE refused) limited
        ASOF JOIN (FROM answers WHERE NOT refused) earlier
            ON limited.caller = earlier.caller AND limited.time_us >= earlier.time_us
        WHERE earlier.status = 401
    """
    table = view.snapshot.memo.get(
        limited_after_401, lambda: view.database.table_of("refused_keys", limited_after_401)
    )
    return view["status"].eq(401).is_true() | table.holds(view["id"])
