"""A line inside a field of a JSON record, as journald, Loki, Splunk and their like export it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import columns_of, flags
from gateaudit.core.sql import Database, call, column, list_of, private, select
from gateaudit.ingest.formats.definition import spelling
from gateaudit.ingest.framing.records import Mark, Records, replaced, with_stamps

# By their spelling, the most exact first.
_TIMES = ("sourcerealtimetimestamp", "realtimetimestamp", "tsns", "timestamp", "time", "date", "ts")
_IDS = ("eventid", "id", "insertid")
_SHORTEST_LINE = 20
_MOST_CANDIDATES = 3


@dataclass(frozen=True)
class LineField:
    """A field that holds a line, a whole record, or a list of lines."""

    database: Database = field(compare=False)
    key: str
    holds: str
    """`text`, `object`, or the JSON path of the lines within a list."""
    stamp_key: str | None
    id_key: str | None

    @property
    def name(self) -> str:
        return "a JSON field"

    def unwrap(self, batch: Records, *, stamps: bool) -> Records:
        keys = (self.key, self.stamp_key or "", self.id_key or "")
        text, stamp, event_id = json_values(batch, map(json_pointer, keys), self.database)
        batch = replaced(batch, "event_id", pc.coalesce(event_id, batch["event_id"]))
        batch = with_stamps(batch, stamp) if stamps else batch
        if self.holds not in ("text", "object"):
            batch, text = self._one_by_one(batch, text, stamps)
        # The wrapper's own time and host could pass for a request, so its text is not passed on.
        had_text = flags(pc.match_substring_regex(batch["text"], r"\S"))
        is_lost = flags(text.is_null()) & had_text & (batch["mark"].to_numpy() == Mark.PLAIN)
        batch = replaced(batch, "mark", np.where(is_lost, Mark.NOT_WRAPPED, batch["mark"]))
        return replaced(batch, "text", pc.ascii_rtrim(text, "\r\n").fill_null(""))

    def _one_by_one(
        self, batch: Records, lists: pa.Array, stamps: bool
    ) -> tuple[Records, pa.Array]:
        def items(path: str) -> pa.Array:
            query = select({"items": call("json_extract_string", column("list"), path)}, "lists")
            found = self.database.arrow(query, lists=pa.table({"list": lists}))[0].combine_chunks()
            return found.fill_null(pa.scalar([None], found.type))

        lines = items(self.holds)
        batch = batch.take(pc.list_parent_indices(lines))
        if stamps and self.holds.endswith("[1]"):
            batch = with_stamps(batch, items("$[*][0]").flatten())
        return batch, lines.flatten()


def line_fields(found: Sequence[dict[str, Any]], database: Database) -> Iterator[LineField]:
    """The fields of these records that may hold their lines, the longest first."""
    sizes: Counter[tuple[str, str]] = Counter()
    for record in found:
        for key, value in record.items():
            # A body can hold anything, a log included.
            if (holds := _holds(value)) and "body" not in key.lower():
                sizes[key, holds] += len(json.dumps(value))
    keys = {spelling(key): key for record in found for key in record}
    stamp, event_id = (next(filter(None, map(keys.get, each)), None) for each in (_TIMES, _IDS))
    for (key, holds), _ in sizes.most_common(_MOST_CANDIDATES):
        yield LineField(database, key, holds, stamp, event_id)


def _holds(value: Any) -> str | None:
    match value:
        case str() if len(value) >= _SHORTEST_LINE and (value[0] == "{" or len(value.split()) > 2):
            return "text"
        case dict() if value:
            return "object"
        case [[str(), str(), *_], *_]:
            return "$[*][1]"
        case [str() as first, *_] if _holds(first):
            return "$[*]"
    return None


def json_pointer(*keys: str) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def json_values(batch: Records, pointers: Iterable[str], database: Database) -> list[pa.Array]:
    """As text. NULL where a record lacks the value, or is not JSON."""
    wanted = list(map(private, pointers))
    found = call("try", call("json_extract_string", column("text"), list_of(wanted))).shared()
    query = select({f"value_{n}": found.item(n) for n in range(1, len(wanted) + 1)}, "batch")
    texts = pa.table({"text": batch["text"]})
    return list(columns_of(database.row_by_row(query, batch=texts)).values())
