"""The few things in a log that deserve a look, each with the command that goes deeper."""

import ipaddress
import re
import shlex
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from gateaudit.audit.choosing import ROUTE
from gateaudit.core.sql import Row, Table, column, literal, private, when
from gateaudit.core.times import from_us
from gateaudit.policies.default_file import default_policy
from gateaudit.policies.model import Policy
from gateaudit.policies.named_requests import NO_NAME
from gateaudit.policies.view import View
from gateaudit.reports.document import Percent, counted
from gateaudit.reports.questions.traffic import outcomes
from gateaudit.reports.results.summary import Notice, RouteTraffic, SummaryResult
from gateaudit.reports.wording import argument, lapse, listing, shortened, size, stretch
from gateaudit.store.schema import DRY_RUN, OTHER
from gateaudit.store.silences import uncovered

_LEAST = 10
"""Fewer requests than this make no pattern."""
_LEAST_ERRORS = 5
_SLOW_MS = 1000
_LOGIN = r"(?i)(?:log|sign)[-_]?(?:in|on)\b|/(?:auth\w*|oauth2?|tokens?|sessions?)(?:/|$)"
# WordPress answers a wrong password with 200.
_WORDPRESS_LOGIN = r"/wp-login\.php$"
_PRIVATE_FILE = (
    r"(?i)/\.(?:env(?:\.\w+)?$|git/|svn/|aws/|ssh/|htpasswd$)|/wp-config\.php.|\.(?:sql|bak)$"
)
_ASKED_OF_ANY_SITE = (
    rf"{_PRIVATE_FILE}|\.(?:php|aspx?|cgi)\b|/\.|/wp-|"
    r"favicon|apple-touch|/(?:robots|ads)\.txt|sitemap"
)


@dataclass(frozen=True)
class Evidence:
    view: View
    summary: SummaryResult
    by_status: list[Row]
    """The outcomes for each `status` and `refused_by`."""
    routes: Table
    """Every route, where the summary lists only some."""


@dataclass(frozen=True)
class _Seen:
    text: str
    command: Sequence[str]
    options: Sequence[tuple[str, str]] = ()


def notices(evidence: Evidence, reading: Sequence[str]) -> list[Notice]:
    """The most urgent first."""
    return [
        Notice(kind=kind, text=each.text, command=_command(each, reading))
        for kind, find in _FINDERS.items()
        for each in (find(evidence) if evidence.summary.requests else ())
    ]


def reading_arguments(policy: Policy, logs: Sequence[str] | None, **options: object) -> list[str]:
    """With which a command reads the same requests. `options` are named as in `open_logs`."""
    # Standard input cannot be read a second time, and a URL may hold a credential.
    words = ["LOG" if re.match(r"-$|\w+://.*[@?]", each) else each for each in logs or ()]
    words = [] if options.get("store") else words
    words += [] if policy.name == default_policy() else ["--policy", policy.name]
    for name in ("store", "log_format", "timezone", "trusted_proxies", "openapi", "since", "until"):
        given = options.get(name)
        for each in given if isinstance(given, list | tuple) else [given]:
            words += [] if each is None else [f"--{name.replace('_', '-')}", str(each)]
    return words + (["--basic-user-is-name"] if options.get("basic_user_is_name") else [])


def _command(seen: _Seen, reading: Sequence[str]) -> str:
    words = ["gateaudit", *seen.command, *reading]
    for option, value in seen.options:
        while option in words:
            del words[words.index(option) : words.index(option) + 2]
        words += [f"{option}={value}"] if value.startswith("-") else [option, value]
    return shlex.join(words)


def name_of(route: RouteTraffic) -> str:
    return " ".join(filter(None, (route.method, route.route))) or NO_NAME


def _of_route(evidence: Evidence, text: str, route: str) -> _Seen:
    """Below the summary of one route there are only its requests."""
    if evidence.summary.route_count > 1 and route != NO_NAME:
        return _Seen(text, ["summary"], [("--route", route)])
    path = route.partition(" ")[2] if " " in route else route
    own = f" WHERE route = {literal(path)}" if route != NO_NAME else ""
    listed = "time, caller, client_ip, status, duration_ms, request_id"
    worst = f"SELECT {listed} FROM requests{own} ORDER BY status DESC, duration_ms DESC LIMIT 30"
    return _Seen(text, ["query", worst])


def _of_caller(evidence: Evidence, text: str, caller: str) -> _Seen:
    command = "audit" if evidence.summary.narrowed_to == caller else "summary"
    return _Seen(text, [command], [("--caller", caller)])


def _during(evidence: Evidence, text: str, since: datetime, until: datetime) -> _Seen:
    zone = evidence.view.snapshot.zone
    ends = [("--since", argument(since, zone)), ("--until", argument(until, zone))]
    return _Seen(text, ["summary"], ends)


def _others(count: int, noun: str) -> str:
    return f" So did {counted(count, f'other {noun}')}." if count else ""


def _private_files(evidence: Evidence) -> Iterator[_Seen]:
    view = evidence.view
    asked = view.database.rows(
        f"SELECT DISTINCT route FROM {evidence.routes} "
        f"WHERE served > 0 AND {column('route').matches(_PRIVATE_FILE)} ORDER BY 1 LIMIT 100"
    )
    if not asked:
        return
    is_asked = column("route").is_in(private(each["route"]) for each in asked)
    # Some sites answer every path with their front page.
    found = view.database.rows(
        f"""
        SELECT route, count(*) AS requests FROM {view}
        WHERE {is_asked} AND method = 'GET' AND status IN (200, 206)
            AND coalesce(response_bytes, -1) NOT IN (
                SELECT 0 UNION SELECT response_bytes FROM {view}
                WHERE route = '/' AND response_bytes IS NOT NULL
            )
        GROUP BY route ORDER BY requests DESC, route
        """
    )
    if found:
        times = counted(sum(each["requests"] for each in found), "request")
        text = f"{times} got a file that is seldom meant to be public: "
        yield _of_route(
            evidence, f"{text}{listing([each['route'] for each in found])}.", found[0]["route"]
        )


def _unexplained_503s(evidence: Evidence) -> int:
    rows = evidence.by_status
    count = sum(e["errors"] for e in rows if e["status"] == 503 and e["refused_by"] is None)
    return count if count >= _LEAST and not any(each["refused_by"] for each in rows) else 0


def _doubtful_errors(evidence: Evidence) -> Iterator[_Seen]:
    if count := _unexplained_503s(evidence):
        yield _Seen(
            f"{count:,} responses were 503, and the log as it was read does not say who sent them. "
            "They count as errors here, but nginx also refuses with 503.",
            ["infer"],
        )


def _errors(evidence: Evidence) -> Iterator[_Seen]:
    summary, zone = evidence.summary, evidence.view.snapshot.zone
    if summary.errors - _unexplained_503s(evidence) < _LEAST_ERRORS:
        return
    worst = max(summary.routes, key=lambda each: each.errors)
    share = f"{Percent(worst.errors / worst.requests)} of its requests"
    part = "All" if worst.errors == summary.errors else f"{worst.errors:,}"
    place = f"{part} were on {name_of(worst)}, {share}." if summary.route_count > 1 else ""
    if burst := _burst(summary):
        since, until, count = burst
        text = f"{count:,} of {summary.errors:,} server errors came together, from "
        yield _during(
            evidence, f"{text}{stretch(since, until, zone)}. {place}".strip(), since, until
        )
    elif summary.errors >= summary.requests / 200 or worst.errors >= max(
        worst.requests / 20, _LEAST_ERRORS
    ):
        text = f"The server failed {counted(summary.errors, 'request')}. {place}"
        yield _of_route(evidence, text.strip(), name_of(worst))


def _burst(summary: SummaryResult) -> tuple[datetime, datetime, int] | None:
    """A run of buckets with most of the errors, at five times the rate of the rest."""
    buckets = summary.timeline
    first = last = max(range(len(buckets)), key=lambda each: buckets[each].errors)
    least = buckets[first].errors / 5
    while first and buckets[first - 1].errors > least:
        first -= 1
    while last + 1 < len(buckets) and buckets[last + 1].errors > least:
        last += 1
    errors = sum(each.errors for each in buckets[first : last + 1])
    requests = sum(each.requests for each in buckets[first : last + 1])
    other_errors, others = summary.errors - errors, summary.requests - requests
    if errors < max(other_errors, _LEAST) or errors * others <= 5 * other_errors * requests:
        return None
    return buckets[first].time, buckets[last].time + timedelta(seconds=summary.bucket_s), errors


def _refusals(evidence: Evidence) -> Iterator[_Seen]:
    summary = evidence.summary
    refused = sorted((e for e in summary.callers if e.refused), key=lambda each: -each.refused)
    if not refused:
        return
    worst = refused[0]
    text = (
        f"A limit refused {worst.refused:,} of the {worst.requests:,} requests from {worst.caller}"
    )
    if rest := summary.refused - worst.refused:
        names = [each.caller for each in refused[1:]]
        text += f", and {rest:,} from {listing(names) if len(names) <= 3 else 'others'}"
    yield _Seen(f"{text}.", ["why"], [("--caller", worst.caller)])


def _other_refusals(evidence: Evidence) -> Iterator[_Seen]:
    rows = evidence.by_status
    if count := sum(each["requests"] for each in rows if each["refused_by"] == DRY_RUN):
        text = f"A limit in a dry run would have refused {counted(count, 'request')}."
        yield _Seen(text, ["infer"])
    if count := sum(
        e["client_errors"] for e in rows if e["status"] == 429 and e["refused_by"] != OTHER
    ):
        text = (
            f"{counted(count, '429')} came from the backend or from a limit that the policy lacks."
        )
        yield _Seen(f"{text} They count as client errors here.", ["infer"])


def _failing_credentials(evidence: Evidence) -> Iterator[_Seen]:
    view, kinds = evidence.view, outcomes(evidence.view)
    status, route, posts = view["status"], view["route"], view["method"].eq("POST")
    guesses = posts & status.eq(200) & route.matches(_WORDPRESS_LOGIN)
    failed = guesses | kinds["client_errors"] & (
        status.is_in([401, 403]) | posts & status.is_in([400, 422]) & route.matches(_LOGIN)
    )
    if not view.has_any(failed):
        return
    # Whoever guesses tokens has a new fingerprint each time, but keeps the address.
    who = when(
        column("caller_kind").eq("name"), column("name"), view["client_ip"].or_else(column("name"))
    )
    found = view.database.rows(
        f"""
        WITH suspects AS (
            SELECT {who} AS who FROM {view} WHERE {failed} GROUP BY 1 HAVING count(*) >= {_LEAST}
        ), attempts AS (
            SELECT {who} AS who, {ROUTE} AS route, count(*) FILTER ({failed}) AS failed,
                count(*) FILTER ({kinds["served"] & guesses.is_not_true()}) AS served,
                count(*) FILTER ({kinds["refused"]}) AS refused,
                bool_or({posts & route.matches(f"{_LOGIN}|{_WORDPRESS_LOGIN}")}) AS is_login
            FROM {view} WHERE {who} IN (FROM suspects) GROUP BY 1, 2
        )
        SELECT who, sum(failed) AS failed, sum(served) AS served, sum(refused) AS refused,
            list(route ORDER BY failed DESC, route) AS routes, bool_and(is_login) AS is_login,
            count(*) OVER () - 1 AS others
        FROM attempts
        WHERE attempts.failed > {_LEAST} * attempts.served AND who <> {literal(NO_NAME)}
        GROUP BY who HAVING sum(attempts.failed) >= {_LEAST}
        ORDER BY is_login DESC NULLS LAST, failed DESC, who LIMIT 1
        """
    )
    for row in found:
        what = "failed to log in" if row["is_login"] else "was denied access"
        text = f"{row['who']} {what} {row['failed']:,} times, at {listing(row['routes'], 1)}, and "
        text += f"got in {counted(row['served'], 'time')}." if row["served"] else "never got in."
        if row["refused"]:
            text += f" A limit refused {row['refused']:,} more of its attempts."
        yield _of_caller(evidence, text + _others(row["others"], "client"), row["who"])


def _not_found(evidence: Evidence) -> Iterator[_Seen]:
    view = evidence.view
    if evidence.summary.statuses.get("404", 0) < _LEAST:
        return
    missing = view.database.table_of(
        "not_found",
        f"SELECT name, method, route, count(*) AS requests FROM {view} "
        f"SEMI JOIN (FROM {evidence.routes} WHERE served = 0) USING (method, route) "
        "WHERE status = 404 GROUP BY ALL",
    )
    # Where clients are only addresses, one of them may be any robot.
    least_clients = 1 if evidence.summary.caller_count else 5
    scanners = f"SELECT name FROM {missing} GROUP BY name HAVING count(*) >= {2 * _LEAST}"
    for row in view.database.rows(
        f"""
        SELECT name, count(*) AS routes, count(*) OVER () - 1 AS others,
            list(route ORDER BY requests DESC, route)[:2] AS examples
        FROM {missing} WHERE name IN ({scanners}) AND name <> {literal(NO_NAME)}
        GROUP BY name ORDER BY routes DESC, name LIMIT 1
        """
    ):
        examples = listing([shortened(each, 30) for each in row["examples"]])
        text = f"{row['name']} asked for {row['routes']:,} paths that do not exist, such as "
        text += f"{examples}, as a scanner does."
        yield _of_caller(evidence, text + _others(row["others"], "client"), row["name"])
    for row in view.database.rows(
        f"""
        SELECT {ROUTE} AS route, sum(requests) AS requests, count(*) AS clients FROM {missing}
        WHERE name NOT IN ({scanners}) AND NOT {column("route").matches(_ASKED_OF_ANY_SITE)}
        GROUP BY 1 HAVING sum(requests) >= {_LEAST} AND count(*) >= {least_clients}
        ORDER BY 2 DESC, 1 LIMIT 1
        """
    ):
        text = f"{row['route']} was never found, though {counted(row['clients'], 'client')} asked "
        text += f"{row['requests']:,} times: a broken link, or a route that is gone."
        yield _of_route(evidence, text, row["route"])


def _secrets_in_urls(evidence: Evidence) -> Iterator[_Seen]:
    view = evidence.view
    if not view["url_secret"].is_absent and (
        count := view.database.row(f"SELECT count(url_secret) AS n FROM {view}")["n"]
    ):
        text = f"{counted(count, 'URL')} held what looks like a secret, which is now in the log."
        yield _Seen(text, ["audit"])


def _silences(evidence: Evidence) -> Iterator[_Seen]:
    snapshot = evidence.view.snapshot
    if holes := [each[:2] for each in uncovered(snapshot) if each.is_hole]:
        since, until = map(from_us, max(holes, key=lambda each: each[1] - each[0]))
        text = f"Nothing was logged for {lapse((until - since).total_seconds())}, from "
        text += f"{stretch(since, until, snapshot.zone)}: an outage, a missing file or a lull."
        yield _Seen(text, ["diff"], [("--at", argument(until, snapshot.zone))])


def _slow_route(evidence: Evidence) -> Iterator[_Seen]:
    worst = max(evidence.summary.routes, key=lambda each: each.p95_ms or 0)
    if worst.p95_ms and worst.p50_ms is not None and worst.p95_ms >= _SLOW_MS:
        text = (
            f"{name_of(worst)} is slow: one request in twenty takes {lapse(worst.p95_ms / 1000)} "
        )
        yield _of_route(
            evidence,
            f"{text}or more, and the median is {lapse(worst.p50_ms / 1000)}.",
            name_of(worst),
        )


def _spike(evidence: Evidence) -> Iterator[_Seen]:
    summary = evidence.summary
    busy = [each.requests for each in summary.timeline if each.requests]
    peak, usual = max(summary.timeline, key=lambda each: each.requests), statistics.median(busy)
    if len(busy) >= _LEAST and peak.requests >= 5 * usual + 100:
        until = peak.time + timedelta(seconds=summary.bucket_s)
        text = f"Traffic rose to {peak.requests / usual:,.0f} times its usual level from "
        text += f"{stretch(peak.time, until, evidence.view.snapshot.zone)}."
        yield _during(evidence, text, peak.time, until)


def _dominant_client(evidence: Evidence) -> Iterator[_Seen]:
    summary, view = evidence.summary, evidence.view
    top = summary.callers[0]
    share = top.requests / summary.requests
    if view.snapshot.chosen or top.caller == NO_NAME or top.requests < 100 or share < 1 / 3:
        return
    text = f"{top.caller} sent {Percent(share)} of all requests."
    if top.is_address and share >= 0.9 and _is_private(top.caller):
        text += " It may be a proxy that hides the real clients."
        if not view["forwarded_ip"].is_absent:
            yield _Seen(text, ["summary"], [("--trusted-proxies", "1")])
            return
    elif summary.caller_count + summary.address_count < _LEAST:
        return
    yield _of_caller(evidence, text, top.caller)


def _is_private(address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_private
    return False


def _heavy_route(evidence: Evidence) -> Iterator[_Seen]:
    total = evidence.summary.bytes or 0
    if total < 10**8 or evidence.summary.route_count < _LEAST:
        return
    for row in evidence.view.database.rows(
        f"SELECT {ROUTE} AS route, bytes, requests FROM {evidence.routes} "
        f"WHERE bytes >= {total // 3} AND requests < {evidence.summary.requests // 10} "
        "ORDER BY bytes DESC, 1 LIMIT 1"
    ):
        text = f"{row['route']} sent {size(row['bytes'])}, {Percent(row['bytes'] / total)} of all "
        yield _of_route(
            evidence, f"{text}bytes, in {counted(row['requests'], 'request')}.", row["route"]
        )


_FINDERS: dict[str, Callable[[Evidence], Iterator[_Seen]]] = {
    "private_files": _private_files,
    "doubtful_errors": _doubtful_errors,
    "refusals": _refusals,
    "failing_credentials": _failing_credentials,
    "errors": _errors,
    "secrets_in_urls": _secrets_in_urls,
    "other_refusals": _other_refusals,
    "silence": _silences,
    "not_found": _not_found,
    "slow_route": _slow_route,
    "dominant_client": _dominant_client,
    "spike": _spike,
    "heavy_route": _heavy_route,
}
