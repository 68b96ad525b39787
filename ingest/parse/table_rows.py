"""Rows of CSV, TSV and W3C files, with the header's names as variables."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from gateaudit.core.sql import Database, Sql, call, concat, mapped, private, when
from gateaudit.ingest.formats.definition import Definition, spelling
from gateaudit.ingest.parse.json_records import JsonReader, rewritten
from gateaudit.ingest.parse.reader import TEXT, Bound, Scan


@dataclass(frozen=True)
class TableReader:
    columns: tuple[str, ...]
    delimiter: str
    short_rows: bool = False
    """Accept rows that lack their last cells, as spreadsheets write them when they are empty."""
    misfit: ClassVar[str] = "has more or fewer cells than its header"

    def scan(self, database: Database, texts: pa.Array, definition: Definition) -> Scan:
        groups = (*definition.request_headers, *definition.response_headers)
        containers = {spelling(each.prefix) for each in groups if each.prefix.endswith(".")}
        # Headers come as JSON in a cell, and `prepare` works on JSON.
        if definition.prepare or containers & set(map(spelling, self.columns)):
            return JsonReader().scan(database, self.as_json(database, texts), definition)
        return _TableScan(texts, self)

    def as_json(self, database: Database, texts: pa.Array) -> pa.Array:
        """An object for each row, or NULL if its cells do not fit the header."""
        scan = _TableScan(texts, self)
        bound = scan.bind(scan.names)
        pairs = zip(map(private, scan.names), bound.values, strict=True)
        row = when(bound.readable, call("json_object", *itertools.chain(*pairs)))
        return rewritten(database, texts, row)


class _TableScan(Scan):
    def __init__(self, texts: pa.Array, reader: TableReader) -> None:
        super().__init__(texts, list(dict.fromkeys(filter(None, reader.columns))))
        self._reader = reader

    def bind(self, names: Sequence[str]) -> Bound:
        columns, delimiter = self._reader.columns, self._reader.delimiter
        sign = re.escape(delimiter)
        # Each cell is matched with its delimiter, so that empty ones match too.
        quoted = concat(TEXT, delimiter).extract_all(rf'(?: *"(?:[^"]|"")*" *|[^{sign}]*){sign}', 0)
        quoted = mapped(quoted, lambda cell: cell.items(1, -2))
        cells = when(TEXT.contains('"'), quoted, TEXT.split(delimiter)).shared()
        count, found = len(columns), call("len", cells)
        least = (count + 1) // 2 if self._reader.short_rows else count
        nothing_more = (found <= count) | call("array_to_string", cells.items(count + 1), "").eq("")
        readable = (found >= least) & nothing_more & ~_is_torn(cells.item(-1))
        values = [_trimmed(cells.item(columns.index(name) + 1).shared()) for name in names]
        values = [_unquoted(each).shared() for each in values]
        values = list(map(_with_decimal_point, values)) if delimiter == ";" else values
        return Bound({"text": self.texts}, readable, values)


def _trimmed(cell: Sql) -> Sql:
    """`trim` knows every kind of space, which makes it slow."""
    is_ascii = call("length", cell).eq(cell.size())
    is_bare = is_ascii & ~cell.starts_with(" ") & ~cell.ends_with(" ")
    return when(is_bare, cell, call("trim", cell)).shared()


def _is_torn(cell: Sql) -> Sql:
    return cell.starts_with('"') & ~call("rtrim", cell).like('"%"')


def _unquoted(cell: Sql) -> Sql:
    return when(cell.like('"%"'), cell.items(2, -2).replace('""', '"'), cell)


def _with_decimal_point(cell: Sql) -> Sql:
    """Spreadsheets separate by semicolons exactly where the comma is the decimal sign."""
    return when(cell.contains(","), cell.substitute(r"^(\d+),(\d+)$", r"\1.\2"), cell)
