"""HAProxy logs captured headers as `{a|b} {c|d}`, without their names."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.errors import InputError
from gateaudit.core.headers import header_key
from gateaudit.ingest.formats.definition import Definition
from gateaudit.ingest.parse.reader import Layout
from gateaudit.ingest.parse.variables import capture_counts

_TOKEN = re.compile(
    r"(?i:bearer|basic|token) \S+|eyJ[\w.-]+|(?=[\w+/=-]{8,}$)"
    r"(?!\w+/\D*$|[A-Za-z-]+/\d\d?$)(?:.*_.*|.*(?=[A-Za-z]*\d)[A-Za-z0-9]{8}.*|(?:key|tok|[sp]k)\w*-.*)"
)
_NEVER_KEYS = ("host", "content-type", "origin", "x-forwarded-for")


def with_captures(layout: Layout, texts: pa.Array, variables: Collection[str]) -> Layout:
    """Checks the names that a mapping gives. With none, looks for the API key among the values."""
    definition = layout.definition
    named = bool(definition.request_captures or definition.response_captures)
    groups = pc.extract_regex(
        texts, r" \{(?P<captures>[^}]*)\} (?:\{(?P<second_captures>[^}]*)\} )?"
    )
    rows = {
        holder: [each[holder].split("|") for each in groups.drop_null().to_pylist()]
        for holder in ("captures", "second_captures")
        if holder in variables
    }
    if named:
        _refuse_misfit(definition, rows)
    elif found := _api_key(rows.get("captures", [])):
        names, position = found
        note = f"captured header {position + 1} was taken as the API key"
        return replace(
            layout,
            definition=definition.model_copy(update={"request_captures": names}),
            notes=(note,),
        )
    return layout


def _refuse_misfit(definition: Definition, rows: dict[str, list[list[str]]]) -> None:
    """A name on the wrong value could put a key into a column that is kept in clear."""
    stated = [each for each in (definition.request_captures, definition.response_captures) if each]
    logged = [Counter(map(len, each)).most_common(1)[0][0] for each in rows.values() if each]
    counts = capture_counts(definition, rows)
    by_holder = dict(zip(rows, logged, strict=False))
    if len(stated) > len(logged) or any(by_holder[each] != count for each, count in counts.items()):
        raise InputError(
            f"the mapping names {' and '.join(str(len(e)) for e in stated)} captured headers, "
            f"but the log has {' and '.join(map(str, logged)) or 'none'}: name every one, in "
            "HAProxy's order, and write - for any that is not needed"
        )
    for position, name in enumerate(definition.request_captures):
        if header_key(name) in _NEVER_KEYS and _are_keys(rows["captures"], position):
            raise InputError(
                f"the mapping names captured header {position + 1} {name}, but its values look "
                "like keys: name the headers in HAProxy's order"
            )


def _api_key(rows: list[list[str]]) -> tuple[tuple[str, ...], int] | None:
    count = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    for position in range(count):
        if _are_keys(rows, position):
            name = "authorization" if " " in _values(rows, position)[0] else "x-api-key"
            return tuple(name if each == position else "-" for each in range(count)), position
    return None


def _values(rows: list[list[str]], position: int) -> list[str]:
    return [row[position] for row in rows if position < len(row) and row[position]]


def _are_keys(rows: list[list[str]], position: int) -> bool:
    values = _values(rows, position)
    tokens = sum(bool(_TOKEN.fullmatch(each[:200])) for each in values)
    one_a_request = len(values) >= 20 and len(set(values)) == len(values)
    return bool(values) and tokens >= 0.9 * len(values) and not one_a_request
