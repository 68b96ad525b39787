"""What a log suggests before any limit is tried: keys, scopes, periods and penalties."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from gateaudit.core.sql import Row
from gateaudit.core.units import DAY, HOUR, MINUTE, SECOND
from gateaudit.policies.match import Match
from gateaudit.policies.view import View
from gateaudit.replay.delays import told_delay_s

_PERIODS_US = [
    *(each * SECOND for each in (1, 2, 3, 5, 10, 15, 20, 30)),
    *(each * MINUTE for each in (1, 2, 5, 10, 15, 30)),
    HOUR,
    DAY,
]
_READS = ("GET", "HEAD", "OPTIONS")
_MOST_ROUTES = 200
_MOST_PARTS = 4
_MOST_EXEMPT = 20
# Requests that would have met this many refusals at the usual rate, and met none, are exempt.
_TELLING_REFUSALS = 8


@dataclass(frozen=True)
class Clues:
    keys: list[dict[str, Any]]
    """The keys of a limit that say what it counts by, the likeliest first."""
    scopes: list[Match]
    """The requests that any limit may be about: all, or all but those that were never refused."""
    parts: list[Match]
    """Routes and methods that may have a limit of their own."""
    periods_us: list[int]
    waits_us: list[int]
    """Lengths that a penalty may have."""
    day_starts_us: list[int]
    """The time of day, in UTC, at which a quota may start again."""


def clues_in(view: View) -> Clues:
    refused = view.decided_against.is_true()
    routes = view.database.rows(
        f"""
        WITH clients AS (SELECT name, avg({refused}::INT) AS share FROM {view} GROUP BY name)
        SELECT method, route, count_if({refused})::BIGINT AS refusals, sum(share) AS expected
        FROM {view} JOIN clients USING (name)
        WHERE route IS NOT NULL
        GROUP BY ALL ORDER BY refusals + expected DESC, route, method LIMIT {_MOST_ROUTES}
        """
    )
    told = view.database.rows(
        f"""
        SELECT max(told_s) AS longest_s, mode(told_s) AS usual_s, max(reset_s) AS reset_s,
            mode(round((end_us / 1e6 + coalesce(told_s, reset_s)) / 900) * 900 % 86400) AS day_s
        FROM (
            SELECT advertised_limit, end_us, advertised_reset_s AS reset_s,
                if({refused}, {told_delay_s(view.snapshot)}, NULL) AS told_s
            FROM {view}
        )
        GROUP BY advertised_limit ORDER BY count(*) DESC, advertised_limit LIMIT 3
        """
    )

    def stated(*names: str) -> list[int]:
        return [round(row[each]) for row in told for each in names if row[each] is not None]

    _, first, last = view.snapshot.extent
    periods = {each for each in _PERIODS_US if each <= max(last - first, HOUR)}
    # The longest delay or reset is about the window.
    near = {each + step for each in stated("longest_s", "reset_s") for step in (-1, 0, 1)}
    periods |= {each * SECOND for each in near if 0 < each <= 7200}
    narrowed = _narrowed(routes)
    return Clues(
        _keys(view),
        [Match()] if narrowed == Match() else [narrowed, Match()],
        _parts(routes),
        sorted(periods),
        sorted({each * SECOND for each in stated("longest_s", "usual_s") if each > 0}),
        [
            *(each * SECOND for each in stated("day_s")),
            *range(0, DAY, HOUR),
            18 * HOUR + 30 * MINUTE,
        ],
    )


def _keys(view: View) -> list[dict[str, Any]]:
    found = view.database.row(
        f"""
        SELECT count(DISTINCT token) > count(DISTINCT caller_id) AS rotates,
            bool_or(contains(client_ip, ':')) AS has_ipv6, count(DISTINCT host) > 1 AS has_hosts
        FROM {view}
        """
    )
    keys: list[dict[str, Any]] = [{"key": ("caller",)}, {"key": ("ip",)}]
    keys += [{"key": ("token",)}] * found["rotates"]
    keys += [{"key": ("ip",), "ipv6_prefix": n} for n in (64, 56, 48) if found["has_ipv6"]]
    keys += [
        {"key": each} for each in (("global",), ("caller", "route"), ("route",), ("ip", "route"))
    ]
    return [*keys, {"key": ("ip",), "ipv4_prefix": 24}, *[{"key": ("host",)}] * found["has_hosts"]]


def _totals(routes: list[Row], name: str) -> dict[str, tuple[int, float]]:
    totals: dict[str, tuple[int, float]] = defaultdict(lambda: (0, 0.0))
    for row in (each for each in routes if each[name]):
        refusals, expected = totals[row[name]]
        totals[row[name]] = refusals + row["refusals"], expected + row["expected"]
    return totals


def _shared_segments(routes: list[Row]) -> list[str]:
    places = zip(*(each["route"].split("/") for each in routes), strict=False)
    return [each[0] for each in itertools.takewhile(lambda each: len(set(each)) == 1, places)]


def _narrowed(routes: list[Row]) -> Match:
    def are_exempt(rows: list[Row]) -> bool:
        return bool(sum(each["expected"] for each in rows) >= _TELLING_REFUSALS)

    refused, keys = [each for each in routes if each["refusals"]], dict[str, Any]()
    stem = _shared_segments(refused)
    prefix = "/".join(stem)
    outside = [each for each in routes if each["route"].split("/")[: len(stem)] != stem]
    if prefix.startswith("/") and not set(prefix) & set("?*") and are_exempt(outside):
        keys["path"], routes = f"{prefix}/**", [each for each in routes if each not in outside]
    methods = sorted({each["method"] for each in refused if each["method"]})
    if methods and are_exempt(others := [each for each in routes if each["method"] not in methods]):
        keys["method"], routes = methods, [each for each in routes if each not in others]
    exempt = [
        route
        for route, (refusals, expected) in _totals(routes, "route").items()
        if not refusals and expected >= _TELLING_REFUSALS
    ]
    return Match.model_validate(
        keys | ({"exclude": {"route": exempt[:_MOST_EXEMPT]}} if exempt else {})
    )


def _parts(routes: list[Row]) -> list[Match]:
    """Those whose refusals are furthest from what their clients met elsewhere come first."""
    routes = [each for each in routes if each["refusals"]]
    stem = len(_shared_segments(routes))
    changes = sorted({each["method"] for each in routes if each["method"]} - set(_READS))
    groups: dict[str, tuple[Match, list[Row]]] = {}
    for row in routes:
        folder = "/".join(row["route"].split("/")[: stem + 1])
        matches = [Match(route=(row["route"],))]
        matches += (
            [Match(path=(f"{folder}/**",))] if folder.startswith("/") and "?" not in folder else []
        )
        matches += [Match(method=tuple(changes))] if row["method"] in changes else []
        for match in matches:
            groups.setdefault(repr(match), (match, []))[1].append(row)

    def oddness(rows: list[Row]) -> float:
        refusals, expected = (sum(each[name] for each in rows) for name in ("refusals", "expected"))
        return float(abs(refusals - expected) / (expected + 1) ** 0.5)

    distinct = {str(rows): (match, rows) for match, rows in reversed(groups.values())}
    ranked = sorted(distinct.values(), key=lambda each: -oddness(each[1]))
    return [match for match, rows in ranked if len(rows) < len(routes)][:_MOST_PARTS]


def without(scope: Match, part: Match) -> Match:
    excluded = Match(any=(scope.exclude, part)) if scope.exclude else part
    return scope.model_copy(update={"exclude": excluded})
