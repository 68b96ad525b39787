"""What changed between two logs, as a document for people."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from gateaudit.core.errors import FINDINGS
from gateaudit.reports.document import Block, Heading, Item, counted
from gateaudit.reports.results.base import LogResult
from gateaudit.reports.results.diff import Change, DiffResult
from gateaudit.reports.store import problem_blocks
from gateaudit.reports.wording import listing, stretch

_MOST_SHOWN = 14


def diff_document(diff: DiffResult, zone: tzinfo, *, verbose: bool = False) -> Iterator[Block]:
    yield Heading(_headline(diff))
    yield from (_side("Old", diff.old, zone), _side("New", diff.new, zone))
    # A field that all articles lost is one piece of news, however many routes they have.
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in diff.changes:
        groups.setdefault((change.kind, change.text), []).append(change)
    items = [_item(each, verbose) for each in groups.values()]
    yield from [""] if items else []
    yield from items[: None if verbose else _MOST_SHOWN]
    if not verbose and items[_MOST_SHOWN:]:
        yield Item("…", f"and {len(items) - _MOST_SHOWN:,} more; --verbose lists them")
    if diff.old.requests and diff.new.requests:
        quiet = f"; {diff.routes_too_quiet:,} had too few requests" * bool(diff.routes_too_quiet)
        yield from ("", f"Compared {counted(diff.routes_compared, 'route')}{quiet}.")
    for each in diff.not_compared:
        if not any(problem.endswith(each.reason) for problem in diff.problems):
            yield f"Not compared, as {each.reason}: {', '.join(each.kinds)}"
    yield from problem_blocks(diff.problems)


def _headline(diff: DiffResult) -> str:
    if not (diff.old.requests and diff.new.requests):
        return "Nothing could be compared"
    if not diff.changes:
        return (
            "No change was found, but there is no proof" if diff.problems else "No change was found"
        )
    counts = Counter(each.severity for each in diff.changes)
    text = f"{counted(len(diff.changes), 'change')}: "
    text += ", ".join(f"{count:,} {severity}" for severity, count in counts.items())
    return f"Failed on {text}" if diff.exit_code == FINDINGS else text


def _side(name: str, side: LogResult, zone: tzinfo) -> str:
    text = f"{name}: {counted(side.requests, 'request')}"
    text += f" from {side.narrowed_to}" if side.narrowed_to else ""
    first, last = side.first_arrival, side.last_arrival
    return f"{text}, {stretch(first, last, zone)}" if first and last else text


def _item(changes: list[Change], verbose: bool) -> Item:
    places = [each.route or each.caller or "all routes" for each in changes]
    first = changes[0]
    return Item(first.severity, f"{listing(places, len(places) if verbose else 1)}: {first.text}")
