"""What to tell the user about a file that no format fits. Never its text: only names and counts."""

import re
from collections.abc import Sequence

from gateaudit.ingest.detection.layouts import table_readers
from gateaudit.ingest.detection.sense import fields_found, parse_json, values_of
from gateaudit.ingest.detection.wrapping import LINES, first_records
from gateaudit.ingest.formats.definition import Definition, built_in, spelling
from gateaudit.ingest.framing.records import MAX_RECORD_BYTES
from gateaudit.ingest.parse.templates import Template, templates_of

_ERROR_LOG = r"\d{4}/\d\d/\d\d [\d:]+ \[\w+\] \d+#\d+|\[\w{3} \w{3} [\d: .]+\] \[[\w:]+\]"
_MAPPING = "write a mapping file, such as `time: YOUR_FIELD`, and pass it as --log-format"
_TEMPLATE = "pass your nginx log_format or Apache LogFormat as --log-format"


def holds_no_requests(head: bytes, formats: Sequence[Definition]) -> bool:
    """Blank, or an empty export."""
    lines = first_records(LINES, head)["text"][:20].to_pylist()
    keys = "|".join(["events", "logEvents", *(each.envelope for each in formats if each.envelope)])
    empty_export = rf'\s*(\[\s*\]\s*)?$|\s*\{{[^\[]*"({keys})"\s*:\s*\[\s*\]'
    return len(head) < MAX_RECORD_BYTES and bool(re.match(empty_export, "".join(lines)))


def is_error_log(head: bytes) -> bool:
    return re.match(_ERROR_LOG.encode(), head) is not None


def is_first_line_unfinished(head: bytes) -> bool:
    """A log that has only just been started: part of a line that begins as records do."""
    starts = rb'\{ ?"[^\n]*[^}\s]|[\da-f.:]{3,45}( [ -~]*)?'
    return len(head) < 1 << 16 and re.fullmatch(starts, head) is not None


def why_unknown(head: bytes, formats: Sequence[Definition]) -> str:
    lines = first_records(LINES, head[: 1 << 16])["text"][:50].to_pylist()
    text = "".join(lines)
    if len(re.findall(r"[\x00-\x08\x0e-\x1a\ufffd]", text)) > len(text) / 20:
        return "this is binary data, not a text, gzip, zstd or Parquet log"
    if len(head) >= MAX_RECORD_BYTES:
        return f"its first line is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
    if is_error_log(head):
        return "this is a server's error log; give the access log"
    chosen = len(formats) != len(built_in())
    start = f"no line matches {formats[0].name}" if chosen else "unknown log format"
    closest, remedy = _closest(lines, list(built_in().values()))
    return f"{start}; the closest is {closest}. To read it, {remedy} (see `gateaudit formats`)"


def _closest(lines: list[str], formats: Sequence[Definition]) -> tuple[str, str]:
    records = [each for each in map(parse_json, lines) if isinstance(each, dict)]
    names = [key for record in records for key in values_of(record)]
    names = names or [each for one in table_readers(lines[0], []) for each in one.columns]
    keys = set(map(spelling, names))
    best = max(reversed(formats), key=lambda each: len(fields_found(each, keys)))
    if records or lines[0].lstrip()[:2] in ("{", "[", "[{") or fields_found(best, keys):
        remedy = f"{_MAPPING}; if a field holds whole lines, {_TEMPLATE}"
        return f"{best.name}, but its time field or request fields are missing", remedy
    fits = [(each, _fit(one, lines[0])) for each in formats for one in templates_of(each)]
    best, fields = max(fits, key=lambda each: each[1])
    name = best.name if fields > 2 else "combined"
    return name, f"{_TEMPLATE}; for JSON or CSV, {_MAPPING}"


def _fit(template: Template, line: str) -> int:
    """How much of the template's punctuation the line has, in order."""
    position = found = 0
    for mark in "".join(template.pieces[::2]).replace(" ", ""):
        if (at := line.find(mark, position)) < 0:
            return found - 1
        position, found = at + 1, found + 1
    return found
