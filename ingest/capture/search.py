"""The closer search of responses, for forbidden patterns and for keys that parsing cannot reach.

One pass over every response picks the few that are in doubt. Only those come here.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.ingest.capture.bodies import DATA_LIKE, Body
from gateaudit.ingest.capture.masking import scrubbed
from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.distinct import Columns, compute_where
from gateaudit.ingest.sql import Connection, Steps, case, extract, literal, matches, substitute

_ESCAPED = r"\\|&quot;"
_HIDES_KEYS = r"""\\(?:"|u0022|u005[cC])|'\s*:|&quot;|%22"""


def doubtful(text: str, probes: Sequence[Probe], also: str = _ESCAPED) -> str:
    return case([(matches(text, "|".join([also, *(each.pattern for each in probes)])), text)])


def doubtful_body(body: Body, shape: str, probes: Sequence[Probe]) -> str:
    return case(
        [(f"{body.text} = ''", "NULL"), (_is_unparsed(shape), body.text)],
        doubtful(body.text, probes, f"{_ESCAPED}|{_HIDES_KEYS}"),
    )


def _is_unparsed(shape: str) -> str:
    """DuckDB calls a list of mixed types JSON, and leaves out the keys inside it."""
    return f"""{shape} IS NULL OR contains({shape}, '"JSON"')"""


def search(cursor: Connection, fields: Columns, probes: Sequence[Probe]) -> Columns:
    """`loose_keys`, and a column for each probe."""
    found: Columns = {}
    for place, column in (("header", "doubtful_headers"), ("body", "doubtful_body")):
        if column not in fields or fields[column].null_count == len(fields[column]):
            continue
        nothing = pa.nulls(len(fields[column]), pa.string())
        inputs = {name: fields.get(name, nothing) for name in ("shape", "credential")}
        steps = Steps()
        plain = _unescaped(steps, "text")
        outputs = _places(steps, plain, probes, place)
        if place == "body":
            outputs["loose_keys"] = _loose_keys(steps, plain)
        outputs = {name: scrubbed(steps, sql, ["credential"]) for name, sql in outputs.items()}
        needed = fields[column].is_valid()
        own = compute_where(cursor, needed, inputs | {"text": fields[column]}, steps, outputs)
        found |= {name: pc.coalesce(own[name], found.get(name, nothing)) for name in own}
    return found


def _unescaped(steps: Steps, text: str) -> str:
    """Resolves JSON escapes at any depth of nesting. An escaped quote becomes an apostrophe."""
    plain = case(
        [(matches(text, r"\\\\|\\u005"), substitute(text, r"\\+(?:u005[cC]\\*)*", r"\\"))], text
    )
    for quote in ('\\"', "\\u0022", "&quot;"):
        plain = f"replace({plain}, {literal(quote)}, '''')"
    plain = steps.let(plain)
    # Quoted, each backslash is doubled. Undoing that lets the parser resolve the escapes.
    quoted = f"to_json({plain})::VARCHAR"
    resolved = f"replace({quoted}, '\\\\', '\\')"
    escape = r"\\(\\(?:u[0-9a-ce-fA-CE-F][0-9a-fA-F]{3}|u[dD][0-7][0-9a-fA-F]{2}|[nrtbf/]))"
    only_valid = substitute(
        f"({substitute(quoted, escape, chr(92) + '1')} ->> '$')", r"\\u[dD]\w{3}", " "
    )
    resolved = steps.let(case([(f"contains({plain}, '\\')", resolved)]))
    branches = [(f"{resolved} IS NULL", plain), (f"json_valid({resolved})", f"{resolved} ->> '$'")]
    return steps.let(case(branches, only_valid))


def _places(steps: Steps, text: str, probes: Sequence[Probe], place: str) -> dict[str, str]:
    """For each pattern that matches, the place and the nearest key before it."""
    if not probes:
        return {}
    matched = steps.let(case([(matches(text, "|".join(each.pattern for each in probes)), text)]))
    found = {}
    for probe in probes:
        before = f"right(regexp_split_to_array({matched}, {literal(probe.pattern)})[1], 200)"
        before = steps.let(case([(matches(matched, probe.pattern), before)]))
        name = steps.let(extract(before, r"""(?s)^.*["']([A-Za-z][\w-]{0,40})["']\s*:"""))
        name = case([(f"NOT {matches(name, DATA_LIKE)}", name)])
        found[probe.column] = case(
            [(f"{before} IS NOT NULL", f"concat_ws(' ', '{place}', {name})")]
        )
    return found


def _loose_keys(steps: Steps, plain: str) -> str:
    """Written like a shape, `"one":"other":`, so that the same step can list both."""
    text = steps.let(case([(f"{_is_unparsed('shape')} OR {matches('text', _HIDES_KEYS)}", plain)]))
    decoded = f"replace(coalesce(try(url_decode({text})), {text}), '\"', '''')"
    text = steps.let(case([(f"contains({text}, '%22')", f"{text} || {decoded}")], text))

    def keys(pattern: str, within: str = text) -> str:
        return f"regexp_extract_all({within}, {literal(pattern)}, 1)"

    outside_strings = substitute(text, r'"[^"]*(?:"|$)', '""')
    other_syntax = case(
        [
            ("shape IS NOT NULL", "[]"),
            (matches(text, r"^\s*[{\[]"), keys(r"[{,]\s*([A-Za-z_][\w-]*)\s*:", outside_strings)),
            (matches(text, r"^\s*<"), keys(r"<(?:\w+:)?([A-Za-z_][\w.-]*)[\s>/]")),
            (matches(text, r"^[\w.%-]+=\S*\s*$"), keys(r"(?:^|&)([\w.-]+)=")),
        ],
        "[]",
    )
    quoted = case([(_is_unparsed("shape"), keys(r'"([^"\\]{1,128})"\s*:'))], "[]")
    nested = keys(r"""[{,]\s*'([^'"\\]{1,128})'\s*:""")
    found = f"""array_to_string(list_distinct({quoted} || {nested} || {other_syntax}), '":"')"""
    return case([(f"{text} IS NOT NULL", f"""'"' || nullif({found}, '') || '":'""")])
