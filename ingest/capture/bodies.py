"""What is kept of a body: whether it is whole, and its structure."""

import hashlib
import re
from dataclasses import dataclass

from gateaudit.ingest.capture.masking import Masker, keyed_hash
from gateaudit.ingest.sql import Steps, case, extract, literal, matches, substitute

EMPTY = "empty"
"""A whole, empty body if the file shows bodies anywhere, and otherwise not logged."""

MAX_SHAPE_BYTES = 1 << 16
# Headers, which some formats count into the size, are taken to be smaller than this.
_HEADER_BYTES = 8192
_KEY = r'"((?:[^"\\]|\\.)*)":'
_SEPARATORS = r"[\s_.,:-]"
# Keys that may be data: ids, addresses or tokens.
DATA_LIKE = (
    r'(?:\d[^"\d]*){3}|[^"]@|[^"]{49}|[/=+*]|[A-Z]{16}|[A-Za-z]{32}'
    r"|\d[A-Za-z0-9]{19}|[A-Za-z0-9]{19}\d|[A-Za-z0-9]{9}\d[A-Za-z0-9]{9}"
)


@dataclass(frozen=True)
class Body:
    """SQL names for one side's body."""

    text: str
    is_json: str
    state: str
    has_bom: str

    def field(self, *paths: str) -> list[str]:
        """Dotted fields. The cheap search for the name spares most bodies a second parse."""
        return [
            f"CASE WHEN {self.is_json} AND contains({self.text}, {literal(path.split('.')[-1])}) "
            f"THEN json_extract_string({self.text}, {literal('/' + path.replace('.', '/'))}) END"
            for path in paths
        ]

    def canonical(self) -> str:
        """Spacing, key order and the random boundary of a form do not make two bodies differ."""
        boundary = extract(self.text, r"^(--\S+)")
        form = f"coalesce(replace({self.text}, {boundary}, '--'), {self.text})"
        normal = f"json_normalize({self.text})::VARCHAR"
        return case([(self.is_json, normal), (f"{self.text} ^@ '--'", form)], self.text)


def read_body(steps: Steps, raw: str, size: str, wire_size: str, if_empty: str) -> Body:
    """`if_empty` is the state of an empty body whose size is not logged."""
    has_bom = steps.let(f"{raw} ^@ chr(65279)")
    text = steps.let(case([(has_bom, f"{raw}[2:]"), (f"{raw} = '-'", "''")], raw))
    is_json = steps.let(f"{text} <> '' AND json_valid({text})")
    opens = matches(text, r"^\s*[{\[]")
    length = f"strlen({raw})"
    state = case(
        [
            (f"{text} IS NULL", case([(f"{size} = 0", literal(EMPTY))])),
            (f"{text} = ''", case([(f"{size} = 0", "'whole'"), (f"{size} IS NULL", if_empty)])),
            (f"{is_json} AND ({text} ^@ '{{' OR {opens})", "'whole'"),
            (matches(text, r"(?i)^[\[<(]?(?:redacted|filtered|omitted|\*+)[\]>)]?$"), "NULL"),
            (matches(text, r"[\x00-\x08\x0e-\x1a\x1c-\x1f]"), "'binary'"),
            (f"ends_with({text}, chr(65533)) OR {size} > {length}", "'cut'"),
            (f"{size} = {length}", "'whole'"),
            (f"{wire_size} > {length} + {_HEADER_BYTES}", "'cut'"),
            (matches(text, r"(?i)(?:\.\.\.|…|[\[<(]truncated[\]>)])\s*$"), "'cut'"),
            (f"{opens} AND NOT ends_with({text}, e'}}\\n')", "'cut'"),
        ],
        "'whole'",
    )
    return Body(text, is_json, steps.let(state), has_bom)


def is_utf8(body: Body, size: str) -> str:
    """A bad byte was replaced when the log was read, which made the text longer than its size.

    At the very end it may be a character that the log cut in half.
    """
    bad = f"contains(rtrim({body.text}, chr(65533)), chr(65533))"
    fine = f"NOT {bad} OR coalesce({size} = strlen({body.text}), false)"
    return case([(f"contains({body.text}, chr(65533))", fine)], "true")


def shape(steps: Steps, body: Body) -> str:
    """The type under each key, as JSON. NULL if the body is not JSON, or has too many keys."""
    found = steps.let(case([(body.is_json, f"json_structure({body.text})::VARCHAR")]))
    return steps.let(case([(f"strlen({found}) <= {MAX_SHAPE_BYTES}", found)]))


def plain_key(name: str) -> str:
    """How `response_keys` lists a key: without case and separators."""
    return re.sub(_SEPARATORS, "", name.lower())


def hashed_key(name: str, hash_key: str) -> str:
    """How it lists a key that may be data, so that a policy can still forbid it."""
    return "#" + hashlib.sha256((hash_key + plain_key(name)).encode()).hexdigest()[:16]


def _key_entry(name: str, hash_key: str) -> str:
    plain = substitute(f"lower({name})", _SEPARATORS, "")
    return case([(matches(name, DATA_LIKE), f"'#' || {keyed_hash(hash_key, plain)}")], plain)


def kept_structure(steps: Steps, masker: Masker, hash_key: str) -> dict[str, str]:
    shape = steps.let(masker.mask_known(steps, "shape"))
    loose = steps.let(masker.mask_known(steps, "loose_keys"))
    names = f"regexp_extract_all(concat({shape}, ' ', {loose}), {literal(_KEY)}, 1)"
    entries = f"list_transform({names}, lambda name: {_key_entry('name', hash_key)})"
    any_text = r'(?:[^"\\]|\\.)*'
    shape = steps.let(substitute(shape, rf'"{any_text}(?:\\.|{DATA_LIKE}){any_text}":', '"{id}":'))
    too_deep = matches(shape, r'(?:\{"[^"]*":|\[){100}')
    return {
        "response_shape": case([(f"json_valid({shape}) AND NOT {too_deep}", shape)]),
        "response_keys": f"',' || nullif(array_to_string(list_sort(list_distinct({entries})), "
        "','), '') || ','",
    }
