"""Lines of `key=value` pairs. They are rewritten as JSON, and read as that."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from gateaudit.core.sql import Database, Sql, call, concat, mapped, when
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.parse.json_records import JsonReader, rewritten
from gateaudit.ingest.parse.reader import TEXT, Scan

_KEY = r"[A-Za-z_@][\w.@/#-]*"
LOGFMT = rf"^ *{_KEY}="
# Ruby writes a time with its spaces and without quotes.
_TIME = r"\d{4}-\d\d-\d\d \d\d:[\d:.]+(?: [+-]\d{4}| UTC)?"
_PAIR = rf'(?:^| )({_KEY}=(?:"(?:[^"\\]|\\.)*"|{_TIME}|[^ ]*))'


@dataclass(frozen=True)
class LogfmtReader:
    misfit: ClassVar[str] = "is not a list of key=value pairs"

    def scan(self, database: Database, texts: pa.Array, definition: Definition) -> Scan:
        return JsonReader().scan(database, pairs_as_json(database, texts), definition)


def pairs_as_json(database: Database, texts: pa.Array) -> pa.Array:
    members = mapped(TEXT.extract_all(_PAIR), _member).join(",").or_else("")
    return rewritten(database, texts, when(TEXT.matches(LOGFMT), concat("{", members, "}")))


def _member(pair: Sql) -> Sql:
    value = call("substr", pair, call("instr", pair, "=") + 1)
    is_quoted = value.like('"%"')
    text = call("to_json", when(is_quoted, value.items(2, -2), value)).cast("VARCHAR")
    as_json = when(is_quoted & call("json_valid", value), value, text)
    return concat('"', pair.part("=", 1), '":', as_json)
