"""The ways in which a file's bytes may be cut into records."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from gateaudit.core.sql import Database
from gateaudit.ingest.detection.sense import parse_json
from gateaudit.ingest.detection.wrapping import LINES, Wrapping
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.framing import containers, documents
from gateaudit.ingest.framing.records import Framing

_FIRST_LINES = 25
_ENVELOPES = (
    *("logEvents", "events", "requests", "logs", "data", "items"),
    *("hits", "results", "result", "rows", "value"),
)


def frames_of(
    lines: pa.Array, head: bytes, formats: Sequence[Definition], database: Database
) -> Iterator[Wrapping]:
    """The likeliest first."""
    first = lines[:_FIRST_LINES].to_pylist()

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.match(pattern, each[: 1 << 15])) for each in first) > len(first)

    if mostly(containers.DOCKER) or mostly(r'\{"log": ?"'):
        yield _wrapping(partial(containers.read_docker, database=database), "Docker")
    if mostly(containers.CRI):
        read = partial(containers.read_cri, resaved=not head[:1].isdigit())
        yield Wrapping(lambda chunks, stamps: read(chunks, stamps=stamps), "Kubernetes CRI")
    if not first or not re.match(r"\s*(\[\s*)?(\{|\]|$)", first[0]):
        yield LINES
        return
    whole = [each for each in first if each[0] in "[{" and parse_json(each) is not None]
    # Read as one document, a run of broken lines would count as a single rejected one.
    starts_by_line = whole[1:] and whole[:2] == first[:2] and first[0][0] == "{"
    by_line = 2 * len(whole) >= len(first) or bool(starts_by_line)
    if lines_first := by_line and not any(each[0] == "[" for each in whole):
        yield LINES
    text = b"\n".join(each.encode() for each in lines.to_pylist())
    keys = [each.envelope for each in formats if each.envelope] + list(_ENVELOPES)
    found = (documents.find_envelope(text, key) for key in keys)
    for envelope in (documents.Envelope(), *filter(None, found)):
        if by_line:
            framing = partial(documents.read_document_lines, envelope=envelope, database=database)
        else:
            framing = partial(documents.read_documents, envelope=envelope)
        yield _wrapping(framing)
    if not lines_first:
        yield LINES


def _wrapping(framing: Framing, name: str = "") -> Wrapping:
    return Wrapping(lambda chunks, stamps: framing(chunks), name)
