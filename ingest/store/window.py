"""A range of arrival times, and times as the microseconds that the store counts in."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gateaudit.ingest.store.manifest import ALL_TIME, Span

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def from_us(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def to_us(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


@dataclass(frozen=True)
class Window:
    """Arrival times from `since` up to, but not including, `until`."""

    since: datetime | None = None
    until: datetime | None = None

    @property
    def span(self) -> Span:
        return (
            to_us(self.since) if self.since else ALL_TIME[0],
            to_us(self.until) if self.until else ALL_TIME[1],
        )

    def condition(self) -> str:
        bounds = [(">=", self.since), ("<", self.until)]
        tests = [f"time {sign} make_timestamptz({to_us(at)})" for sign, at in bounds if at]
        return " AND ".join(tests) or "true"
