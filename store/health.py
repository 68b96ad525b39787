"""What is wrong with the stored data: damaged files, rejected lines and assumptions made."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from gateaudit.core.sql import column, literal
from gateaudit.core.times import ALL_TIME
from gateaudit.store.manifest import Source
from gateaudit.store.schema import NEIGHBOURS_MESSAGE, OWN_MESSAGE, STDERR_MESSAGE, UNREAD
from gateaudit.store.snapshot import Snapshot

MAX_REJECTED_SHARE = 0.01
_MOST_NAMED_FILES = 5
_NO_REQUESTS = (STDERR_MESSAGE, NEIGHBOURS_MESSAGE, OWN_MESSAGE)


@dataclass(frozen=True)
class Rejected:
    reason: str
    lines: int
    file: str
    first_line: int


@dataclass(frozen=True)
class Unread:
    cause: str
    requests: int
    file: str
    first_line: int

    def __str__(self) -> str:
        count = f"{self.requests:,} requests have" if self.requests > 1 else "1 request has"
        return f"{self.file}:{self.first_line}: {count} {self.cause}; it was left empty"


def health_of(snapshot: Snapshot) -> "Health":
    """A line that could not be read belongs to no caller, so everyone's requests are judged."""
    everyone = snapshot.everyone
    return everyone.memo.get("health", lambda: Health(everyone))


class Health:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @cached_property
    def rejected(self) -> list[Rejected]:
        if not any(each.kind == "rejects" for each in self._snapshot.segments):
            return []
        found = self._snapshot.database.rows(
            """
            SELECT reason, count(*) AS lines, unnest(min({'file': file, 'first_line': line}))
            FROM rejects
            GROUP BY reason
            ORDER BY lines DESC, reason
            """
        )
        return [Rejected(**each) for each in found]

    @property
    def rejected_lines(self) -> int:
        return sum(each.lines for each in self.rejected)

    @cached_property
    def gateway_messages(self) -> int:
        if not any(each.kind == "rejects" for each in self._snapshot.segments):
            return 0
        query = f"SELECT count(*) AS lines FROM all_rejects WHERE reason = {literal(OWN_MESSAGE)}"
        return int(self._snapshot.database.row(query)["lines"])

    @cached_property
    def unread(self) -> list[Unread]:
        """The values that requests were logged with, but are stored without."""
        if "unread" not in self._snapshot.columns:
            return []
        found = self._snapshot.database.rows(
            """
            SELECT cause, count(*) AS requests, unnest(min({'file': file, 'first_line': line}))
            FROM (SELECT file, line, unnest(string_split(unread, ',')) AS cause FROM traffic)
            GROUP BY cause
            ORDER BY requests DESC, cause
            """
        )
        return [Unread(UNREAD[each.pop("cause")], **each) for each in found]

    @property
    def damage(self) -> list[str]:
        """The segments that could not be read."""
        sources, found = self._snapshot.manifest.sources, []
        for segment in self._snapshot.damaged:
            files = ", ".join(sources[each].file for each in list(segment.parts)[:3])
            found.append(
                f"segment {segment.name} is damaged, so its {segment.rows:,} rows were left out: "
                f"delete it and ingest {files} again"
            )
        return found

    @cached_property
    def notes(self) -> list[str]:
        """What was assumed or left over while reading, with the first file that it concerns."""
        files: dict[str, list[str]] = {}
        for source in self._snapshot.sources:
            notes = list(source.notes)
            if source.traits.lacks_zone and not source.reading.timezone:
                notes.append("its times state no zone and were read as UTC: pass --timezone if not")
            if source.waiting:
                notes.append("its last line is unfinished, and waits for the next run")
            for note in notes:
                files.setdefault(note, []).append(source.file)
        assumed = [
            f"{names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''}: {note}"
            for note, names in files.items()
        ]
        return [*assumed, *map(str, self.unread)]

    @cached_property
    def problems(self) -> list[str]:
        """Why this data cannot prove anything clean."""
        snapshot = self._snapshot
        found = self._losses(snapshot.manifest.sources)
        if not snapshot.requests:
            narrowed = " between --since and --until" if snapshot.spans else ""
            found.append(f"there are no requests{narrowed}")
        return found

    def problems_of(self, sources: Collection[int]) -> list[str]:
        """The same for some sources only, so that one bad file does not fail every later ingest."""
        if not sources and not self._snapshot.spans:
            return ["there are no requests"]
        return self._losses(sources)

    def _losses(self, sources: Collection[int]) -> list[str]:
        snapshot = self._snapshot
        found = [
            f"{each.file}: {each.damage}"
            for each in snapshot.sources
            if each.damage and each.number in sources and self._may_reach_the_range(each)
        ]
        return [*found, *self.damage, *self._too_many_rejects(sources)]

    def _may_reach_the_range(self, source: Source) -> bool:
        """What a damaged file lost may be from any time after its first request."""
        _, first, _ = self._snapshot.spans.get(source.number, (0, *ALL_TIME))
        return self._snapshot.time_range.touches(first, ALL_TIME[1])

    def _too_many_rejects(self, sources: Collection[int]) -> list[str]:
        """Each source is judged alone, so that a large clean one cannot cover for another."""
        if not self.rejected:
            return []
        counts = self._snapshot.database.rows(
            f"""
            WITH rejected AS (
                SELECT source, count(*) AS lines, min((line, reason)) AS first
                FROM all_rejects
                WHERE {~column("reason").is_in(_NO_REQUESTS)}
                GROUP BY source
            )
            SELECT source, file, lines, first, lines + coalesce(requests, 0) AS total
            FROM rejected
            JOIN sources USING (source)
            LEFT JOIN (SELECT source, count(*) AS requests FROM traffic GROUP BY source)
                USING (source)
            WHERE lines > {MAX_REJECTED_SHARE} * total
            ORDER BY lines DESC, file
            """
        )
        found = [
            f"{row['lines']:,} of {row['total']:,} lines were rejected "
            f"({row['lines'] / row['total']:.1%}); "
            f"{row['file']}:{row['first'][0]} {row['first'][1]}"
            for row in counts
            if row["source"] in sources
        ]
        if len(found) > _MOST_NAMED_FILES:
            more = len(found) - _MOST_NAMED_FILES
            found[_MOST_NAMED_FILES:] = [f"so were too many lines of {more:,} more files"]
        return found
