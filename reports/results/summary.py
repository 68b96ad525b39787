"""What is in a log."""

from datetime import datetime

from gateaudit.reports.results.base import LogResult, Outcomes, Record


class CallerTraffic(Outcomes):
    caller: str
    is_address: bool
    """These requests name no caller, so their address stands in."""
    bytes: int | None


class RouteTraffic(Outcomes):
    method: str | None
    route: str | None
    bytes: int | None
    p50_ms: float | None
    p95_ms: float | None
    """Of the served requests, if there are enough of them."""


class BucketTraffic(Record):
    time: datetime
    requests: int
    refused: int
    errors: int


class Notice(Record):
    """Something that deserves a look."""

    kind: str
    text: str
    command: str


class SummaryResult(Outcomes, LogResult):
    timezone: str
    bytes: int | None
    statuses: dict[str, int]
    refused_statuses: dict[str, int]
    """The part of `statuses` that a limit sent."""
    caller_count: int
    address_count: int
    """Of the requests that name no caller."""
    route_count: int
    bucket_s: int
    timeline: list[BucketTraffic]
    callers: list[CallerTraffic]
    """The busiest and the most refused, by requests."""
    routes: list[RouteTraffic]
    """The busiest, the most failing, the slowest and those that send most, by requests."""
    notices: list[Notice]
