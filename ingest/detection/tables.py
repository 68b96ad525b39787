"""Finding a table's header, and so its format or the column that holds its lines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from gateaudit.core.arrays import flags
from gateaudit.core.sql import Database
from gateaudit.ingest.detection.layouts import LayoutFinder, table_readers
from gateaudit.ingest.detection.wrapping import Wrapping
from gateaudit.ingest.formats.definition import spelling
from gateaudit.ingest.framing.lines import read_lines
from gateaudit.ingest.framing.records import Mark, Records, marks_of, replaced
from gateaudit.ingest.framing.tables import table_rows
from gateaudit.ingest.parse.reader import Layout
from gateaudit.ingest.parse.table_rows import TableReader


def table_wrapping(header: str, line: int, delimiter: str, finder: LayoutFinder) -> Wrapping:
    @cache
    def is_header(text: str) -> bool:
        """One that fits no format still counts if it repeats names, so its rows are rejected."""
        known, names = (set(map(spelling, re.split(r"[,;\t|]", each))) for each in (header, text))
        return len(known & names - {""}) > 1 or finder.table(text, []) is not None

    def frame(chunks: Iterable[bytes], stamps: bool) -> Iterator[Records]:
        return table_rows(read_lines(chunks), header, line, delimiter, is_header)

    return Wrapping(frame, "a table")


def as_objects(table: Wrapping, reader: TableReader, database: Database) -> Wrapping:
    """The table's rows as JSON, in which a line is then found as in any other export."""

    def frame(chunks: Iterable[bytes], stamps: bool) -> Iterator[Records]:
        own = reader
        for batch in table.frame(chunks, stamps):
            for header, part in parts_by_header(batch):
                own = next(table_readers(header, []), own) if header else own
                texts = own.as_json(database, part["text"]).cast(pa.large_string())
                is_torn = flags(texts.is_null()) & (part["mark"].to_numpy() == Mark.PLAIN)
                part = replaced(part, "mark", np.where(is_torn, Mark.NOT_WRAPPED, part["mark"]))
                yield replaced(part, "text", texts.fill_null(""))

    return replace(table, frame=frame)


def parts_by_header(batch: Records) -> Iterator[tuple[str | None, Records]]:
    """The batch cut before each header row. The first part goes on under the header before it."""
    starts = [each.start() for each in re.finditer(bytes([Mark.HEADER]), marks_of(batch))]
    for start, end in zip([None, *starts], [*starts, len(batch)], strict=True):
        if end > (start or 0):
            header = None if start is None else batch["text"][start].as_py()
            yield header, batch[start:end] if starts else batch


class HeaderLayouts:
    """The layout that each header row gives. Rows under an unknown one have no reader."""

    def __init__(self, finder: LayoutFinder) -> None:
        self._finder = finder
        self._known: dict[tuple[str, bool], Layout | None] = {}

    def under(self, header: str, part: Records, before: Layout) -> Layout:
        rows = part["text"][1:3].to_pylist()
        key = header, any("\t" in each for each in rows)
        if key not in self._known:
            fit = self._finder.table(header, rows)
            self._known[key] = fit.layout if fit else None
        return self._known[key] or replace(before, readers=(), is_table=True)
