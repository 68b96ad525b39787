"""A summary as one screen for people."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from gateaudit.core.units import SECOND, format_duration
from gateaudit.reports.document import (
    Block,
    Code,
    Heading,
    Item,
    Percent,
    Table,
    counted,
    first_to_fit,
)
from gateaudit.reports.questions.notices import name_of
from gateaudit.reports.results.base import Outcomes
from gateaudit.reports.results.summary import CallerTraffic, RouteTraffic, SummaryResult
from gateaudit.reports.store import extent_line, problem_blocks
from gateaudit.reports.wording import lapse, moment, size
from gateaudit.store.snapshot import Snapshot

_MOST_ROWS, _LEAST_ROWS, _VERBOSE_ROWS = 7, 4, 25
_MOST_STATUSES = 6
_LEVELS = " ▁▂▃▄▅▆▇█"

Listed = TypeVar("Listed", bound=Outcomes)
_Columns = dict[str, list[Any]]


def summary_document(
    snapshot: Snapshot, summary: SummaryResult, *, verbose: bool = False
) -> list[Block]:
    """To fit the screen it first shortens the tables, and then leaves out the last notices."""
    notices = len(summary.notices)
    if verbose:
        return list(_blocks(snapshot, summary, _VERBOSE_ROWS, notices))
    sizes = [(rows, notices) for rows in range(_MOST_ROWS, _LEAST_ROWS - 1, -1)]
    sizes += [(_LEAST_ROWS, shown) for shown in range(notices - 1, 1, -1)]
    return first_to_fit(_blocks(snapshot, summary, *each) for each in sizes)


def _blocks(snapshot: Snapshot, summary: SummaryResult, rows: int, notices: int) -> Iterator[Block]:
    clients = [(summary.caller_count, "caller"), (summary.address_count, "address")]
    facts = [counted(*each) for each in (*clients, (summary.route_count, "route")) if each[0]]
    facts += [f"{size(summary.bytes)} sent"] if summary.bytes else []
    yield Heading(extent_line(snapshot, snapshot.zone))
    if summary.requests:
        yield ", ".join(facts)
        yield _outcome_line(summary)
        yield _status_line(summary, len(summary.statuses) if rows > _MOST_ROWS else _MOST_STATUSES)
        yield from ("", Code(_chart(snapshot, summary)), "", _callers(summary, rows))
        yield from ("", _routes(summary, rows))
        yield from _notices(summary, notices)
    yield from problem_blocks(summary.problems)


def _outcome_line(summary: SummaryResult) -> str:
    parts = [
        (summary.served, f"{summary.served:,} served"),
        (summary.refused, f"{summary.refused:,} refused by a limit"),
        (summary.errors, counted(summary.errors, "server error")),
        (0, counted(summary.client_errors, "client error")),
    ]
    if unknown := summary.requests - sum(n for n, _ in parts) - summary.client_errors:
        parts.append((0, f"{unknown:,} with no status"))
    return ", ".join(
        f"{text} ({Percent(n / summary.requests)})" if n else text for n, text in parts
    )


def _status_line(summary: SummaryResult, most: int) -> str:
    ranked = sorted(summary.statuses.items(), key=lambda each: -each[1])
    parts = []
    for status, count in sorted(ranked[:most]):
        refused = summary.refused_statuses.get(status, 0)
        split = f" ({refused:,} refused, {count - refused:,} not)" if 0 < refused < count else ""
        parts.append(f"{status} × {count:,}{split}")
    rest = sum(count for _, count in ranked[most:])
    return f"Statuses: {', '.join(parts)}" + (f", others × {rest:,}" if rest else "")


def _chart(snapshot: Snapshot, summary: SummaryResult) -> str:
    buckets, lines = summary.timeline, []
    repeat, width = max(60 // len(buckets), 1), format_duration(summary.bucket_s * SECOND)
    for name in ("requests", "refused", "errors"):
        values = [getattr(each, name) for each in buckets]
        if top := max(values):
            bars = "".join(_LEVELS[-(-8 * each // top)] * repeat for each in values)
            lines.append(f"{name:<9}{bars}  up to {top:,} in {width}")
    end = buckets[-1].time + timedelta(seconds=summary.bucket_s)
    form = "%H:%M:%S" if end - buckets[0].time < timedelta(hours=6) else "%Y-%m-%d %H:%M"
    first, last = (moment(each, snapshot.zone, form) for each in (buckets[0].time, end))
    return "\n".join([*lines, f"{'':<9}{first} {last:>{len(buckets) * repeat - len(first) - 1}}"])


def _leaders(
    listed: Sequence[Listed], most: int, measures: dict[str, Callable[[Listed], float]]
) -> dict[Listed, str]:
    """The first by each measure, then the second by each, and so on. Each says why it is there."""
    rankings = {
        name: [e for e in sorted(listed, key=measure, reverse=True) if measure(e)]
        for name, measure in measures.items()
    }
    reasons: dict[Listed, str] = {}
    for place in range(most):
        for name, ranked in rankings.items():
            if place < len(ranked) and len(reasons) < most:
                reasons.setdefault(ranked[place], name)
    return {e: name for name, ranked in rankings.items() for e in ranked if reasons.get(e) == name}


def _counts(summary: SummaryResult, rows: Iterable[CallerTraffic | RouteTraffic]) -> _Columns:
    """A column of what the whole log lacks would only take room."""
    listed = list(rows)
    columns: _Columns = {
        "requests": [each.requests for each in listed],
        "refused": [each.refused for each in listed] * bool(summary.refused),
        "4xx": [each.client_errors for each in listed],
        "5xx": [each.errors for each in listed],
        "sent": [None if e.bytes is None else size(e.bytes) for e in listed] * bool(summary.bytes),
    }
    return {name: each for name, each in columns.items() if each}


def _table(columns: _Columns) -> Table:
    right = {n for n, name in enumerate(columns) if name in ("sent", "median", "p95")}
    return Table(list(columns), list(zip(*columns.values(), strict=True)), right).narrowed()


def _callers(summary: SummaryResult, most: int) -> Table:
    leaders = _leaders(
        summary.callers, most, {"busy": lambda e: e.requests, "refused": lambda e: e.refused}
    )
    listed = sorted(leaders, key=lambda each: -each.requests)
    noun = "callers" if summary.caller_count else "addresses"
    heading = f"Busiest and most refused {noun}" if summary.refused else f"Busiest {noun}"
    return _table({heading: [each.caller for each in listed]} | _counts(summary, listed))


def _routes(summary: SummaryResult, most: int) -> Table:
    leaders = _leaders(
        summary.routes,
        most,
        {
            "busy": lambda each: each.requests,
            "failing": lambda each: 10 * each.errors + each.client_errors,
            "slow": lambda each: each.p95_ms or 0,
            "heavy": lambda each: each.bytes or 0,
        },
    )
    columns: _Columns = {"Routes": list(map(name_of, leaders)), "": list(leaders.values())}
    columns |= _counts(summary, leaders)
    if any(each.p95_ms is not None for each in leaders):
        times = {"median": [e.p50_ms for e in leaders], "p95": [e.p95_ms for e in leaders]}
        for name, own in times.items():
            columns[name] = [None if ms is None else lapse(ms / 1000) for ms in own]
    return _table(columns)


def _notices(summary: SummaryResult, most: int) -> Iterator[Block]:
    if not summary.notices:
        yield Heading("Nothing in the traffic stands out. `gateaudit audit` checks the responses.")
        return
    hidden = len(summary.notices[most:])
    more = f"{hidden} more with --verbose; " if hidden else ""
    yield Heading(f"Worth a look ({more}`gateaudit audit` checks the responses for leaks)")
    yield from (Item("-", each.text, command=each.command) for each in summary.notices[:most])
