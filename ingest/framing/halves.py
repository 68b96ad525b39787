"""Requests that are logged in two JSON records: one as they arrive, and one as they end."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import flags
from gateaudit.core.sql import Database, call, column, select
from gateaudit.ingest.formats.definition import Halves
from gateaudit.ingest.framing.exports import json_pointer, json_values
from gateaudit.ingest.framing.records import Mark, Records, records, replaced

# Beyond this many requests in progress, the oldest is taken to have ended without a record.
_MOST_WAITING = 100_000

_Half = tuple[int, str]
"""Its line and its text."""


def join_halves(batches: Iterable[Records], own: Halves, database: Database) -> Iterator[Records]:
    """A request takes the place of its second half, so that a longer file starts the same way."""
    waiting: dict[tuple[str | None, ...], _Half] = {}
    for batch in batches:
        ids = json_values(batch, map(json_pointer, own.id), database)
        is_json = flags(pc.coalesce(*ids).is_valid())
        opens, closes = (
            is_json & flags(pc.match_substring(batch["text"], each))
            for each in (own.first, own.second)
        )
        lines, texts = batch["line"].to_pylist(), batch["text"].to_pylist()
        keys = list(zip(*(each.to_pylist() for each in ids), strict=True))
        firsts: list[str | None] = [None] * len(batch)
        marks = batch["mark"].to_numpy().copy()
        for at in np.flatnonzero(opens | closes).tolist():
            if not opens[at]:
                lines[at], firsts[at] = waiting.pop(keys[at], (lines[at], None))
                continue
            # After a restart the ids begin again, and what was in progress never ends.
            is_full = len(waiting) >= _MOST_WAITING and keys[at] not in waiting
            abandoned = waiting.pop(next(iter(waiting)) if is_full else keys[at], None)
            waiting[keys[at]] = lines[at], texts[at]
            if abandoned:
                lines[at], texts[at] = abandoned
            else:
                marks[at] = Mark.SKIPPED
        if len(batch) and marks[-1] == Mark.OPEN and not is_json[-1]:
            # Once it is whole it may be joined, and would then no longer start with this text.
            texts[-1] = ""
        whole = _merged(texts, firsts, database)
        yield replaced(replaced(replaced(batch, "text", whole), "line", lines), "mark", marks)
    if waiting:
        lines, texts = map(list, zip(*waiting.values(), strict=True))
        yield records(lines, pa.array(texts, pa.large_string()), Mark.UNANSWERED)


def _merged(texts: list[str], firsts: list[str | None], database: Database) -> pa.Array:
    """Where both have a key the first half wins, since its time is the arrival."""
    first, text = column("first"), column("text")
    merged = call("try", call("json_merge_patch", text, first)).cast("VARCHAR").or_else(text)
    halves = pa.table({"text": texts, "first": pa.array(firsts, pa.string())})
    return database.arrow(select({"text": merged}, "halves"), halves=halves)[0].combine_chunks()
