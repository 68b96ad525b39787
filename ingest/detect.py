"""Telling a log's wrapper and format from its first records."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.sql import Database
from gateaudit.ingest.captures import with_captures
from gateaudit.ingest.formats.definition import Definition, FieldName, spelling
from gateaudit.ingest.framing import documents, wrappers
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import Framing, Records
from gateaudit.ingest.framing.tables import table_rows
from gateaudit.ingest.parse.json_records import JsonReader
from gateaudit.ingest.parse.reader import Layout, Reader
from gateaudit.ingest.parse.table_rows import TableReader
from gateaudit.ingest.parse.templates import Template, TemplateReader, templates_of
from gateaudit.ingest.parse.variables import names_in

_SAMPLE_OBJECTS = 25
_TITLE_LINES = 20
_ENVELOPES = (
    "logEvents",
    "events",
    "requests",
    "logs",
    "data",
    "items",
    "results",
    "rows",
    "value",
)


@dataclass(frozen=True)
class Detected:
    layout: Layout
    framing: Framing
    wrapper: str = ""

    @property
    def label(self) -> str:
        return " in ".join(filter(None, (self.layout.definition.name, self.wrapper)))


class Detector:
    def __init__(self, formats: Sequence[Definition], database: Database) -> None:
        self._formats, self.database = formats, database
        self._templates = [(each, one) for each in formats for one in templates_of(each)]
        self._last_template: tuple[Definition, Template] | None = None

    def detect(self, head: bytes) -> Detected | None:
        lines = sample(read_lines([head]))
        for wrapper, framing in self._framings(lines, head):
            texts = lines if framing is read_lines else sample(framing([head]))
            if self._are_events(texts):
                wrapper, framing = "CloudWatch", partial(self._events, framing)
                texts = sample(framing([head]))
            if layout := self.layout_of(texts):
                return Detected(layout, framing, wrapper)
        return self._table(head)

    def layout_of(self, texts: pa.Array) -> Layout | None:
        return self._json_layout(texts) or self._text_layout(texts)

    def _framings(self, lines: pa.Array, head: bytes) -> Iterator[tuple[str, Framing]]:
        """The ways in which the file may be wrapped, the likeliest first."""
        first = lines[:_SAMPLE_OBJECTS].to_pylist()

        def mostly(pattern: str) -> bool:
            return 2 * sum(bool(re.match(pattern, each[: 1 << 15])) for each in first) > len(first)

        if mostly(wrappers.DOCKER) or mostly(r'\{"log": ?"'):
            yield "Docker", partial(wrappers.read_docker, database=self.database)
        if mostly(wrappers.CRI):
            yield "Kubernetes CRI", partial(wrappers.read_cri, resaved=not head[:1].isdigit())
        for name, prefix in wrappers.PREFIXES.items():
            if mostly(prefix):
                yield name, partial(wrappers.without_prefix, prefix=prefix)
        whole = [each for each in first if each[0] in "[{" and parse_json(each) is not None]
        # Read as one document, a run of broken lines would count as a single rejected one.
        starts_by_line = whole[1:] and whole[:2] == first[:2] and first[0][0] == "{"
        by_line = 2 * len(whole) >= len(first) or bool(starts_by_line)
        if not first or not re.match(r"\s*(\[\s*)?(\{|\]|$)", first[0]):
            yield "", read_lines
            return
        if by_line and not any(each[0] == "[" for each in whole):
            yield "", read_lines
        text = b"\n".join(each.encode() for each in lines.to_pylist())
        keys = [each.envelope for each in self._formats if each.envelope] + list(_ENVELOPES)
        found = (documents.find_envelope(text, key) for key in keys)
        for envelope in (documents.Envelope(), *filter(None, found)):
            if by_line:
                read = partial(documents.read_document_lines, database=self.database)
                yield "", partial(read, envelope=envelope)
            else:
                yield "", partial(documents.read_documents, envelope=envelope)
        yield "", read_lines

    def _events(self, framing: Framing, chunks: Iterable[bytes]) -> Iterator[Records]:
        return wrappers.unwrap_events(framing(chunks), self.database)

    def _are_events(self, texts: pa.Array) -> bool:
        first = parse_json(texts[0].as_py()) if len(texts) else None
        event = {"timestamp", "message", "id", "eventId", "ingestionTime", "logStreamName"}
        return isinstance(first, dict) and {"timestamp", "message"} <= set(first) <= event

    def _json_layout(self, texts: pa.Array) -> Layout | None:
        objects = texts.filter(pc.starts_with(pc.ascii_ltrim_whitespace(texts), "{"))
        votes: dict[str, list[tuple[Definition, str]]] = {}
        for text in objects.to_pylist():
            if isinstance(record := parse_json(text), dict) and (
                definition := self._recognised(keys_of(record))
            ):
                votes.setdefault(definition.name, []).append((definition, text))
                if len(votes[definition.name]) == min(_SAMPLE_OBJECTS, 3 + len(objects) // 50):
                    break
        if not votes:
            return None
        winners = max(votes.values(), key=len)
        # A program's few JSON messages do not make its text log a JSON one.
        if 2 * len(objects) < len(texts) and self._text_layout(texts):
            return None
        readers = [JsonReader(), JsonReader(repair=True)]
        if all(re.search(r"(?<!\\)\\x[0-9A-F]{2}", text) for _, text in winners):
            readers.pop(0)
        return Layout(winners[0][0], tuple(readers), len(readers))

    def _recognised(self, names: Iterable[str]) -> Definition | None:
        keys = set(map(spelling, names))
        for definition in self._formats:
            if definition.templates:
                continue
            marks = definition.recognise if len(self._formats) > 1 or definition.generic else ()
            marked = not marks or any(keys.issuperset(map(spelling, each)) for each in marks)
            if marked and _is_request(definition, keys, strict=len(self._formats) > 1):
                return definition
        return None

    def _text_layout(self, texts: pa.Array) -> Layout | None:
        def count(template: Template, extra_fields: bool) -> int:
            regex = template.regex(extra_fields=extra_fields)
            return int(pc.match_substring_regex(texts, regex).true_count)

        # The last file's template is tried first. If it fits every line, no other can fit better.
        if not self._last_template or count(self._last_template[1], False) < max(len(texts), 1):
            fitting = [(*each, n) for each in self._templates if (n := count(each[1], True))]
            if not fitting:
                return None
            scores = [(n + count(each, False), len(each.names)) for _, each, n in fitting]
            self._last_template = fitting[scores.index(max(scores))][:2]
            has_more = 2 * count(self._last_template[1], False) < count(
                self._last_template[1], True
            )
        else:
            has_more = False
        definition, template = self._last_template
        others = [each for each in templates_of(definition) if each != template]
        others.sort(key=lambda each: -len(each.names))
        readers: list[Reader] = [TemplateReader(template, by_splitting=True)]
        readers += [TemplateReader(each) for each in (template, *others)]
        note = "its lines end in fields that were not read: pass the log_format as --log-format"
        layout = Layout(definition, tuple(readers), 2, (note,) if has_more else ())
        return with_captures(layout, texts, template.names)

    def _table(self, head: bytes) -> Detected | None:
        first = next(read_lines([head]), None)
        lines = first["text"][:_TITLE_LINES].to_pylist() if first is not None else []
        for number, line in enumerate(lines, 1):
            if found := self.table_layout(line, lines[number:]):
                layout, delimiter = found
                is_header = cache(partial(self._is_header, line))
                framing = partial(_table_framing, line, number, delimiter, is_header)
                return Detected(layout, framing, "a table")
        return None

    def table_layout(self, header: str, rows: Sequence[str]) -> tuple[Layout, str] | None:
        """With its delimiter."""
        header = header.lstrip("\ufeff")
        for delimiter, columns in header_readings(header, rows):
            if len(columns) > 1 and (definition := self._recognised(columns)):
                readers = [TableReader(columns, delimiter)]
                if not header.startswith("#Fields:"):
                    readers.append(replace(readers[0], short_rows=True))
                return Layout(definition, tuple(readers), 1), delimiter
        return None

    def _is_header(self, first_header: str, line: str) -> bool:
        """One that fits no format still counts if it repeats names, so its rows are rejected."""
        known, names = (
            set(map(spelling, re.split(r"[,;\t|]", each))) for each in (first_header, line)
        )
        return len(known & names - {""}) > 1 or self.table_layout(line, []) is not None


def _table_framing(
    header: str,
    line: int,
    delimiter: str,
    is_header: Callable[[str], bool],
    chunks: Iterable[bytes],
) -> Iterator[Records]:
    return table_rows(read_lines(chunks), header, line, delimiter, is_header)


def header_readings(line: str, after: Sequence[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The line as a table's header, under each delimiter that it has, the commonest first."""
    if line.startswith("#Fields:"):
        yield "\t" if any("\t" in each for each in after) else " ", tuple(line.split()[1:])
    elif not line.lstrip().startswith(("{", "[")) and len(line) < csv.field_size_limit():
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            cells = next(csv.reader([line.replace("\r", " ")], delimiter=delimiter), [])
            yield delimiter, tuple(each.strip(' "') for each in cells)


def sample(batches: Iterator[Records]) -> pa.Array:
    """The first records that have any text."""
    texts = pa.chunked_array([each["text"] for each in batches], pa.large_string()).combine_chunks()
    return texts.filter(pc.greater(pc.binary_length(pc.ascii_trim_whitespace(texts)), 0))


def parse_json(text: str) -> Any:
    """Lenient, like the repairing reader: only the keys matter here."""
    for attempt in (
        text,
        re.sub(r'(":\s*)(?:-|00+)?(\s*[,}])', r"\1null\2", text.replace("\\x", "x")),
    ):
        try:
            return json.loads(attempt, strict=False, parse_int=str)
        except (ValueError, RecursionError):
            continue
    return None


def keys_of(record: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in record.items():
        yield prefix + key
        if isinstance(value, dict) and prefix.count(".") < 3 and "body" not in key.lower():
            yield from keys_of(value, f"{prefix}{key}.")


def fields_found(definition: Definition, keys: set[str]) -> set[FieldName]:
    keys = keys | {
        spelling(name) for key, name in definition.renames.items() if spelling(key) in keys
    }
    return {
        field
        for field, sources in definition.fields.items()
        if any(keys.issuperset(map(spelling, names_in(source))) for source in sources)
    }


def _is_request(definition: Definition, keys: set[str], *, strict: bool) -> bool:
    """It needs a time, and either another known field or no other keys at all."""
    if definition.prepare and definition.recognise:
        return strict or any(keys.issuperset(map(spelling, each)) for each in definition.recognise)
    found = fields_found(definition, keys)
    telling = found - {"time", "end_time", "message"}
    return bool(found & {"time", "end_time"} and (telling or len(keys) == 1))
