"""The logs behind some requests: what each brought, and what it lost."""

from datetime import datetime

from gateaudit.core.sql import Row
from gateaudit.core.times import from_us
from gateaudit.core.units import SECOND
from gateaudit.policies.view import View
from gateaudit.reports.questions.listing import Listing
from gateaudit.store.snapshot import Snapshot

_BY_SOURCE = "SELECT source, count(*) FROM traffic GROUP BY source"


def sources(view: View) -> Listing:
    """Every stored one, the latest first. `requests` counts only those of the view."""
    snapshot = view.snapshot
    counts = dict(
        zip(*(each.to_pylist() for each in view.remembered(_BY_SOURCE).columns), strict=True)
    )
    rows: list[Row] = []
    for source in snapshot.sources[::-1]:
        stored, first, last = snapshot.spans.get(source.number, (0, 0, 0))
        rows.append(
            {
                "file": source.file,
                "format": source.format,
                "requests": counts.get(source.number, 0),
                "stored": stored,
                "first_seen": from_us(first) if stored else None,
                "last_seen": from_us(last) if stored else None,
                "resolution_s": source.traits.resolution_us / SECOND if stored else None,
            }
        )
    return Listing.of(view, rows)


def rejected(view: View) -> Listing:
    """For each file and reason. Such a line has no caller or route, so only the range applies."""
    query = "SELECT file, reason, count(*) AS lines, min(line) AS line FROM rejects GROUP BY ALL"
    return Listing(view, query, "lines DESC, file, reason")


def starts_of_logs(snapshot: Snapshot) -> dict[datetime, str]:
    """Of those that begin among these requests, the latest first. A release often starts one."""
    _, first, last = snapshot.extent
    found = {start: number for number, (_, start, _) in snapshot.spans.items()}
    return {
        from_us(start): snapshot.manifest.sources[found[start]].file
        for start in sorted(found, reverse=True)
        if first < start <= last
    }
