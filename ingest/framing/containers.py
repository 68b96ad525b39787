"""What Docker and Kubernetes put around a record, which they may also cut into parts."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import flags, offsets_of
from gateaudit.core.sql import Database
from gateaudit.ingest.framing.exports import json_values
from gateaudit.ingest.framing.lines import read_lines, split_lines
from gateaudit.ingest.framing.prefixes import ZONED_TIME
from gateaudit.ingest.framing.records import (
    MAX_RECORD_BYTES,
    Mark,
    Records,
    join_records,
    placeholder,
    replaced,
    with_stamps,
)
from gateaudit.ingest.inputs.streams import as_utf8

DOCKER = r'^\{(?:"log": ?".*"stream": ?"std|.*"stream": ?"std.*"log": ?")'
CRI = rf"^{ZONED_TIME} std(?:out|err) [PF](?::[^ ]*)?(?: |$)"


def read_docker(chunks: Iterable[bytes], database: Database) -> Iterator[Records]:
    def parts() -> Iterator[Records]:
        for batch in map(_without_blanks, read_lines(chunks)):
            content, stream, time = json_values(batch, ("/log", "/stream", "/time"), database)
            batch = with_stamps(batch, time)
            partial = pc.invert(pc.ends_with(content, "\n"))
            text = pc.coalesce(pc.ascii_rtrim(content, "\r\n"), batch["text"].cast(pa.string()))
            yield _as_parts(batch, text, pc.equal(stream, "stderr"), partial, content.is_valid())

    return _join_parts(parts())


def read_cri(chunks: Iterable[bytes], *, resaved: bool, stamps: bool) -> Iterator[Records]:
    """The runtime cuts between bytes, not characters, so decoding comes after the joining.

    A file that a text tool has `resaved` with a byte-order mark is decoded first.
    """

    def parts() -> Iterator[Records]:
        for batch in map(_without_blanks, read_lines(chunks) if resaved else split_lines(chunks)):
            raw = batch["text"].view(pa.large_binary())
            if stamps:
                found = pc.extract_regex(raw, f"^(?P<time>{ZONED_TIME})")
                batch = with_stamps(batch, pc.struct_field(found, "time"))
            yield _as_parts(
                batch,
                pc.replace_substring_regex(raw, CRI, "", max_replacements=1).view(pa.large_utf8()),
                pc.match_substring_regex(raw, "^[^ ]+ stderr "),
                pc.match_substring_regex(raw, "^[^ ]+ std... P"),
                pa.repeat(False, len(batch)),
            )

    for batch in _join_parts(parts()):
        lines = pa.LargeListArray.from_arrays(
            [0, len(batch)], batch["text"].view(pa.large_binary())
        )
        data = pc.binary_join(lines, pa.scalar(b"\n", pa.large_binary()))[0].as_py()
        # The leading line end keeps a record's first bytes from being read as a byte-order mark.
        decoded = b"".join(as_utf8([b"\n", data, b"\n"]))
        yield replaced(batch, "text", next(split_lines([decoded]))["text"][1:])


def _without_blanks(batch: Records) -> Records:
    """A blank line between two parts of a record would be taken for its last part."""
    return batch.filter(
        (np.diff(offsets_of(batch["text"])) > 0) | (batch["mark"].to_numpy() > Mark.PLAIN)
    )


def _as_parts(
    batch: Records, text: pa.Array, stderr: pa.Array, partial: pa.Array, whole: pa.Array
) -> Records:
    marks = np.where(flags(whole), Mark.PLAIN, batch["mark"])
    marks = np.where(flags(stderr), Mark.CHATTER, marks)
    batch = replaced(replaced(batch, "text", text), "mark", marks)
    return batch.append_column("partial", pa.array(flags(partial)))


def _join_parts(batches: Iterable[Records]) -> Iterator[Records]:
    """Joins parts within each stream, since stderr can cut into a record on stdout."""
    held: dict[bool, Records] = {}
    for batch in batches:
        if len(batch) and not held and not batch["partial"].true_count:
            yield batch.drop_columns("partial")
            continue
        on_stderr = batch["mark"].to_numpy() == Mark.CHATTER
        finished = []
        for stream in (False, True):
            parts = batch.filter(on_stderr == stream)
            if stream in held:
                parts = pa.concat_batches([held.pop(stream), parts])
            partial = flags(parts["partial"])
            end = int(np.flatnonzero(~partial).max(initial=-1)) + 1
            finished.append(join_records(parts[:end], partial[:end], "").drop_columns("partial"))
            if parts[end:].nbytes > MAX_RECORD_BYTES:
                finished.append(placeholder(parts["line"][end].as_py(), Mark.TOO_LONG))
            elif end < len(parts):
                held[stream] = parts[end:]
        if any(map(len, finished)):
            yield pa.concat_batches(finished).sort_by("line")
    for stream in sorted(held, reverse=True):
        # With its end missing the record cannot be whole, whatever it looks like.
        line = held[stream]["line"][0].as_py()
        yield placeholder(line, Mark.CHATTER if stream else Mark.OPEN)
