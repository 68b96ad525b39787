"""What many rules ask of a request."""

from collections.abc import Iterable

from gateaudit.core.sql import FALSE, Sql, all_of, any_of, call, case, first_of, when
from gateaudit.policies.match import Match
from gateaudit.policies.matching import named_status
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe

_MEDIA_TYPE = r"(?i)^\s*(?:image/|audio/|video/|font/|application/(?:pdf|zip|wasm|octet-stream)\b)"
_MEDIA_ENDING = r"(?i)\.(?:png|jpe?g|gif|webp|avif|ico|woff2?|[ot]tf|mp[34]|webm|pdf|zip|wasm)$"


def is_success(view: View) -> Sql:
    return view["status"].between(200, 299)


def succeeded(view: View) -> Sql:
    """Like `is_success`, but NULL only where the log has no statuses at all."""
    return view.where_logged("status", is_success(view))


def is_change(view: View) -> Sql:
    return view["method"].is_in(["POST", "PUT", "PATCH", "DELETE"])


def has_whole_body(view: View) -> Sql:
    return view["response_body_state"].eq("whole")


def has_read_body(view: View) -> Sql:
    """All of its text is known, though perhaps not its fields."""
    return view["response_body_state"].is_in(["whole", "text"])


def api_answered(view: View, *matches: Match | None) -> Sql:
    """Not a response that the gateway made up, nor one that the client never waited for.

    A status that one of the matches names counts all the same.
    """
    usual = ~view["status"].is_in([499, 502, 503, 504])
    return view.where_logged("status", usual | asked_for(view, *matches))


def asked_for(view: View, *matches: Match | None) -> Sql:
    return any_of(named_status(view, each) for each in matches)


def may_have_body(view: View, *matches: Match | None) -> Sql:
    status = view["status"]
    has_none = view["method"].eq("HEAD") | status.is_in([204, 205, 304]) | (status < 200)
    is_logged = view["response_body_state"].is_not_null()
    return (
        has_none.is_not_true() & (is_logged | api_answered(view, *matches).is_not_false())
    ).shared()


def has_body(view: View, *matches: Match | None) -> Sql:
    """One that is neither empty nor plainly an image, a font or the like."""
    state, stated, route = view["response_body_state"], view["response_content_type"], view["route"]
    looks_like_media = first_of(
        stated.matches(_MEDIA_TYPE), when(route.contains("."), route.matches(_MEDIA_ENDING))
    )
    has_no_text = case(
        [
            (state.is_in(["whole", "text"]), view["response_keys"].is_null() & _is_empty(view)),
            (state.eq("media") | _is_empty(view), True),
        ],
        looks_like_media,
    )
    return (may_have_body(view, *matches) & has_no_text.is_not_true()).shared()


def _is_empty(view: View) -> Sql:
    return view["response_bytes"].eq(0)


def all_captured(view: View, probes: Iterable[Probe]) -> Sql:
    return all_of(map(view.snapshot.captured, probes))


def among_repeats(view: View, where: Sql, *identity: Sql) -> Sql:
    """Narrows a condition to about those requests whose identity another of them has too.

    That is quicker than sorting them all, and on a large store only new ones are counted.
    """
    if where.is_always(False):
        return where
    hashed = call("hash", *identity)
    counts = view.rolled_up(f"{hashed} AS hashed, count(*) AS requests", where)
    repeated = view.database.table_of(
        "repeats", f"SELECT hashed FROM {counts} GROUP BY hashed HAVING sum(requests) > 1"
    )
    return FALSE if repeated.is_empty else where & repeated.holds(hashed)
