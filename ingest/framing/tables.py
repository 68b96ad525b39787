"""Rows of CSV and Parquet files as records."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gateaudit.core.arrays import flags
from gateaudit.core.sql import Database
from gateaudit.ingest.framing.records import (
    MAX_RECORD_BYTES,
    Mark,
    Records,
    join_records,
    placeholder,
    records,
    replaced,
)

PARQUET_MAGIC = b"PAR1"
W3C_HEADER = "#Fields:"
_TIME = r"\d:\d\d|\d{9}"


def table_rows(
    batches: Iterable[Records],
    header: str,
    header_line: int,
    delimiter: str,
    is_header: Callable[[str], bool],
) -> Iterator[Records]:
    """Joins rows whose quoted cells span lines. Marks header rows, titles and comments."""
    for batch in _join_quoted(batches, delimiter, header.count(delimiter)):
        texts, marks = batch["text"], batch["mark"].to_numpy()
        empty_or_comment = rf'^[\s"{re.escape(delimiter)}]*$|^#'
        is_later = batch["line"].to_numpy() > header_line
        is_title = ~is_later
        if is_title.any():
            # Rows stand above the header where files were cut and joined.
            is_wide = pc.count_substring(texts, delimiter).to_numpy() >= header.count(delimiter)
            is_title &= ~(is_wide & flags(pc.match_substring_regex(texts, _TIME)))
        skipped = is_title | flags(pc.match_substring_regex(texts, empty_or_comment))
        marks = np.where(skipped & (marks != Mark.TOO_LONG), Mark.SKIPPED, marks)
        # Files that were joined end to end have a header row each. No header holds a time.
        timeless = is_later & ~flags(pc.match_substring_regex(texts, rf"{_TIME}|^\s*$"))
        for position in np.flatnonzero(timeless & (batch["mark"].to_numpy() != Mark.OPEN)):
            if is_header(texts[position].as_py()):
                marks[position] = Mark.HEADER
        yield replaced(batch, "mark", marks)


def mark_directives(batches: Iterable[Records]) -> Iterator[Records]:
    """In a W3C log, `#Fields` names the columns from there on. Other directives say nothing."""
    for batch in batches:
        marks = batch["mark"].to_numpy().copy()
        for at in np.flatnonzero(flags(pc.starts_with(batch["text"], "#"))).tolist():
            is_header = batch["text"][at].as_py().startswith(W3C_HEADER)
            # A header that is still being written must be read again.
            marks[at] = marks[at] or (Mark.HEADER if is_header else Mark.SKIPPED)
        yield replaced(batch, "mark", marks)


def _join_quoted(batches: Iterable[Records], delimiter: str, delimiters: int) -> Iterator[Records]:
    held: list[Records] = []
    for batch in batches:
        batch = pa.concat_batches([*held, batch])
        texts, held = batch["text"], []
        odd = np.flatnonzero(pc.count_substring(texts, '"').to_numpy() % 2)
        opens_cell = rf'(?:^|{re.escape(delimiter)})"(?:[^"]|"")*$'
        opening = flags(pc.match_substring_regex(texts.take(odd), opens_cell))
        continues = np.zeros(len(batch), bool)
        closed = -1
        for position in np.flatnonzero(opening):
            start = odd[position]
            end = odd[position + 1] if position + 1 < len(odd) else len(batch)
            if start <= closed or _holds_a_row(texts[start + 1 : end], delimiter, delimiters):
                continue
            if end < len(batch):
                continues[start:end], closed = True, end
            elif batch[start:].nbytes <= MAX_RECORD_BYTES:
                batch, held, continues = batch[:start], [batch[start:]], continues[:start]
        yield join_records(batch, continues, "\r")
    yield from held


def _holds_a_row(lines: pa.Array, delimiter: str, delimiters: int) -> bool:
    """If one of these lines is a whole row, the open quote above them is from a torn row."""
    most = pc.max(pc.count_substring(lines, delimiter)).as_py() or 0
    return bool(most >= max(delimiters, 2))


def read_parquet(opened: Callable[[], IO[bytes]], database: Database) -> Iterator[Records]:
    """Each row as a JSON object. Its `line` is its number."""
    line = 1
    try:
        with opened() as source, pq.ParquetFile(source) as file:
            for rows in file.iter_batches(batch_size=8192):
                query = "SELECT to_json(parquet_row) FROM parquet_row"
                table = database.arrow(query, parquet_row=rows)
                texts = table[0].combine_chunks().cast(pa.large_string())
                yield records(np.arange(line, line + len(texts)), texts)
                line += len(texts)
    except (OSError, pa.ArrowException):
        yield placeholder(line, Mark.CUT_DOCUMENT)
