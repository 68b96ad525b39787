"""Use by day or month."""

from datetime import datetime

from gateaudit.reports.results.base import LogResult, Outcomes, Record


class UsageRow(Outcomes):
    period: str
    caller: str | None = None
    tier: str | None = None
    route: str | None = None
    """Of these three, only the one that `by` names is filled."""
    bytes: int | None
    cost: int | None
    """Of the served requests. None without a `cost` in the policy, or if the log lacks one."""
    peak_share: float | None
    """The most of a limit that was asked for at once. Above 1, some of that was refused."""
    peak_limit: str | None
    complete: bool


class MissingTime(Record):
    since: datetime
    until: datetime


class UsagePeriod(Record):
    period: str
    start: datetime
    end: datetime
    complete: bool
    missing: list[MissingTime]
    """The parts that the logs do not cover."""


class QuotaOutlook(Record):
    caller: str
    limit: str
    settings: str
    used: int
    quota: int
    exhausted: bool
    runs_out: datetime
    """When it did, or when it will at the pace since the window or the logs began."""
    resets: datetime
    seen_whole: bool


class UsageResult(LogResult):
    policy: str
    per: str
    by: str
    timezone: str
    notes: list[str]
    periods: list[UsagePeriod]
    quotas: list[QuotaOutlook]
    rows: list[UsageRow]
