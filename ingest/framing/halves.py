"""Requests that are logged in two JSON records: one as they arrive, and one as they end."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import flags
from gateaudit.core.sql import Database, call, column, select, when
from gateaudit.ingest.formats.definition import Halves
from gateaudit.ingest.framing.exports import json_pointer, json_values
from gateaudit.ingest.framing.records import Mark, Records, records, replaced

# Beyond this many requests in progress, the oldest is taken to have ended without a record.
_MOST_WAITING = 100_000

_FIRST_HALF = '{"first_half":true}'


class _Half(NamedTuple):
    line: int
    text: str
    is_sure: bool
    """It says that it starts a request. Otherwise only a second half shows that it did."""


def join_halves(batches: Iterable[Records], own: Halves, database: Database) -> Iterator[Records]:
    """A request takes the place of its second half, so that a longer file starts the same way."""
    waiting: dict[tuple[str | None, ...], _Half] = {}
    for batch in batches:
        keys = (own.first, own.second, *own.id)
        first, second, *ids = json_values(batch, map(json_pointer, keys), database)
        has_id = flags(ids[-1].is_valid())
        closes = has_id & flags(second.is_valid())
        opens = has_id & flags(first.is_valid()) & ~closes
        is_sure = flags(pc.match_substring(batch["text"], own.says))
        lines, texts = batch["line"].to_pylist(), batch["text"].to_pylist()
        requests = list(zip(*(each.to_pylist() for each in ids), strict=True))
        firsts: list[str | None] = [None] * len(batch)
        marks = batch["mark"].to_numpy().copy()
        for at in np.flatnonzero(opens | closes).tolist():
            request = requests[at]
            if opens[at] and not is_sure[at]:
                waiting.setdefault(request, _Half(lines[at], texts[at], False))
                continue
            # After a restart the ids begin again, and what was in progress never ends.
            is_full = opens[at] and len(waiting) >= _MOST_WAITING and request not in waiting
            earlier = waiting.pop(next(iter(waiting)) if is_full else request, None)
            if opens[at]:
                waiting[request] = _Half(lines[at], texts[at], True)
            if earlier and (closes[at] or earlier.is_sure):
                lines[at], firsts[at] = earlier.line, earlier.text
                texts[at] = texts[at] if closes[at] else "{}"
            elif opens[at]:
                marks[at] = Mark.SKIPPED
        if len(batch) and marks[-1] == Mark.OPEN and not has_id[-1] and texts[-1][:1] == "{":
            # Once it is whole it may be joined, and would then no longer start with this text.
            texts[-1] = texts[-1] if texts[-1].endswith('"}') else ""
        whole = _merged(texts, firsts, database)
        yield replaced(replaced(replaced(batch, "text", whole), "line", lines), "mark", marks)
    if unanswered := [each for each in waiting.values() if each.is_sure]:
        whole = _merged(["{}"] * len(unanswered), [each.text for each in unanswered], database)
        yield records([e.line for e in unanswered], whole.cast(pa.large_string()), Mark.UNANSWERED)


def _merged(texts: list[str], firsts: list[str | None], database: Database) -> pa.Array:
    """Where both have a key the first half wins, since its time is the arrival."""
    first, text = column("first"), column("text")
    merged = call("try", call("json_merge_patch", text, first, _FIRST_HALF)).cast("VARCHAR")
    halves = pa.table({"text": texts, "first": pa.array(firsts, pa.string())})
    query = select({"text": when(first.is_null(), text, merged)}, "halves")
    return database.arrow(query, halves=halves)[0].combine_chunks()
