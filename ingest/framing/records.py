"""A batch of records: Arrow columns `line`, `text`, `mark`, `event_id` and `stamp`.

The last two are the id and the time that a wrapper gave the record.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gateaudit.store.schema import STDERR_MESSAGE

MAX_RECORD_BYTES = 64 << 20

Records: TypeAlias = pa.RecordBatch
Framing = Callable[[Iterable[bytes]], Iterator[Records]]
_SCHEMA = pa.schema(
    {
        "line": pa.int64(),
        "text": pa.large_string(),
        "mark": pa.int8(),
        "event_id": pa.string(),
        "stamp": pa.string(),
    }
)


class Mark(IntEnum):
    PLAIN = 0
    CHATTER = 1
    """From a container's stderr, where lines that are no requests are expected."""
    OPEN = 2
    """The last of its file, with no line end: it may still be growing."""
    SKIPPED = 3
    """A title or a header, or the half of a request that was joined to its other half."""
    TOO_LONG = 4
    CUT_DOCUMENT = 5
    HEADER = 6
    """A further header row of a table, which names the columns of the rows after it."""
    NOT_WRAPPED = 7
    UNANSWERED = 8
    """The first half of a request whose second half may still be written."""


MARK_REASONS = {
    Mark.TOO_LONG: f"is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB",
    Mark.CUT_DOCUMENT: "starts a part of the document that is cut short or broken",
    Mark.NOT_WRAPPED: "is not valid JSON or CSV, or lacks the field that holds the other lines",
    Mark.CHATTER: STDERR_MESSAGE,
    Mark.OPEN: "is an unfinished last line",
}


def records(lines: Any, texts: pa.Array, mark: Mark = Mark.PLAIN) -> Records:
    nothing = pa.nulls(len(texts), pa.string())
    # Arrow takes a buffer as it is, which is several times quicker than converting an array.
    numbers = _around(np.asarray(lines, np.int64), pa.int64())
    kinds = _around(np.full(len(texts), int(mark), np.int8), pa.int8())
    return pa.RecordBatch.from_arrays([numbers, texts, kinds, nothing, nothing], schema=_SCHEMA)


def _around(values: NDArray[Any], kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def placeholder(line: int, mark: Mark) -> Records:
    """Stands for text that could not be kept, so that it is still counted."""
    return records([line], pa.array([""], pa.large_string()), mark)


def marks_of(batch: Records) -> bytes:
    """For a quick look at a few of them, or for any of one kind."""
    marks = batch["mark"]
    return bytes(marks.buffers()[1][marks.offset : marks.offset + len(marks)])


def replaced(batch: Records, name: str, values: Any) -> Records:
    position = batch.schema.get_field_index(name)
    column = values if isinstance(values, pa.Array) else pa.array(values)
    return batch.set_column(position, name, column.cast(batch.schema.field(name).type))


def with_stamps(batch: Records, stamps: pa.Array) -> Records:
    """An inner wrapper's time is nearer to the request than an outer one's."""
    return replaced(batch, "stamp", pc.coalesce(stamps.cast(pa.string()), batch["stamp"]))


def join_records(batch: Records, continues: NDArray[np.bool_], separator: str) -> Records:
    """Joins each record that `continues` to the next. The last one must not continue."""
    if not continues.any():
        return batch
    bounds = np.concatenate(([0], np.flatnonzero(~continues) + 1))
    parts = pa.LargeListArray.from_arrays(bounds, batch["text"])
    texts = pc.binary_join(parts, pa.scalar(separator, pa.large_string()))
    whole = replaced(batch.take(bounds[:-1]), "text", texts)
    return replaced(whole, "mark", batch["mark"].take(bounds[1:] - 1))
