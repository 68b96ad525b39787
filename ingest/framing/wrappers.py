"""What log collectors put around a record: Docker, Kubernetes, CloudWatch and syslog."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import columns_of, flags
from gateaudit.core.sql import Database, call, column, list_of, select
from gateaudit.ingest.framing.lines import read_lines, split_lines
from gateaudit.ingest.framing.records import (
    MAX_RECORD_BYTES,
    Mark,
    Records,
    join_records,
    placeholder,
    replaced,
    text_offsets,
)
from gateaudit.ingest.inputs import as_utf8

_ISO_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)"
DOCKER = r'^\{(?:"log": ?".*"stream": ?"std|.*"stream": ?"std.*"log": ?")'
CRI = rf"^{_ISO_TIME} std(?:out|err) [PF](?::[^ ]*)?(?: |$)"
PREFIXES = {
    "syslog": (
        rf"^(?:<\d+>)?(?:(?:[A-Z][a-z]{{2}} +\d+ [\d:.]+|{_ISO_TIME}) (?:[^ ]+ )?)?"
        rf"[A-Za-z][\w./-]*(?:\[\d+\])?: |^<\d+>1 {_ISO_TIME} (?:[^ ]+ ){{4}}- "
    ),
    "a time prefix": rf"^{_ISO_TIME}[ \t]",
    "a service prefix": r"^[\w.-]+ +\| |^\[pod/[^\]]+\] ",
}


def without_prefix(chunks: Iterable[bytes], prefix: str) -> Iterator[Records]:
    for batch in read_lines(chunks):
        bare = pc.replace_substring_regex(batch["text"], prefix, "", max_replacements=1)
        yield replaced(batch, "text", bare)


def read_docker(chunks: Iterable[bytes], database: Database) -> Iterator[Records]:
    def parts() -> Iterator[Records]:
        for batch in map(_without_blanks, read_lines(chunks)):
            content, stream = _json_fields(batch, ("log", "stream"), database)
            partial = pc.invert(pc.ends_with(content, "\n"))
            text = pc.coalesce(pc.utf8_rtrim(content, "\r\n"), batch["text"].cast(pa.string()))
            yield _as_parts(batch, text, pc.equal(stream, "stderr"), partial, content.is_valid())

    return _join_parts(parts())


def read_cri(chunks: Iterable[bytes], *, resaved: bool) -> Iterator[Records]:
    """The runtime cuts between bytes, not characters, so decoding comes after the joining.

    A file that a text tool has `resaved` with a byte-order mark is decoded first.
    """

    def parts() -> Iterator[Records]:
        for batch in map(_without_blanks, read_lines(chunks) if resaved else split_lines(chunks)):
            raw = batch["text"].view(pa.large_binary())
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


def unwrap_events(batches: Iterable[Records], database: Database) -> Iterator[Records]:
    """CloudWatch events: `message` holds the record, and the id tells a repeated export."""
    for batch in batches:
        message, *ids = _json_fields(batch, ("message", "eventId", "id"), database)
        control = flags(pc.starts_with(message, "CWL CONTROL MESSAGE"))
        text = pc.coalesce(pc.utf8_rtrim(message, "\r\n"), batch["text"].cast(pa.string()))
        batch = replaced(replaced(batch, "text", text), "event_id", pc.coalesce(*ids))
        yield replaced(batch, "mark", np.where(control, Mark.SKIPPED, batch["mark"]))


def _without_blanks(batch: Records) -> Records:
    """A blank line between two parts of a record would be taken for its last part."""
    return batch.filter(
        (np.diff(text_offsets(batch)) > 0) | (batch["mark"].to_numpy() > Mark.PLAIN)
    )


def _json_fields(batch: Records, keys: tuple[str, ...], database: Database) -> list[pa.Array]:
    pointers = list_of(f"/{key}" for key in keys)
    found = call("try", call("json_extract_string", column("text"), pointers)).shared()
    query = select({key: found.item(position) for position, key in enumerate(keys, 1)}, "batch")
    return list(columns_of(database.arrow(query, batch=batch)).values())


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
