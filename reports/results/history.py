"""What a store remembers of its findings."""

from datetime import date, datetime

from gateaudit.audit.history import State
from gateaudit.reports.results.base import Record, Result


class RememberedFinding(Record):
    fingerprint: str
    rule: str
    state: State
    first_seen: datetime
    last_seen: datetime
    finding: str | None
    """What was wrong, and where. None if the store or this policy no longer shows it."""
    callers: int | None
    """How many it has reached. None if they are too many to remember."""
    reason: str | None
    expires: date | None
    """Of the waiver that accepts it."""
    awaits_notice: bool


class HistoryResult(Result):
    findings: list[RememberedFinding]
    narrowed_to: str | None = None
    """The caller that the result is about, if it is about one."""
