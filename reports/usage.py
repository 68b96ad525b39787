"""Use by day or month, as a document for people."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from gateaudit.core.sql import Row
from gateaudit.replay.quotas import Outlook
from gateaudit.reports.document import WIDTH, Block, Heading, Item, Table, cell, counted
from gateaudit.reports.questions.billing import UsageTable
from gateaudit.reports.store import extent_line, problem_blocks
from gateaudit.reports.wording import listing, moment, shortened, size, stretch

_MOST_ROWS, _LEAST_ROWS_A_PERIOD, _MOST_QUOTAS = 26, 3, 5
_LEAST_NAME = 20
_ALL = 1 << 62


def usage_document(usage: UsageTable, *, verbose: bool = False) -> Iterator[Block]:
    zone = usage.snapshot.zone
    yield f"Use by {usage.by} and {usage.per} ({zone}): {extent_line(usage.snapshot, zone)}"
    yield from (Item("Note:", each) for each in caveats(usage))
    most = max(_MOST_ROWS // max(usage.periods_in_use, 1), _LEAST_ROWS_A_PERIOD)
    if rows := usage.leading(_ALL if verbose else most):
        yield from ("", _table(usage, rows, verbose))
    if any(each["others"] > 1 for each in rows):
        yield "--verbose, --format csv and --format json give every row."
    if usage.quotas:
        yield Heading("Quotas that run out before they reset")
        shown = usage.quotas[: None if verbose else _MOST_QUOTAS]
        yield from (Item("-", quota_line(each, zone)) for each in shown)
        if rest := usage.quotas[len(shown) :]:
            yield Item("-", f"So do {listing([each.caller for each in rest], 5)}.")
    yield from problem_blocks(usage.problems)


def caveats(usage: UsageTable) -> list[str]:
    """What to know before billing from the counts."""
    partial = [each for each in usage.periods if not each.complete]
    if not partial:
        return usage.notes
    gaps: list[list[Any]] = []
    for each in (gap for period in partial for gap in period.missing):
        if gaps and gaps[-1][1] == each.since:
            gaps[-1][1] = each.until
        else:
            gaps.append([each.since, each.until])
    times = [stretch(since, until, usage.snapshot.zone) for since, until in gaps]
    names = listing([each.period for each in partial])
    return [
        f"incomplete, as the logs do not cover the whole of {names}. Missing: {listing(times)}",
        *usage.notes,
    ]


def quota_line(quota: Outlook, zone: tzinfo) -> str:
    out, resets = (moment(each, zone, "%Y-%m-%d %H:%M") for each in (quota.runs_out, quota.resets))
    name = f"'{quota.limit}' ({quota.settings.partition(' by ')[0]})"
    if quota.exhausted:
        return f"{quota.caller} used up {name} at {out}. It resets at {resets}."
    used = f"{'' if quota.seen_whole else 'at least '}{quota.used:,}"
    outlook = f"and at this pace runs out at {out}"
    return f"{quota.caller} has used {used} of {name}, {outlook}. It resets at {resets}."


def _table(usage: UsageTable, rows: list[Row], verbose: bool) -> Table:
    columns = {"period": usage.per, "key": usage.by, "requests": "requests", "served": "served"}
    columns |= {"refused": "refused", "client_errors": "4xx", "errors": "5xx"}
    optional = {"bytes": "sent", "cost": "cost", "peak_share": "peak", "peak_limit": "of limit"}
    columns |= {key: e for key, e in optional.items() if any(r[key] is not None for r in rows)}
    shown: list[Row] = [
        row
        | {
            "key": row["key"] if row["others"] == 1 else f"({counted(row['others'], 'other')})",
            "bytes": row["bytes"] if verbose or row["bytes"] is None else size(row["bytes"]),
            "peak_share": None if row["peak_share"] is None else f"{row['peak_share']:.0%}",
        }
        for row in rows
    ]
    widths = {key: max(len(e), *(len(cell(r[key])) for r in shown)) for key, e in columns.items()}
    room = max(WIDTH - sum(widths.values()) + widths["key"] - 2 * len(columns), _LEAST_NAME)
    for row in () if verbose else shown:
        row["key"] = shortened(row["key"], room)
    right = {place for place, key in enumerate(columns) if key in ("bytes", "peak_share")}
    return Table(list(columns.values()), Table.of(shown, **columns).rows, right)
