"""Searching a file's first bytes for the wrappers under which its records make most sense."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from gateaudit.core.sql import Database
from gateaudit.ingest.capture.messages import neighbours_messages, own_messages
from gateaudit.ingest.detection.frames import frames_of
from gateaudit.ingest.detection.layouts import (
    Fit,
    LayoutFinder,
    cells_of,
    spread_over,
    table_readers,
)
from gateaudit.ingest.detection.likeness import likeness
from gateaudit.ingest.detection.sense import Sense, parse_json
from gateaudit.ingest.detection.tables import as_objects, table_wrapping
from gateaudit.ingest.detection.unknown import is_error_log
from gateaudit.ingest.detection.wrapping import (
    LINES,
    Detected,
    Layer,
    Wrapping,
    first_records,
    with_text,
)
from gateaudit.ingest.formats.definition import Definition, built_in
from gateaudit.ingest.framing.exports import LineField, line_fields
from gateaudit.ingest.framing.prefixes import PREFIXES
from gateaudit.ingest.framing.records import Mark, Records, placeholder
from gateaudit.ingest.framing.tables import W3C_HEADER
from gateaudit.ingest.parse.reader import Layout
from gateaudit.ingest.parse.table_rows import TableReader

_FIRST_LOOK_BYTES = 1 << 16
_TITLE_LINES = 20
_MOST_LAYERS = 5
_MOST_FIELD_LAYERS = 3
_MOST_REMEMBERED = 1000
# Splunk adds fields of its own, such as the collector's `host`, that could pass for a request's.
_RAW_LINE = "_raw"


@dataclass(frozen=True)
class _Found:
    fit: Fit
    wrapping: Wrapping
    share: float
    """Of the sample that it reads as requests."""


class Detector:
    def __init__(self, formats: Sequence[Definition], database: Database) -> None:
        self.finder = LayoutFinder(formats, database)
        self._last_wrapping = LINES
        self._known: dict[Hashable, Detected] = {}

    def detect(self, head: bytes) -> Detected | None:
        """`head` is the file's first megabyte or two."""
        start = head[:_FIRST_LOOK_BYTES]
        if known := self._known.get(likeness(self._last_wrapping, start)):
            return known
        found = self._search(start) or (self._search(head) if head != start else None)
        if found is None:
            return None if is_error_log(head) else self._only_messages(head)
        detected = Detected(found.fit.layout, found.wrapping)
        if found.share > 0.9 and (key := likeness(found.wrapping, start)):
            self._last_wrapping = found.wrapping
            if len(self._known) < _MOST_REMEMBERED:
                self._known[key] = detected
        return detected

    def _search(self, head: bytes) -> _Found | None:
        lines = first_records(LINES, head)
        frames = frames_of(lines["text"], head, self.finder.formats, self.finder.database)
        searches = (self._unwrapped(each, first_records(each, head)) for each in frames)
        return self._w3c(lines) or next(filter(None, searches), None) or self._table(head)

    def inside(self, wrapping: Wrapping, batch: Records) -> Detected | None:
        """For records that are not cut from bytes."""
        found = self._unwrapped(wrapping, batch)
        return Detected(found.fit.layout, found.wrapping) if found else None

    def _only_messages(self, head: bytes) -> Detected | None:
        """A gateway that has started and not yet served. Later lines are detected one by one."""
        lines = first_records(LINES, head)
        # Where any line may be a message, messages do not show which format it is.
        gateways = [each for each in self.finder.formats if not each.chatty]
        for wrapping in frames_of(lines["text"], head, self.finder.formats, self.finder.database):
            batch = _sample(first_records(wrapping, head))
            for layer in (None, *self._prefixes(batch), *self._fields(wrapping, batch)):
                texts = (layer.unwrap(batch, stamps=False) if layer else batch)["text"]
                for definition in gateways if len(texts) else ():
                    own = own_messages(texts, definition)
                    if own.any() and (own | neighbours_messages(texts)).all():
                        inner = wrapping.around(layer) if layer else wrapping
                        return Detected(Layout(definition, (), 0), inner)
        return None

    def _unwrapped(self, wrapping: Wrapping, batch: Records) -> _Found | None:
        """The best reading of these records, as they are or inside further layers."""
        best = None
        for found in filter(None, self._readings(wrapping, _sample(batch))):
            best = found if best is None or found.fit.score > best.fit.score else best
            if best.share >= 1 and best.fit.is_whole:
                break
        return best

    def _readings(self, wrapping: Wrapping, batch: Records) -> Iterator[_Found | None]:
        """The likeliest first, since that wins a tie."""

        def inside(layer: Layer) -> _Found | None:
            inner = with_text(layer.unwrap(batch, stamps=True))
            found = self._unwrapped(wrapping.around(layer), inner)
            is_bare = found and found.fit.sense == Sense.BARE and not found.fit.layout.width
            return None if is_bare and isinstance(layer, LineField) else found

        if not len(batch):
            return
        fields = self._fields(wrapping, batch)
        yield from (inside(each) for each in fields if each.key == _RAW_LINE)
        fit = self.finder.best(batch["text"], batch["stamp"])
        bare = [_Found(fit, wrapping, fit.records / len(batch))] if fit else []
        # The first variable of a user's template may take in a prefix, and still match.
        is_strict = fit is not None and fit.layout.definition.name in built_in()
        yield from bare if is_strict else []
        yield from map(inside, self._prefixes(batch) if len(wrapping.layers) < _MOST_LAYERS else [])
        yield from [] if is_strict else bare
        # An object inside a request, such as its call to a backend, is not the request.
        is_request = fit is not None and fit.sense >= Sense.PART
        yield from (inside(each) for each in fields if not (is_request and each.holds == "object"))

    def _prefixes(self, batch: Records) -> list[Layer]:
        """Those that any of the records has."""
        texts = batch["text"]
        return [e for e in PREFIXES if pc.match_substring_regex(texts, e.pattern).true_count]

    def _fields(self, wrapping: Wrapping, batch: Records) -> list[LineField]:
        if sum(isinstance(each, LineField) for each in wrapping.layers) >= _MOST_FIELD_LAYERS:
            return []
        texts = batch["text"][:_TITLE_LINES].to_pylist()
        parsed = (parse_json(each) for each in texts if each.lstrip().startswith("{"))
        objects = [each for each in parsed if isinstance(each, dict)]
        is_json = 2 * len(objects) >= len(texts)
        return list(line_fields(objects, self.finder.database)) if is_json else []

    def _w3c(self, lines: Records) -> _Found | None:
        """Rows above the first `#Fields` line, as in a file's tail, are read by a usual one."""
        texts = lines["text"]
        at = pc.index(pc.starts_with(texts, W3C_HEADER), True).as_py()
        if at < 0 or not (
            fit := self.finder.table(texts[at].as_py(), texts[at + 1 :][:5].to_pylist())
        ):
            return None
        above = lines[:at].filter(pc.invert(pc.starts_with(texts[:at], "#")))
        definition = fit.layout.definition.model_copy(update={"has_directives": True})
        layout = replace(fit.layout, definition=definition)
        if len(above):
            usual = self.finder.best(above["text"], above["stamp"])
            is_w3c = usual is not None and usual.layout.definition.has_directives
            layout = usual.layout if usual and is_w3c else replace(layout, readers=())
        return _Found(replace(fit, layout=layout), LINES, float(not len(above)))

    def _table(self, head: bytes) -> _Found | None:
        first = next(LINES.records([head], stamps=False), placeholder(1, Mark.PLAIN))
        lines = first["text"][: 2 * _TITLE_LINES].to_pylist()
        for number, header in enumerate(lines[:_TITLE_LINES], 1):
            if found := self._under_header(header, number, lines[number:], head):
                return found
        return None

    def _under_header(self, header: str, line: int, rows: list[str], head: bytes) -> _Found | None:
        fit = self.finder.table(header, rows)
        reader = fit.layout.readers[0] if fit else next(table_readers(header, rows), None)
        if not isinstance(reader, TableReader) or (not fit and not _is_header(reader, rows)):
            return None
        table = table_wrapping(header, line, reader.delimiter, self.finder)
        if not (fit and fit.is_whole) or _RAW_LINE in reader.columns:
            objects = as_objects(table, reader, self.finder.database)
            found = self._unwrapped(objects, first_records(objects, head))
            if found and found.wrapping.layers:
                return found
        return _Found(fit, table, 1) if fit else None


def _is_header(reader: TableReader, rows: list[str]) -> bool:
    """It has only short names, and the row below has as many cells, and a time."""
    are_names = not any(re.search(r"\d:\d|.{100}|^sep=", each) for each in reader.columns)
    below = next(filter(str.strip, rows), "")
    fits = len(cells_of(below, reader.delimiter)) == len(reader.columns)
    return any(reader.columns) and are_names and fits and bool(re.search(r"\d:\d|\d{9}", below))


def _sample(batch: Records) -> Records:
    return batch.take(spread_over(len(batch)))
