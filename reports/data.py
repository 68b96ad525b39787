"""Tables for other programs, as JSON and CSV."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.sql import Database, Sql, call, case, column, concat, joined, select
from gateaudit.reports.document import Table, to_text


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return str(value)


def to_json(content: Any) -> str:
    """ASCII only, so that no character in it can act on a terminal."""
    long = isinstance(content, dict) and len(content.get("callers", ())) > 10_000
    # Indenting takes the slow path of the encoder.
    return json.dumps(content, default=_plain, indent=None if long else 2) + "\n"


def json_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
    """A list with a row a line, written as it is read."""
    separator = "[\n"
    for batch in batches:
        for row in batch.to_pylist():
            finite = {
                k: None if isinstance(v, float) and not math.isfinite(v) else v
                for k, v in row.items()
            }
            yield separator + json.dumps(finite, default=_plain)
            separator = ",\n"
    yield "[]\n" if separator == "[\n" else "\n]\n"


def text_table(reader: pa.RecordBatchReader, most: int) -> tuple[str, bool]:
    """The first rows, with every value in full, and whether there are more."""
    rows: list[tuple[Any, ...]] = []
    for batch in reader:
        rows += zip(*(each.to_pylist() for each in batch[: most + 1].columns), strict=True)
        if len(rows) > most:
            break
    cells = [[None if each is None else _plain(each) for each in row] for row in rows[:most]]
    shown = [[each if each is None else str(each) for each in row] for row in cells]
    return to_text([Table(reader.schema.names, shown) if shown else "no rows"]), len(rows) > most


def csv_text(reader: pa.RecordBatchReader) -> Iterator[str]:
    names = [f"c{position}" for position in range(len(reader.schema))]
    header = pa.record_batch([[each] for each in reader.schema.names], names)
    with Database(threads=1) as database:
        for batch in itertools.chain([header], filter(len, reader)):
            batch = batch.rename_columns(names)
            cells = (_cell(each).or_else("") for each in batch.schema)
            query = select({"line": concat(joined(",", cells), "\n")}, "batch")
            text = database.arrow(query, batch=batch)[0].combine_chunks()
            yield pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "")[0].as_py()


def _cell(field: pa.Field) -> Sql:
    value, kind = column(field.name), field.type
    if pa.types.is_timestamp(kind):
        return call("strftime", value, "%Y-%m-%dT%H:%M:%S.%fZ")
    text = value.cast("VARCHAR")
    return text if pa.types.is_primitive(kind) or pa.types.is_decimal(kind) else _csv_text(text)


def _csv_text(text: Sql) -> Sql:
    """Quoted if it must be, and never a formula to a spreadsheet."""
    guarded = text.substitute(r"[\x00-\x1f\x7f-\x9f]", " ").substitute(r"^\s*[=+@-].", r"'\0")
    quoted = concat('"', guarded.replace('"', '""'), '"')
    is_plain = ~text.matches(r'^[\s=+@-]|[\x00-\x1f\x7f-\x9f",;]')
    return case([(is_plain, text), (text.matches('[",;]'), quoted)], guarded)
