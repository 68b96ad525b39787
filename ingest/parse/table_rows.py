"""Rows of CSV, TSV and W3C files, with the header's names as variables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from gateaudit.ingest.formats.definition import Definition, spelling
from gateaudit.ingest.parse.json_records import JsonScan
from gateaudit.ingest.parse.reader import Scan
from gateaudit.ingest.sql import Connection, Steps, literal, substitute


@dataclass(frozen=True)
class TableReader:
    columns: tuple[str, ...]
    delimiter: str
    short_rows: bool = False
    """Accept rows that lack their last cells, as spreadsheets write them when they are empty."""

    def scan(self, cursor: Connection, texts: pa.Array, definition: Definition) -> Scan:
        scan = _TableScan(texts, self)
        groups = (*definition.request_headers, *definition.response_headers)
        containers = {spelling(each.prefix) for each in groups if each.prefix.endswith(".")}
        if not containers & set(map(spelling, self.columns)):
            return scan
        # Headers come as JSON in a cell, so the row is read as JSON.
        steps = Steps()
        readable, cells = scan.bind(steps, scan.names)
        pairs = ", ".join(f"{literal(n)}, {c}" for n, c in zip(scan.names, cells, strict=True))
        row = steps.select({"row": f"CASE WHEN {readable} THEN json_object({pairs}) END"}, "texts")
        cursor.register("texts", pa.table({"text": texts}))
        return JsonScan(cursor, cursor.sql(row).to_arrow_table()[0].combine_chunks(), definition)


class _TableScan(Scan):
    def __init__(self, texts: pa.Array, reader: TableReader) -> None:
        super().__init__(texts, list(dict.fromkeys(filter(None, reader.columns))))
        self._reader = reader

    def bind(self, steps: Steps, names: Sequence[str]) -> tuple[str, list[str]]:
        columns, delimiter = self._reader.columns, self._reader.delimiter
        sign = re.escape(delimiter)
        cell = rf'(?: *"(?:[^"]|"")*" *|[^{sign}]*){sign}'
        # Each cell keeps its delimiter, so that empty ones match too.
        quoted = f"regexp_extract_all(text || {literal(delimiter)}, {literal(cell)})"
        cells = steps.let(
            f"CASE WHEN contains(text, '\"') THEN list_transform({quoted}, lambda c: c[:-2]) "
            f"ELSE string_split(text, {literal(delimiter)}) END"
        )
        count = len(columns)
        least = (count + 1) // 2 if self._reader.short_rows else count
        nothing_more = f"len({cells}) <= {count} OR array_to_string({cells}[{count + 1}:], '') = ''"
        readable = f"len({cells}) >= {least} AND ({nothing_more}) AND NOT {_torn(cells)}"
        values = [steps.let(f"trim({cells}[{columns.index(name) + 1}])") for name in names]
        values = [steps.let(_unquoted(each)) for each in values]
        return readable, list(map(_with_decimal_point, values)) if delimiter == ";" else values


def _torn(cells: str) -> str:
    return f"""({cells}[-1] ^@ '"' AND NOT rtrim({cells}[-1]) LIKE '"%"')"""


def _unquoted(cell: str) -> str:
    return f"""CASE WHEN {cell} LIKE '"%"' THEN replace({cell}[2:-2], '""', '"') ELSE {cell} END"""


def _with_decimal_point(cell: str) -> str:
    """Spreadsheets separate by semicolons exactly where the comma is the decimal sign."""
    pointed = substitute(cell, r"^(\d+),(\d+)$", r"\1.\2")
    return f"CASE WHEN contains({cell}, ',') THEN {pointed} ELSE {cell} END"
