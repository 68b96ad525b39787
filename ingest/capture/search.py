"""The closer search of responses, for forbidden patterns and for keys that parsing cannot reach.

One pass over every response picks the few that are in doubt. Only those come here.
"""

from collections.abc import Sequence
from functools import partial

import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, has_values
from gateaudit.core.distinct import Inputs, compute_where
from gateaudit.core.evaluation import DerivedColumns
from gateaudit.core.sql import (
    NULL,
    Database,
    Sql,
    call,
    case,
    concat,
    first_of,
    joined,
    list_of,
    when,
)
from gateaudit.ingest.capture.bodies import ASSIGNMENTS, FORM, TABLE_HEADER, Body
from gateaudit.ingest.capture.masking import scrubbed
from gateaudit.ingest.capture.randomness import LEAST_LENGTH
from gateaudit.ingest.capture.sieve import matching
from gateaudit.ingest.capture.structure import is_data_like
from gateaudit.store.plan import Probe

_ESCAPED = r"\\|&quot;"
_HIDES_KEYS = r"""\\(?:"|u0022|u005[cC])|'\s*:|&quot;|%22"""


def doubtful(
    derived: DerivedColumns, text: Sql, probes: Sequence[Probe], also: str = _ESCAPED
) -> Sql:
    patterns = [also, *(each.pattern for each in probes)]
    return when(derived.of(text, partial(matching, patterns=patterns)), text)


def doubtful_body(derived: DerivedColumns, body: Body, shape: Sql, probes: Sequence[Probe]) -> Sql:
    return case(
        [(body.text.eq(""), NULL), (_is_unparsed(shape), body.text)],
        doubtful(derived, body.text, probes, f"{_ESCAPED}|{_HIDES_KEYS}"),
    )


def _is_unparsed(shape: Sql) -> Sql:
    """DuckDB calls a list of mixed types JSON, and leaves out the keys inside it."""
    return (shape.is_null() | shape.contains('"JSON"')).shared()


def search(database: Database, fields: Columns, probes: Sequence[Probe]) -> Columns:
    """`loose_keys`, `header_keys`, and a column for each probe."""
    found: Columns = {}
    for place, name in (("header", "doubtful_headers"), ("body", "doubtful_body")):
        if name in fields and has_values(texts := fields[name]):
            inputs = {"text": texts} | {n: fields[n] for n in ("shape", "own_list") if n in fields}
            formula = partial(_searched, probes=probes, place=place)
            own = compute_where(database, texts.is_valid(), inputs, formula)
            found |= {n: pc.coalesce(each, found.get(n, each)) for n, each in own.items()}
    return found


def _searched(inputs: Inputs, probes: Sequence[Probe], place: str) -> dict[str, Sql]:
    plain = _unescaped(inputs["text"])
    decoded = when(plain.matches(FORM), concat(plain, " ", plain.url_decoded()), plain).shared()
    outputs = _places(decoded, probes, place)
    if place == "body":
        outputs["loose_keys"] = _loose_keys(inputs["text"], plain, inputs["shape"])
        outputs["header_keys"] = when(inputs["shape"].is_null(), _header_keys(inputs["text"]))
    return {
        name: scrubbed(each, inputs["own_list"].split("\x1f")) for name, each in outputs.items()
    }


def _unescaped(text: Sql) -> Sql:
    """Resolves JSON escapes at any depth of nesting. An escaped quote becomes an apostrophe."""
    plain = when(text.matches(r"\\\\|\\u005"), text.substitute(r"\\+(?:u005[cC]\\*)*", r"\\"), text)
    for quote in ('\\"', "\\u0022", "&quot;"):
        plain = plain.replace(quote, "'")
    plain = plain.shared()
    # Quoted, each backslash is doubled. Undoing that lets the parser resolve the escapes.
    quoted = call("to_json", plain).cast("VARCHAR")
    resolved = when(plain.contains("\\"), quoted.replace("\\\\", "\\")).shared()
    valid_escape = r"\\(\\(?:u[0-9a-ce-fA-CE-F][0-9a-fA-F]{3}|u[dD][0-7][0-9a-fA-F]{2}|[nrtbf/]))"
    only_valid = _unquoted(quoted.substitute(valid_escape, r"\1")).substitute(r"\\u[dD]\w{3}", " ")
    branches = [(resolved.is_null(), plain), (call("json_valid", resolved), _unquoted(resolved))]
    return case(branches, only_valid).shared()


def _unquoted(json: Sql) -> Sql:
    return call("json_extract_string", json, "$")


def _places(text: Sql, probes: Sequence[Probe], place: str) -> dict[str, Sql]:
    """For each pattern that matches, the place and the nearest key before it."""
    matched = when(text.matches("|".join(each.pattern for each in probes)), text).shared()
    found = {}
    for probe in probes:
        before = call("right", call("regexp_split_to_array", matched, probe.pattern).item(1), 200)
        before = when(matched.matches(probe.pattern), before).shared()
        name = before.extract(r"""(?s)^.*["']([A-Za-z][\w-]{0,40})["']\s*:""").shared()
        name = when(~is_data_like(name) & (name.size() < LEAST_LENGTH), name)
        found[probe.column] = when(before.is_not_null(), joined(" ", [place, name]))
    return found


def _loose_keys(logged: Sql, plain: Sql, shape: Sql) -> Sql:
    """Written like a shape, `"one":"other":`, so that the same step can list both."""
    text = when(_is_unparsed(shape) | logged.matches(_HIDES_KEYS), plain).shared()
    decoded = call("try", call("url_decode", text)).or_else(text).replace('"', "'")
    text = when(text.contains("%22"), concat(text, decoded), text).shared()
    none = list_of([])
    outside_strings = text.substitute(r'"[^"]*(?:"|$)', '""')
    elements = text.extract_all(r"<(?:\w+:)?([A-Za-z_][\w.-]*)[\s>/]")
    attributes = text.extract_all(r"""\s(?:\w+:)?([A-Za-z_][\w.-]*)\s*=\s*["']""")
    form_names = text.extract_all(r"(?:^|&)([^=&]+)=").join(" ").or_else("").url_decoded()
    other_syntax = case(
        [
            (shape.is_not_null(), none),
            (
                text.matches(r"^\s*[{\[]"),
                outside_strings.extract_all(r"[{,]\s*([A-Za-z_][\w-]*)\s*:"),
            ),
            (text.matches(r"^\s*<"), concat(elements, attributes)),
            (logged.matches(FORM), form_names.extract_all(r"([A-Za-z_][\w.-]*)")),
        ],
        none,
    )
    quoted = when(_is_unparsed(shape), text.extract_all(r'"([^"\\]{1,128})"\s*:'), none)
    nested = text.extract_all(r"""[{,]\s*'([^'"\\]{1,128})'\s*:""")
    # A pattern that starts with one character is found five times sooner.
    nested = when(text.matches(r"'\s*:"), nested, none)
    return when(text.is_not_null(), _like_a_shape(concat(quoted, nested, other_syntax)))


def _header_keys(text: Sql) -> Sql:
    """The cells of a table's first row, or the names in lines of `name=value`."""
    cells = text.extract(TABLE_HEADER).extract_all(r'([^",;\t|]+)')
    assigned = when(
        text.matches(ASSIGNMENTS) & ~text.matches(FORM), text.extract_all(r'(?m)^([^\s="\\]+)=')
    )
    return _like_a_shape(first_of(cells, assigned))


def _like_a_shape(keys: Sql) -> Sql:
    return concat('"', call("list_distinct", keys).join('":"'), '":')
