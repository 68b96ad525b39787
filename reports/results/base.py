"""What all results share."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, InstanceOf, PlainSerializer

from gateaudit.core.sql import Row
from gateaudit.core.times import from_us
from gateaudit.policies.limits import Limit
from gateaudit.reports.data import to_json
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot

FORMAT_VERSION = 1
"""Rises when a key goes or changes its meaning. New keys can come at any time."""


class Record(BaseModel):
    """Part of a result. It is filled from any object that has its fields."""

    model_config = ConfigDict(frozen=True, defer_build=True, from_attributes=True)


class Result(Record):
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return to_json(self.model_dump())


StatedLimit = Annotated[
    InstanceOf[Limit],
    PlainSerializer(lambda each: each.model_dump(mode="json", exclude_defaults=True)),
]
"""In JSON it has the keys that a policy would give it."""


class RejectedLines(Record):
    reason: str
    lines: int
    file: str
    first_line: int


class LogResult(Result):
    """A result about some requests."""

    requests: int
    rejected_lines: int
    first_arrival: datetime | None
    last_arrival: datetime | None
    rejected: list[RejectedLines]
    narrowed_to: str | None
    """The caller that the result is about, if it is about one."""
    problems: list[str]
    """Why the result proves nothing. With any, a command that finds no fault exits 3."""

    @staticmethod
    def about(snapshot: Snapshot) -> Row:
        count, first, last = snapshot.extent
        return {
            "requests": count,
            "rejected_lines": health_of(snapshot).rejected_lines,
            "first_arrival": from_us(first) if count else None,
            "last_arrival": from_us(last) if count else None,
            "rejected": health_of(snapshot).rejected,
            "narrowed_to": snapshot.chosen and snapshot.chosen.caller,
        }


class Outcomes(Record):
    """Each request with a status is in exactly one of the last four."""

    requests: int
    served: int
    """Answered with a status below 400."""
    refused: int
    """By a limit, under whatever status."""
    client_errors: int
    errors: int
    """The server's: 500 and up."""
