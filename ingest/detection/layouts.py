"""Choosing the format that makes most sense of some records."""

import csv
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Flags, flags, has_values
from gateaudit.core.sql import Database
from gateaudit.ingest.capture.messages import own_messages
from gateaudit.ingest.detection.captures import with_captures
from gateaudit.ingest.detection.sense import Sense, fields_found, parse_json, sense_of, values_of
from gateaudit.ingest.formats.definition import TIME_FIELDS, Definition, spelling
from gateaudit.ingest.framing.tables import W3C_HEADER
from gateaudit.ingest.parse.json_records import JsonReader
from gateaudit.ingest.parse.logfmt import LOGFMT, LogfmtReader, pairs_as_json
from gateaudit.ingest.parse.reader import Layout, Reader
from gateaudit.ingest.parse.table_rows import TableReader
from gateaudit.ingest.parse.templates import Template, TemplateReader, templates_of

MOST_SAMPLED = 300
_WEIGHTS = {Sense.BARE: 0.001, Sense.PART: 0.3, Sense.WHOLE: 1}
_EXTRA_FIELDS = "its lines end in fields that were not read: pass the log_format as --log-format"
_NOT_AS_CONFIGURED = (
    "it has lines that fit no log_format of the config, so their format was detected"
)
_STAMPED = "its lines have no time, so the time at which each was collected is taken as its end"


@dataclass(frozen=True)
class Fit:
    layout: Layout
    records: int
    """How many of the sample it reads as requests."""
    sense: Sense

    @property
    def score(self) -> float:
        return self.records * _WEIGHTS[self.sense]

    @property
    def is_whole(self) -> bool:
        return self.sense == Sense.WHOLE


class LayoutFinder:
    """Threads may share one."""

    def __init__(self, formats: Sequence[Definition], database: Database) -> None:
        self.formats, self.database = formats, database
        self._first = [each for each in formats if not each.is_fallback] or formats
        others = [each for each in formats if each.is_fallback]
        self._fallback = LayoutFinder(others, database) if 0 < len(others) < len(formats) else None
        self._templates = [(each, one) for each in self._first for one in templates_of(each)]
        self._recognised = lru_cache(maxsize=1000)(self._recognise)

    def best(
        self, texts: pa.Array, stamps: pa.Array, *, without: Collection[Layout] = ()
    ) -> Fit | None:
        """`stamps` are the times that the records' wrappers gave them."""
        if not len(texts):
            return None
        fit = self._best(texts.take(spread_over(len(texts))), has_values(stamps), without)
        if fit is None and self._fallback:
            fit = self._fallback.best(texts, stamps, without=without)
            return _noted(fit, _NOT_AS_CONFIGURED) if fit else None
        return fit

    def _best(self, texts: pa.Array, has_stamps: bool, without: Collection[Layout]) -> Fit | None:
        objects = texts.filter(pc.starts_with(pc.ascii_ltrim_whitespace(texts), "{"))
        pairs = texts.filter(pc.match_substring_regex(texts, LOGFMT))
        fits = [*self._keyed(objects, _json_readers(objects), has_stamps)]
        if len(pairs):
            fits += self._keyed(pairs_as_json(self.database, pairs), (LogfmtReader(),), has_stamps)
        fits = [each for each in fits if not any(_read_alike(each.layout, e) for e in without)]
        if not any(each.records == len(texts) and each.is_whole for each in fits):
            fits += self._templated(texts, has_stamps, without)

        def explained(fit: Fit) -> float:
            return fit.score + int(own_messages(texts, fit.layout.definition).sum()) * fit.is_whole

        return max(fits, key=explained) if fits[1:] else next(iter(fits), None)

    def _keyed(
        self, objects: pa.Array, readers: tuple[Reader, ...], has_stamps: bool
    ) -> Iterator[Fit]:
        found: dict[tuple[int, bool], list[Sense]] = defaultdict(list)
        for record in map(parse_json, objects.to_pylist()):
            values = values_of(record) if isinstance(record, dict) else {}
            if not values or (known := self._recognised(frozenset([*values, *record]))) is None:
                continue
            definition, is_timed = self._first[known[0]], known[1]
            sense = sense_of(definition, values)
            if sense and (is_timed or (sense == Sense.WHOLE and (has_stamps or definition.chatty))):
                found[known].append(sense)
        for (position, is_timed), senses in found.items():
            layout = Layout(self._first[position], readers, len(readers))
            yield _timed(Fit(layout, len(senses), max(senses)), is_timed, has_stamps)

    def _recognise(self, keys: frozenset[str]) -> tuple[int, bool] | None:
        """Which of the formats has these keys, and whether one of them is a time.

        They are spellings, and for the top level also as written: `reqId` is not `req.id`.
        """
        is_chosen = len(self._first) == 1
        for position, definition in enumerate(self._first):
            marks = definition.recognise
            is_marked = any(keys.issuperset(map(spelling, each)) for each in marks)
            is_marked &= not definition.halves or definition.halves.id[-1] in keys
            if definition.prepare and is_marked:
                return position, True
            needs_mark = definition.prepare or (marks and (definition.generic or not is_chosen))
            if (definition.templates and not marks) or (needs_mark and not is_marked):
                continue
            found = fields_found(definition, keys)
            is_timed = not found.isdisjoint(TIME_FIELDS)
            if found - {*TIME_FIELDS, "message"} or (
                is_timed and len(set(map(spelling, keys))) == 1
            ):
                return position, is_timed
        return None

    def _templated(
        self, texts: pa.Array, has_stamps: bool, without: Collection[Layout]
    ) -> Iterator[Fit]:
        """A template that a line goes on after is used only for lines that none fits exactly."""

        def matches(template: Template, **options: Any) -> Flags:
            return flags(pc.match_substring_regex(texts, template.regex(**options)))

        used = {each.readers[-1] for each in without if each.readers}
        loose = {
            (position, TemplateReader(template, extra_fields=True)): found
            for position, (_, template) in enumerate(self._templates)
            if (found := matches(template, extra_fields=True, raw_quotes=True)).any()
        }
        exact = {
            (position, replace(reader, extra_fields=False)): matches(
                reader.template, extra_fields=False
            )
            for position, reader in loose
        }
        is_exact = np.any([*exact.values(), np.zeros(len(texts), bool)], axis=0)
        choices = exact | {choice: found & ~is_exact for choice, found in loose.items()}
        counts = {key: int(found.sum()) for key, found in choices.items() if key[1] not in used}
        if not any(counts.values()):
            return
        position, reader = max(counts, key=lambda each: (counts[each], len(each[1].template.names)))
        definition = self._templates[position][0]
        # The lines of its kin count too, since they will be read after it.
        matching = int(np.any([*loose.values()], axis=0).sum())
        goes_on = choices[position, reader] & matches(reader.template, extra_fields=True)
        names = reader.template.names
        quick = [replace(reader, by_splitting=True)] if reader.template.can_be_split else []
        notes = (_EXTRA_FIELDS,) if reader.extra_fields and goes_on.any() else ()
        layout = Layout(definition, (*quick, reader), len(quick) + 1, notes, width=len(names))
        is_timed = not fields_found(definition, set(map(spelling, names))).isdisjoint(TIME_FIELDS)
        fit = Fit(with_captures(layout, texts, names), matching, Sense.WHOLE)
        yield _timed(fit, is_timed, has_stamps)

    def table(self, header: str, rows: Sequence[str]) -> Fit | None:
        for reader in table_readers(header, rows):
            known = self._recognised(frozenset(map(spelling, reader.columns)))
            if len(reader.columns) > 1 and known and known[1]:
                definition = self._first[known[0]]
                short = () if header.startswith(W3C_HEADER) else (replace(reader, short_rows=True),)
                senses = [
                    sense_of(definition, values_of(dict(zip(reader.columns, cells, strict=False))))
                    for cells in (cells_of(each, reader.delimiter) for each in rows)
                ]
                sense = max(senses, default=Sense.BARE)
                layout = Layout(definition, (reader, *short), 1, is_table=True)
                return Fit(layout, len(rows), sense) if sense else None
        return self._fallback.table(header, rows) if self._fallback else None


def spread_over(count: int) -> pa.Array:
    """The positions of a sample that reaches from the first record to the last."""
    return pa.array(np.linspace(0, count - 1, min(count, MOST_SAMPLED)).round().astype(np.int64))


def table_readers(line: str, after: Sequence[str]) -> Iterator[TableReader]:
    """The line as a table's header, under each delimiter that it has, the commonest first."""
    line = line.lstrip("\ufeff")
    if line.startswith(W3C_HEADER):
        delimiter = "\t" if any("\t" in each for each in after) else " "
        yield TableReader(tuple(line.split()[1:]), delimiter)
    elif not line.lstrip().startswith(("{", "[")):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            yield TableReader(cells_of(line, delimiter), delimiter)


def cells_of(line: str, delimiter: str) -> tuple[str, ...]:
    line = line[: csv.field_size_limit() - 1].replace("\r", " ")
    return tuple(each.strip(' "') for each in next(csv.reader([line], delimiter=delimiter), []))


def _json_readers(objects: pa.Array) -> tuple[Reader, ...]:
    needs_repair = pc.match_substring_regex(objects, r"(?:^|[^\\])\\x[0-9A-F]{2}")
    return (JsonReader(), JsonReader(repair=True))[needs_repair.false_count == 0 :]


def _read_alike(one: Layout, other: Layout) -> bool:
    return one.definition == other.definition and one.readers[-1:] == other.readers[-1:]


def _timed(fit: Fit, is_timed: bool, has_stamps: bool) -> Fit:
    """Without any time it is the last resort, so that each line is rejected for that reason."""
    if is_timed:
        return fit
    if not has_stamps:
        return replace(fit, sense=Sense.BARE)
    return _noted(replace(fit, layout=replace(fit.layout, stamped=True)), _STAMPED)


def _noted(fit: Fit, note: str) -> Fit:
    return replace(fit, layout=replace(fit.layout, notes=(*fit.layout.notes, note)))
