"""Finding single requests, and following one caller's."""

import re
from contextlib import suppress

from gateaudit.audit.choosing import of_caller
from gateaudit.core.errors import InputError
from gateaudit.core.sql import TRUE, Sql, any_of, private
from gateaudit.core.units import parse_status
from gateaudit.policies.view import View
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.retries import is_traceable, link_retries
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.questions.traffic import outcomes
from gateaudit.store.hashing import hash_of
from gateaudit.store.plan import Probe
from gateaudit.store.schema import MASK

REFERENCE = "source || '-' || record"
"""Stands for a request in a link. Unlike its `id`, it outlasts an ingest."""
LISTED = (
    f"id, {REFERENCE} AS reference, time, name AS caller, method, path, status, duration_ms, "
    "request_id, correlation_id, file, line"
)
REFUSED, ERRORS = "refused", "errors"
"""In place of a status: the outcomes of those names."""
_CLIENTS_ID = Probe("request_header", "hash", ("X-Request-Id",))
_SLACK_S = 1
"""Retry-After is in whole seconds."""


def search(view: View, text: str = "", status: str = "") -> Listing:
    """`text` is an id, a caller, an address or `FILE:LINE`. `status` is like `404` or `5xx`."""
    wanted = (_has_text(view, text.strip()) if text.strip() else TRUE) & _has_status(view, status)
    query = f"SELECT {LISTED}, {view.refused.is_true()} AS refused FROM {view} WHERE {wanted}"
    return Listing(view, query, "time, id")


def without_secret(view: View, text: str) -> str | None:
    """What finds the same requests and is fit for a URL. None if no request has the text."""
    text = text.strip()
    if view.database.has_rows(view, _shows(view, text)):
        return text
    for each in _hashes(view, text):
        if view.database.has_rows(view, _hides(view, [each])):
            return MASK + each
    with suppress(InputError):
        if chosen := of_caller(view.snapshot, view.policy, text).chosen:
            return chosen.caller
    return None


def _has_text(view: View, text: str) -> Sql:
    return _shows(view, text) | _hides(view, _hashes(view, text))


def _shows(view: View, text: str) -> Sql:
    columns = ("request_id", "correlation_id", "name", "client_ip", "token")
    tests = [view[each].lower().eq(private(text.lower())) for each in columns]
    if place := re.fullmatch(r"(.+):(\d{1,18})", text):
        tests.append(view["line"].eq(int(place[2])) & view["file"].ends_with(private(place[1])))
    return any_of(tests)


def _hashes(view: View, text: str) -> list[str]:
    """A hash cannot be compared in any letter case, so the usual ones are tried."""
    if text.startswith(MASK):
        return [text.removeprefix(MASK)]
    forms = dict.fromkeys((text, text.lower(), text.upper()))
    return [hash_of(view.snapshot.manifest.hash_key, each) for each in forms]


def _hides(view: View, hashes: list[str]) -> Sql:
    hidden = [private(MASK + each) for each in hashes]
    return (
        view["request_id"].is_in(hidden)
        | view["correlation_id"].is_in(hidden)
        | view.snapshot.probe(_CLIENTS_ID).is_in(map(private, hashes))
    )


def is_a_status(status: str) -> bool:
    with suppress(ValueError):
        return status in ("", REFUSED, ERRORS) or all(map(parse_status, status.split(",")))
    return False


def _has_status(view: View, status: str) -> Sql:
    if status in ("", REFUSED, ERRORS):
        return outcomes(view)[status] if status else TRUE
    return view.has_status(map(parse_status, status.split(",")))


def retry_timeline(view: View) -> Listing:
    """Each refusal, what it said to wait, and what the client did. Fit to send to a customer."""
    links = link_retries(view, view.told_to_wait)
    query = f"""
        SELECT r.id, r.reference, r.time, r.method, r.path, r.request_id, told_to_wait_s,
            round(wait_s, 3) AS waited_s, retry.status AS retry_status,
            CASE WHEN wait_s IS NULL AND traceable THEN 'no retry seen'
                WHEN wait_s IS NULL OR told_to_wait_s IS NULL THEN 'unknown'
                WHEN wait_s < told_to_wait_s - {_SLACK_S} THEN 'too early'
                WHEN wait_s < told_to_wait_s THEN 'nearly waited'
                ELSE 'waited' END AS verdict
        FROM (
            SELECT id, {REFERENCE} AS reference, time, method, path, request_id,
                {told_delay_s(view.snapshot)} AS told_to_wait_s, {is_traceable(view)} AS traceable
            FROM {view} WHERE {view.told_to_wait}
        ) r
        LEFT JOIN {links} link ON link.earlier_id = r.id
        LEFT JOIN (SELECT id, status FROM {view}) retry ON retry.id = link.id
    """
    return Listing(view, query, "time, id", links)
