"""Why a caller was refused."""

from datetime import datetime
from typing import Literal

from gateaudit.reports.results.base import LogResult, Outcomes, Record


class RouteUse(Record):
    route: str
    requests: int


class RefusingLimit(Record):
    """The figures after `first_refusal` are of that moment."""

    limit: str
    settings: str
    allows: str
    """The settings in plain words."""
    refused: int
    first_refusal: datetime
    capacity: int
    used: int
    used_since: datetime | None
    used_by_routes: list[RouteUse]
    """The caller's own requests that the limit still held."""
    used_by_others: int
    """The requests of others who share its key. They are never named."""
    room_after_s: float | None
    """None if the log's times are too coarse to tell."""


class ClientConduct(Record):
    behaved: bool | None
    """Whether it waited as long as it was told. None if it was not told, or the log cannot tell."""
    told: int
    """The refusals that said how long to wait."""
    told_s: float | None
    traceable: int
    """The refusals of which a retry could be recognised."""
    retried: int
    coarse_times: bool
    """The log has whole seconds, in which a quick retry cannot be recognised."""
    median_wait_s: float | None
    too_early: int
    refused_again: int
    sent_while_waiting: int
    """The refusals of requests, retries or not, that it sent while it should have been waiting."""


class WhyResult(Outcomes, LogResult):
    """The counts are of the caller's requests in the minute."""

    caller: str
    since: datetime
    until: datetime
    complete: bool
    """Whether the logs cover the whole minute."""
    policy: str
    limits: list[RefusingLimit]
    """Those that refused the caller, the one that did so most first."""
    unexplained: int
    """The refusals that none of them accounts for."""
    doubtful: int
    """The 429s and 503s that are not counted as refusals, though a limit may have sent them."""
    client: ClientConduct | None
    gateway: Literal["agrees", "disagrees", "cannot_tell"] | None
    """Whether it kept to the policy. None without limits or without requests."""
    refused_with_room: int
    refused_under_no_limit: int
    served_beyond_limit: int
    nearest_refusal: datetime | None
    """If there is none in the minute."""
