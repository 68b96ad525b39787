"""Finding single requests, and following one caller's."""

import re

import pyarrow as pa

from gateaudit.core.errors import InputError
from gateaudit.core.sql import all_of, any_of, private
from gateaudit.core.units import parse_status
from gateaudit.policies.view import View
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.retries import link_retries
from gateaudit.store.hashing import hidden_form_of

LISTED = (
    "id, time, name AS caller, method, path, status, duration_ms, request_id, "
    "correlation_id, file, line"
)


def listed(view: View, ids: str, extra: str = "") -> pa.Table:
    """The requests of a small query with an `id`, in order of arrival."""
    return view.remembered(
        f"SELECT {LISTED}{extra} FROM {view} JOIN ({ids}) USING (id) ORDER BY time, id"
    )


def search(
    view: View, most: int, *, text: str = "", route: str = "", status: str = ""
) -> tuple[pa.Table, int]:
    """The earliest that match, and how many do. `text` is an id, an address or `FILE:LINE`."""
    conditions = []
    if route := route.strip():
        conditions.append(view["route"].lower().contains(route.lower()) | view["path"].eq(route))
    if text := text.strip():
        ids = ("request_id", "correlation_id", "name", "client_ip")
        forms = [private(text), private(hidden_form_of(view.snapshot.manifest.hash_key, text))]
        tests = [view[each].is_in(forms) for each in ids]
        if place := re.fullmatch(r"(.+):(\d{1,18})", text):
            tests.append(view["line"].eq(int(place[2])) & view["file"].ends_with(place[1]))
        conditions.append(any_of(tests))
    if status.strip():
        try:
            conditions.append(view.has_status(list(map(parse_status, status.split(",")))))
        except ValueError as error:
            raise InputError(str(error)) from None
    fitting = f"FROM {view} WHERE {all_of(conditions)}"
    found = view.remembered(f"SELECT {LISTED} {fitting} ORDER BY time, id LIMIT {most}")
    total = (
        view.remembered(f"SELECT count(*) {fitting}")[0][0].as_py()
        if len(found) == most
        else len(found)
    )
    return found, total


def routes(view: View, most: int) -> pa.Table:
    return view.remembered(
        f"SELECT method, route, count(*) AS requests, count(*) FILTER ({view.refused}) AS refused "
        f"FROM {view} GROUP BY ALL ORDER BY requests DESC, route, method LIMIT {most}"
    )


def retry_timeline(view: View, most: int) -> pa.Table:
    """Each refusal, what it said to wait, and what the client did. Fit to send to a customer."""
    return view.remembered(
        f"""
        WITH refusals AS (
            SELECT id, time, method, path, request_id,
                {told_delay_s(view.snapshot)} AS retry_after_s
            FROM {view}
            WHERE {view.told_to_wait} ORDER BY time, id LIMIT {most}
        )
        SELECT r.time, r.method, r.path, r.request_id, r.retry_after_s AS told_to_wait_s,
            round(wait_s, 3) AS waited_s, retry.status AS retry_status,
            CASE WHEN wait_s IS NULL THEN 'not retried'
                WHEN wait_s < r.retry_after_s - 1 THEN 'too early'
                ELSE 'waited' END AS verdict
        FROM refusals r
        LEFT JOIN {link_retries(view, view.told_to_wait)} link ON link.earlier_id = r.id
        LEFT JOIN (SELECT id, status FROM {view}) retry ON retry.id = link.id
        ORDER BY r.time, r.id
        """
    )
