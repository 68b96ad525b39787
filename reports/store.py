"""What a store holds, and what an ingest added to it."""

from collections.abc import Iterator
from datetime import UTC, tzinfo

from gateaudit.core.times import from_us
from gateaudit.core.units import SECOND
from gateaudit.ingest.run import Ingested
from gateaudit.reports.document import Block, Heading, Item, Table, counted
from gateaudit.reports.wording import stretch
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

_WANTED = {
    "caller": "the API key or consumer name, for limits by caller and for retries",
    "client_ip": "the client's address, for limits by address",
    "path": "the path, for limits and findings by route",
    "status": "the status, to compare a replay with what happened",
    "duration_ms": "the request time, to tell arrival from completion",
    "request_header_names": "request headers, for conventions and idempotency",
    "response_header_names": "response headers, for the header rules and warnings",
    "response_body_state": "response bodies, for the leak and error-body rules",
    "request_body_state": "request bodies, to recognise a repeated POST",
}


def lacks(snapshot: Snapshot) -> list[str]:
    """What to log for a full audit."""
    if not snapshot.spans:
        return []
    found = [text for column, text in _WANTED.items() if column not in snapshot.columns]
    if any(each.resolution_us >= SECOND for each in snapshot.traits):
        found.append("times in milliseconds, to tell which requests a limit refuses")
    return found


def extent_line(snapshot: Snapshot, zone: tzinfo = UTC) -> str:
    count, first, last = snapshot.extent
    span = f" {snapshot.chosen.label}" if snapshot.chosen else ""
    span += f", {stretch(from_us(first), from_us(last), zone)}" if count else ""
    rejected = (
        f", {counted(health_of(snapshot).rejected_lines, 'rejected line')}"
        if health_of(snapshot).rejected
        else ""
    )
    return f"{counted(count, 'request')}{span}{rejected}"


def rejected_blocks(snapshot: Snapshot) -> Iterator[Block]:
    if health_of(snapshot).rejected:
        yield Heading("Rejected lines")
        rows = [
            (r.lines, f"{r.file}:{r.first_line}", f"the line {r.reason}")
            for r in health_of(snapshot).rejected
        ]
        yield Table(("lines", "first at", "reason"), rows)


def problem_blocks(problems: list[str], heading: str = "No proof") -> Iterator[Block]:
    if problems:
        yield Heading(heading)
        yield from (Item("-", each) for each in problems)


def ingest_document(ingested: Ingested, snapshot: Snapshot) -> Iterator[Block]:
    formats = ", ".join(
        f"{name} ({count:,})" for name, count in ingested.formats.most_common() if name
    )
    repeated = (
        f"; {ingested.repeated:,} more were already there from other files"
        if ingested.repeated
        else ""
    )
    yield f"Read {counted(ingested.files, 'file')}{formats and ': ' + formats}"
    yield f"Added {counted(ingested.added, 'request')}{repeated}"
    yield f"The store holds {extent_line(snapshot)}"
    if messages := health_of(snapshot).gateway_messages:
        yield f"Set apart: {counted(messages, 'message')} of the gateway itself"
    yield from rejected_blocks(snapshot)
    yield from problem_blocks(lacks(snapshot), "For a full audit, also log")
