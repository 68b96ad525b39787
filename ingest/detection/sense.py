"""Whether a record with named fields is a request: its method must be a method, and so on."""

import json
import re
from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import Any

from gateaudit.ingest.formats.definition import Definition, FieldName, spelling
from gateaudit.ingest.parse.variables import names_in

_FORMS: dict[FieldName, re.Pattern[str]] = {
    "method": re.compile(r"(?i)\s*(?:get|head|post|put|patch|delete|options|connect|trace)\s*"),
    # Collectors call the file that they read `path`.
    "path": re.compile(r"(?!.*[._]log(?:\.\d+)?$)\s*(?:/|\*|\w+://).*"),
    "status": re.compile(r"\s*[1-5]\d\d(?:\D.*)?"),
    "request": re.compile(r"\s*[A-Z]+ +(?:/|\*|\w+://).*"),
}


class Sense(IntEnum):
    NONE = 0
    """It is a message, or a wrapper around something else."""
    BARE = 1
    """It has no method, path or status, as a list of calls and their callers may not."""
    PART = 2
    WHOLE = 3


def sense_of(definition: Definition, values: dict[str, Any]) -> Sense:
    """`values` are by the spelling of their keys."""
    if definition.prepare:
        return Sense.WHOLE
    values = values | {
        spelling(name): values[spelling(key)]
        for key, name in definition.renames.items()
        if spelling(key) in values
    }

    def holds(field: FieldName, source: str) -> bool:
        names = names_in(source)
        found = [values.get(spelling(each)) for each in names]
        if names != [source]:
            return None not in found
        return _FORMS[field].fullmatch(str(found[0])) is not None

    valid = {f for f in _FORMS if any(holds(f, each) for each in definition.fields.get(f, ()))}
    if "request" in valid:
        valid = valid - {"request"} | {"method", "path"}
    if len(valid) == 3 or (valid and not definition.generic):
        return Sense.WHOLE
    if valid:
        return Sense.PART
    has_message = any(values.get(spelling(each)) for each in definition.fields.get("message", ()))
    return Sense.NONE if has_message else Sense.BARE


def fields_found(definition: Definition, keys: Collection[str]) -> set[FieldName]:
    """The fields that have a source among these spellings."""
    renamed = (spelling(name) for key, name in definition.renames.items() if spelling(key) in keys)
    known = {*keys, *renamed}
    return {
        field
        for field, sources in definition.fields.items()
        if any(known.issuperset(map(spelling, names_in(source))) for source in sources)
    }


def values_of(record: dict[str, Any]) -> dict[str, Any]:
    """Its values at every level, by the spelling of their dotted keys."""
    return {spelling(key): value for key, value in reversed(list(_nested(record, "")))}


def _nested(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        yield prefix + key, value
        if isinstance(value, dict) and prefix.count(".") < 3 and "body" not in key.lower():
            yield from _nested(value, f"{prefix}{key}.")


def parse_json(text: str) -> Any:
    """Lenient, like the repairing reader: only the keys and a few values matter here."""
    try:
        return json.loads(text, strict=False, parse_int=str)
    except (ValueError, RecursionError):
        mended = re.sub(r'(":\s*)(?:-|00+)?(\s*[,}])', r"\1null\2", text.replace("\\x", "x"))
        return parse_json(mended) if mended != text else None
