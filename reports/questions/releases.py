"""Moments at which a release may have gone out, to compare what came before and after."""

from datetime import datetime
from itertools import islice

from gateaudit.core.times import from_us
from gateaudit.core.units import SECOND
from gateaudit.reports.questions.sources import starts_of_logs
from gateaudit.reports.questions.triage import Triage

_MOST_OF_A_KIND = 2


def likely_releases(triage: Triage) -> dict[datetime, str]:
    """With the reason for each, the likeliest first. The middle of the range is always one."""
    snapshot = triage.audit.snapshot
    _, first, last = snapshot.extent
    # A fault that shows this early was probably there before the logs start.
    early = from_us(first + (last - first) // 10)
    faults = (
        (row["first_seen"], f"first seen: {row['title'][:1].lower()}{row['title'][1:]}")
        for row in triage.open_by_rule()
        if row["side"] == "server" and row["severity"] != "info" and row["first_seen"] > early
    )
    starts = ((time, f"{file} starts") for time, file in starts_of_logs(snapshot).items())
    middle = from_us((first + last) // 2 // SECOND * SECOND), "the middle of the range"
    found: dict[datetime, str] = {}
    for time, reason in (
        *islice(faults, _MOST_OF_A_KIND),
        *islice(starts, _MOST_OF_A_KIND),
        middle,
    ):
        found.setdefault(time.replace(microsecond=0), reason)
    return found
