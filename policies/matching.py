"""A policy's `match` as a condition on requests. It is NULL where the log cannot tell."""

import ipaddress
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from gateaudit.core.sql import TRUE, Sql, Table, all_of, any_of, when
from gateaudit.policies.match import Match, body_probe
from gateaudit.policies.paths import path_matches
from gateaudit.policies.view import View

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def matching(view: View, match: Match | None) -> Sql:
    if match is None:
        return TRUE
    conditions = [
        *_target_conditions(view, match),
        *_caller_conditions(view, match),
        *_content_conditions(view, match),
    ]
    if match.any:
        conditions.append(matching_any(view, match.any))
    if match.exclude is not None and match.exclude != Match():
        conditions.append(matching(view, match.exclude).is_not_true())
    return all_of(conditions).shared()


def matching_any(view: View, matches: Iterable[Match | None]) -> Sql:
    return any_of(matching(view, each) for each in matches)


def _target_conditions(view: View, match: Match) -> Iterator[Sql]:
    if match.method:
        yield view.where_logged("method", view["method"].is_in(match.method).shared())
    if match.status:
        yield view.where_logged("status", view.has_status(match.status))
    if match.path:
        found = any_of(path_matches(view["path"], each).shared() for each in match.path)
        yield view.where_logged("path", found)
    if match.route:
        yield view.where_logged("path", view["route"].is_in(match.route))
    if match.host:
        yield view["host"].matches(f"^(?:{wildcards(map(str.lower, match.host), '.*')})$")
    for name, values in match.query.items():
        pattern = f"(?:^|&){re.escape(name)}=(?i:{wildcards(values, '[^&]*')})(?:&|$)"
        query = view["query"]
        yield when(query.contains(f"{name}="), query.matches(pattern), False).shared()


def wildcards(texts: Iterable[str], star: str) -> str:
    """A regular expression for any of the texts, in which `*` stands for `star`."""
    return "|".join(re.escape(each).replace(r"\*", star) for each in texts)


def _caller_conditions(view: View, match: Match) -> Iterator[Sql]:
    kind = view["caller_kind"].unless("unknown")
    if match.authenticated is not None:
        yield kind.ne("guest") if match.authenticated else kind.eq("guest")
    if match.auth_scheme:
        yield view["auth_scheme"].is_in(match.auth_scheme)
    if match.key_refused is not None:
        yield _key_refused(view).eq(match.key_refused)
    if match.caller:
        named = any_of(view[each].is_in(match.caller) for each in ("caller", "caller_id", "token"))
        yield when(kind.is_not_null(), named.is_true())
    if match.tier:
        yield view["tier"].lower().is_in(map(str.lower, match.tier)).is_true()
    if match.ip:
        yield _address_in(view, match.ip)


def _content_conditions(view: View, match: Match) -> Iterator[Sql]:
    for side, types in (("request", match.request_type), ("response", match.response_type)):
        if types:
            stated = view[f"{side}_content_type"].lower()
            found = any_of(stated.contains(each.lower()) for each in types)
            yield found.or_else(when(view.logged(side, "content-type"), False))
    if match.has_body is not None:
        has_body = (view["request_body_bytes"] > 0) | view["request_body_hash"].is_not_null()
        yield has_body.eq(match.has_body)
    for name, value in match.body.items():
        probe = body_probe(name, value)
        was_read = view["request_body_state"].eq("whole") & view.snapshot.captured(probe)
        yield view.snapshot.probe(probe).or_else(when(was_read, False))


def _address_in(view: View, networks: tuple[str, ...]) -> Sql:
    database, address = view.database, view["client_ip"]

    def members() -> Table:
        ranges = list(map(ipaddress.ip_network, networks))
        found = database.arrow("SELECT DISTINCT client_ip FROM traffic")[0].to_pylist()
        inside = pa.array([each for each in found if _is_inside(each, ranges)], pa.string())
        return database.table_of("addresses", pa.table({"ip": inside}))

    table = view.snapshot.memo.get(("addresses", networks), members)
    return when(address.is_not_null(), table.holds(address))


def _is_inside(text: str | None, ranges: list[_Network]) -> bool:
    try:
        address = ipaddress.ip_address(text or "")
    except ValueError:
        return False
    return any(address in each for each in ranges)


def _key_refused(view: View) -> Sql:
    """Whether the key was not accepted. A 401 shows that, and so does a 429 that follows one."""
    limited_after_401 = """
        WITH answers AS (
            SELECT id, caller, time_us, status
            FROM traffic
            WHERE caller IN (SELECT caller FROM traffic WHERE status = 401)
        )
        SELECT limited.id
        FROM (FROM answers WHERE status = 429) limited
        ASOF JOIN (FROM answers WHERE status <> 429) earlier
            ON limited.caller = earlier.caller AND limited.time_us >= earlier.time_us
        WHERE earlier.status = 401
    """
    table = view.snapshot.memo.get(
        "refused keys", lambda: view.database.table_of("refused_keys", limited_after_401)
    )
    return view["status"].eq(401).is_true() | table.holds(view["id"])
