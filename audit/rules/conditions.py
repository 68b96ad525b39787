"""What many rules ask of a request."""

from collections.abc import Iterable

from gateaudit.core.sql import Sql, all_of
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe


def is_success(view: View) -> Sql:
    return view["status"].between(200, 299)


def succeeded(view: View) -> Sql:
    """Like `is_success`, but NULL only where the log has no statuses at all."""
    return view.where_logged("status", is_success(view))


def is_change(view: View) -> Sql:
    return view["method"].is_in(["POST", "PUT", "PATCH", "DELETE"])


def has_whole_body(view: View) -> Sql:
    return view["response_body_state"].eq("whole")


def api_answered(view: View) -> Sql:
    """Not a response that the gateway made up, nor one that the client never waited for."""
    return view.where_logged("status", ~view["status"].is_in([499, 502, 503, 504])).shared()


def has_body(view: View) -> Sql:
    status = view["status"]
    can_have_none = view["method"].eq("HEAD") | status.is_in([204, 304]) | (status < 200)
    answered = view["response_body_state"].is_not_null() | api_answered(view).is_not_false()
    return (can_have_none.is_not_true() & answered).shared()


def all_captured(view: View, probes: Iterable[Probe]) -> Sql:
    return all_of(map(view.snapshot.captured, probes))
