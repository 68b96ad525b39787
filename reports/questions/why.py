"""Why one caller was refused in one minute."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Literal

import pyarrow as pa

from gateaudit.audit.choosing import ROUTE
from gateaudit.audit.enforcement import enforcement, refusing_limits
from gateaudit.audit.verdicts import RuleResult
from gateaudit.core.arrays import Integers
from gateaudit.core.errors import InputError, PolicyError
from gateaudit.core.sql import Row, Sql
from gateaudit.core.times import ALL_TIME, from_us, to_us
from gateaudit.core.units import HOUR, MINUTE, SECOND, format_duration
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.replay.algorithms.interface import algorithm_of
from gateaudit.replay.binding import bind, refuse_unfit_log
from gateaudit.replay.charges import logged_traffic
from gateaudit.replay.delays import told_delay_s
from gateaudit.replay.retries import is_traceable, link_retries
from gateaudit.replay.whatif.explain import Moment
from gateaudit.reports.document import counted
from gateaudit.reports.questions.traffic import may_be_refused, outcome_counts, outcomes
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.results.why import WhyResult
from gateaudit.reports.wording import stretch
from gateaudit.store.health import health_of
from gateaudit.store.silences import uncovered
from gateaudit.store.snapshot import Chosen, Snapshot

_LARGE = 100_000
"""Beyond this many requests, only the hours around the minute are read, with the limits' past."""
_SLACK_S = 1
"""Retry-After is in whole seconds."""
_KEY_WORDS = {"ip": "address", "global": "all callers together"}


def why(snapshot: Snapshot, policy: Policy, at: str | datetime | None = None) -> WhyResult:
    """`snapshot` is narrowed to the caller. Without `at`, the minute is its most refused one."""
    if not snapshot.everyone.requests:
        raise InputError(health_of(snapshot).problems[-1])
    if not (snapshot.chosen and snapshot.chosen.caller):
        raise InputError("name the caller")
    chosen, around = snapshot.chosen, snapshot.everyone
    whole = View(around, policy, snapshot.holds_in(around))
    since_us = _worst_minute(whole) if at is None else to_us(snapshot.moment(at, "--at"))
    if around.requests > _LARGE:
        around = around.between(from_us(since_us - HOUR), from_us(since_us + HOUR))
    everyone, is_own = View(around, policy), snapshot.holds_in(around)
    own = View(around, policy, is_own)
    during = own["time_us"].between(since_us, since_us + MINUTE - 1)
    ids = own.database.arrow(f"SELECT id FROM {own} WHERE {during}")
    minute = around.only(Chosen(chosen.label, ids, chosen.caller))
    counts = own.database.row(
        f"SELECT {outcome_counts(own)}, count(*) FILTER ({may_be_refused(own)}) AS doubtful "
        f"FROM {own} WHERE {during}"
    )
    judged: Row = {"gateway": None}
    problems = health_of(snapshot).problems
    if unknown := counts["requests"] - sum(counts[each] for each in outcomes(own)):
        problems = [*problems, f"the log has no status for {counted(unknown, 'request')}"]
    with ThreadPoolExecutor(1) as pool:
        verdicts = pool.submit(enforcement, minute, policy) if policy.has_quotas and ids else None
        limits = _refusing(everyone, is_own, during, since_us + MINUTE) if verdicts else []
        conduct = _conduct(own, during) if counts["refused"] else None
    if verdicts:
        judged = _judged(counts["refused"], *verdicts.result())
        if counts["refused"] > sum(each["refused"] for each in limits):
            problems = [*problems, *_misfits(everyone)]
            if policy.left_out and not judged["served_beyond_limit"]:
                judged = {"gateway": "cannot_tell"}
    elif counts["refused"] + counts["doubtful"]:
        lack = f"the policy {policy.name} has no limits, so none can be named"
        problems = [*problems, f"{lack}: give --policy, or find them with `gateaudit infer`"]
    return WhyResult.model_validate(
        {
            **dict.fromkeys(
                ("refused_with_room", "refused_under_no_limit", "served_beyond_limit"), 0
            ),
            **LogResult.about(minute),
            **counts,
            **judged,
            "problems": [*problems, *_beyond_the_logs(snapshot, since_us)],
            "caller": chosen.caller,
            "since": from_us(since_us),
            "until": from_us(since_us) + timedelta(minutes=1),
            "complete": not any(
                e.leaves_out(since_us, since_us + MINUTE) for e in uncovered(around)
            ),
            "policy": policy.name,
            "limits": limits,
            "unexplained": counts["refused"] - sum(each["refused"] for each in limits),
            "client": conduct,
            "nearest_refusal": None if counts["refused"] else _nearest_refusal(whole, since_us),
        }
    )


def _worst_minute(own: View) -> int:
    found = own.database.row(
        f"SELECT time_us // {MINUTE} AS minute FROM {own} GROUP BY 1 "
        f"ORDER BY count(*) FILTER ({own.told_to_wait}) DESC, count(*) DESC, 1 LIMIT 1"
    )
    return int(found["minute"] * MINUTE)


def _nearest_refusal(own: View, since_us: int) -> datetime | None:
    away = f"(abs(time_us - {since_us + MINUTE // 2}), id)"
    found = own.database.row(
        f"SELECT arg_min(time_us, {away}) AS us FROM {own} WHERE {own.refused}"
    )
    return None if found["us"] is None else from_us(found["us"])


def _beyond_the_logs(snapshot: Snapshot, since_us: int) -> list[str]:
    """Of a minute that was not logged, it must not be said that nobody was refused."""
    _, first, last = snapshot.everyone.extent
    holes = (each[:2] for each in uncovered(snapshot) if each.is_hole)
    gaps = [(ALL_TIME[0], first), *holes, (last + 1, ALL_TIME[1])]
    if any(start <= since_us and since_us + MINUTE <= end for start, end in gaps):
        span = stretch(from_us(first), from_us(last), snapshot.zone)
        return [f"the logs, which run from {span}, have nothing of that minute"]
    return []


def _judged(refused: int, premature: RuleResult, unenforced: RuleResult) -> Row:
    unlimited = max(refused - premature.applicable, 0)
    statuses = {premature.status, unenforced.status}
    gateway: Literal["agrees", "disagrees", "cannot_tell"] = "cannot_tell"
    if "fail" in statuses or unlimited:
        gateway = "disagrees"
    elif statuses == {"pass"}:
        gateway = "agrees"
    return {
        "gateway": gateway,
        "refused_with_room": premature.violations,
        "refused_under_no_limit": unlimited,
        "served_beyond_limit": unenforced.violations,
    }


def _misfits(view: View) -> list[str]:
    """A limit that cannot be replayed matters only if some refusal is left unexplained."""
    traffic = logged_traffic(view)
    try:
        refuse_unfit_log(traffic, view.policy, bind(traffic, view.policy))
    except PolicyError as error:
        return [str(error)]
    return [f"the limit at {each} is not replayed" for each in view.policy.left_out]


def _refusing(everyone: View, is_own: Sql, during: Sql, until_us: int) -> list[Row]:
    traffic = logged_traffic(everyone)
    bindings = bind(traffic, everyone.policy)
    refusers = refusing_limits(everyone, until_us)
    found = everyone.database.rows(
        f"""
        SELECT limit_name AS "limit", count(*) AS refused, min(time_us) AS first_us,
            arg_min(id, (NOT is_exact, time_us, id)) AS example
        FROM {everyone} JOIN {refusers} USING (id) WHERE {is_own & during & everyone.refused}
        GROUP BY 1 ORDER BY refused DESC, 1
        """
    )
    for row in found:
        moment = Moment(traffic, bindings, row["example"], as_logged=True)
        binding = next(each for each in moment.applying if each.limit.name == row["limit"])
        limit, use = moment.limit_of(binding), moment.use_of(binding)
        row |= {
            "settings": limit.describe(),
            "allows": in_words(limit),
            "first_refusal": from_us(int(moment.request.time_us[0])),
            "capacity": use.capacity,
            "used": use.used,
            "used_since": from_us(int(use.by.time_us[0])) if len(use.by) else None,
            "room_after_s": use.wait_us / SECOND if use.refuses else None,
            **_users(traffic.view, use.by.id, everyone, is_own),
        }
    return found


def _users(wide: View, ids: Integers, everyone: View, is_own: Sql) -> Row:
    """The requests may be from before the range, so the caller's are known by their name."""
    names = everyone.database.arrow(f"SELECT DISTINCT name FROM {everyone} WHERE {is_own}")
    routes = wide.database.rows(
        f"SELECT {ROUTE} AS route, count(*) AS requests FROM {wide} SEMI JOIN held USING (id) "
        "SEMI JOIN names USING (name) GROUP BY 1 ORDER BY 2 DESC, 1",
        names=names,
        held=pa.table({"id": ids}),
    )
    return {
        "used_by_routes": routes,
        "used_by_others": len(ids) - sum(each["requests"] for each in routes),
    }


def in_words(limit: Limit) -> str:
    noun = "unit" if limit.cost else "request"
    if limit.rate:
        period = str(limit.rate).partition("/")[2]
        text = (
            f"{counted(limit.quota or 0, noun)} {'per' if period.isalpha() else 'every'} {period}"
        )
    else:
        text = f"{counted(limit.quota or 0, noun)} in progress"
    keys = " and ".join(_KEY_WORDS.get(each, each.rpartition(":")[2]) for each in limit.key)
    text += f" for {'' if limit.key == ('global',) else 'each '}{keys}"
    if algorithm_of(limit).family == "bucket":
        text += f", and {limit.capacity:,} at once after a pause"
    if limit.penalty:
        text += f"; a refusal locks the caller out for {format_duration(limit.penalty.duration)}"
    return text


def _conduct(own: View, during: Sql) -> Row:
    refused = own.refused
    row = own.database.row(
        f"""
        WITH refusals AS (
            SELECT id, time_us, greatest(end_us, time_us + resolution_us) AS answered_us, end_us,
                {told_delay_s(own.snapshot)} AS told_s, {is_traceable(own)} AS traceable,
                {during} AS is_asked, resolution_us >= {SECOND} AS is_coarse
            FROM {own} WHERE {refused}
        ), waits AS (
            SELECT answered_us, max(end_us + (told_s - {_SLACK_S}) * 1e6) AS until_us FROM refusals
            WHERE told_s IS NOT NULL GROUP BY 1
        ), asked AS (
            SELECT r.*, r.time_us < waits.until_us AS is_impatient
            FROM (FROM refusals WHERE is_asked) r
            ASOF LEFT JOIN waits ON r.time_us >= waits.answered_us
        )
        SELECT count(told_s) AS told, median(told_s) AS told_s,
            count(*) FILTER (traceable) AS traceable, count(wait_s) AS retried,
            bool_or(is_coarse) AS coarse_times,
            if(coarse_times, NULL, round(median(wait_s), 3)) AS median_wait_s,
            count(*) FILTER (wait_s < told_s - {_SLACK_S}) AS too_early,
            count(*) FILTER (link.id IN (SELECT id FROM refusals)) AS refused_again,
            count(*) FILTER (is_impatient) AS sent_while_waiting
        FROM asked LEFT JOIN {link_retries(own, refused)} link ON link.earlier_id = asked.id
        """
    )
    is_judged = row["told"] and row["traceable"]
    misbehaved = row["too_early"] or row["sent_while_waiting"]
    return row | {"behaved": False if misbehaved else True if is_judged else None}
