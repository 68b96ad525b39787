"""What the gateway did with one request, and whether the policy accounts for it."""

from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from gateaudit.audit.enforcement import enforcement
from gateaudit.core.sql import Row, private
from gateaudit.core.units import SECOND
from gateaudit.policies.view import View
from gateaudit.replay.binding import bind
from gateaudit.replay.charges import logged_traffic
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.whatif.explain import Moment
from gateaudit.reports.questions.lookup import LISTED, REFERENCE
from gateaudit.reports.questions.traffic import may_be_refused
from gateaudit.reports.questions.why import in_words
from gateaudit.reports.wording import lapse, listing
from gateaudit.store.snapshot import Chosen

Standing = Literal["admitted", "refused", "disagrees", "cannot_tell"]


@dataclass(frozen=True)
class Decision:
    request: Row
    """With the limit headers that it was answered with."""
    standing: Standing
    headline: str
    reason: str
    limits: list[Row]
    """Each that applies, just before the request, counting what the log shows served."""


def decision(view: View, reference: str) -> Decision | None:
    """It starts from the log's outcome, so a refusal is never called admitted."""
    found = view.database.rows(
        f"""
        SELECT {LISTED}, client_ip, {view.refused} AS refused, {may_be_refused(view)} AS doubtful,
            {told_delay_s(view.snapshot)} AS retry_after_s, advertised_limit, advertised_remaining,
            advertised_reset_s
        FROM {view} WHERE {REFERENCE} = {private(reference)}
        """
    )
    if not found:
        return None
    request = found[0]
    limits, unchecked = _limits(view, request["id"]) if view.policy.has_quotas else ([], [])
    judge = _of_refusal if request["refused"] else _of_other
    return Decision(request, *judge(view, request, limits, unchecked), limits)


def _limits(view: View, request: int) -> tuple[list[Row], list[str]]:
    traffic = logged_traffic(view)
    bindings = bind(traffic, view.policy)
    moment, rows = Moment(traffic, bindings, request, as_logged=True), []
    for binding in moment.applying:
        limit, use = moment.limit_of(binding), moment.use_of(binding)
        rows.append(
            {
                "limit": limit.name,
                "allows": in_words(limit),
                "used": use.used,
                "capacity": use.capacity,
                "used_share": use.used / use.capacity if use.capacity else 1.0,
                "is_full": use.refuses and not limit.dry_run,
                "is_full_in_a_dry_run": use.refuses and limit.dry_run,
                "room_after_s": use.wait_us / SECOND if use.refuses else None,
            }
        )
    return rows, [each.limit.name for each in bindings if each.unchecked[moment.subject]]


def _is_beyond_doubt(view: View, request: Row) -> bool:
    """Whether the gateway broke the policy, allowing for the log's times and its unseen past."""
    alone = view.snapshot.everyone.only(Chosen("", pa.table({"id": [request["id"]]})))
    with alone:
        return any(each.violations for each in enforcement(alone, view.policy))


def _of_refusal(
    view: View, request: Row, limits: list[Row], unchecked: list[str]
) -> tuple[Standing, str, str]:
    unexplained = "Refused, and the log cannot show why"
    disagreement = "Refused, but the gateway and the policy disagree"
    if full := next((each for each in limits if each["is_full"]), None):
        reason = (
            f"It allows {full['allows']}, and {full['used']:,} of {full['capacity']:,} were in "
            f"use. It had room again {lapse(full['room_after_s'])} later."
        )
        return "refused", f"Refused by the limit '{full['limit']}'", reason
    if unchecked:
        return "cannot_tell", unexplained, f"The log lacks what {listing(unchecked)} counts by."
    if view.policy.left_out:
        places = listing(view.policy.left_out)
        return "cannot_tell", unexplained, f"The limit at {places} is not replayed."
    if not limits:
        return "disagrees", disagreement, "No limit of this policy applies to the request."
    if _is_beyond_doubt(view, request):
        return "disagrees", disagreement, "Every limit of this policy had room for the request."
    reason = (
        "By the logged times every limit had room. They may be too coarse, or the limit may have "
        "been used up before the log starts."
    )
    return "cannot_tell", unexplained, reason


def _of_other(
    view: View, request: Row, limits: list[Row], unchecked: list[str]
) -> tuple[Standing, str, str]:
    full = [each["limit"] for each in limits if each["is_full"]]
    if request["status"] is None:
        reason = f"The policy would refuse it, by {listing(full)}." if full else ""
        return "cannot_tell", "The log has no status for this request", reason
    if request["doubtful"] or request["status"] == 429:
        reason = "The backend, or a limit that this policy lacks, may have sent it."
        return "cannot_tell", f"Answered {request['status']}, but not by a known limit", reason
    if full and _is_beyond_doubt(view, request):
        headline = "Admitted, but the gateway and the policy disagree"
        return "disagrees", headline, f"The policy would refuse it, by {listing(full)}."
    if full:
        reason = f"By the logged times {listing(full)} was full, but they leave room for doubt."
    elif dry := [each["limit"] for each in limits if each["is_full_in_a_dry_run"]]:
        reason = f"{listing(dry)} was full, but is a dry run."
    elif unchecked:
        reason = f"The log lacks what {listing(unchecked)} counts by."
    else:
        reason = "Every limit had room." if limits else "No limit of this policy applies to it."
    return "admitted", "Admitted", reason
