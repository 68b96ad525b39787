"""What is kept of a body: whether it is whole, and its structure."""

import hashlib
import re
from dataclasses import dataclass

from gateaudit.core.distinct import Inputs
from gateaudit.core.sql import NULL, Sql, call, case, concat, joined, mapped, when
from gateaudit.ingest.capture.masking import Masker, keyed_hash
from gateaudit.store.schema import EMPTY_BODY

MAX_SHAPE_BYTES = 1 << 16
# Headers, which some formats count into the size, are taken to be smaller than this.
_HEADER_BYTES = 8192
_BAD_BYTE = "\ufffd"
_KEY = r'"((?:[^"\\]|\\.)*)":'
_SEPARATORS = r"[\s_.,:-]"
# Keys that may be data: ids, addresses or tokens.
DATA_LIKE = (
    r'(?:\d[^"\d]*){3}|[^"]@|[^"]{49}|[/=+*]|[A-Z]{16}|[A-Za-z]{32}'
    r"|\d[A-Za-z0-9]{19}|[A-Za-z0-9]{19}\d|[A-Za-z0-9]{9}\d[A-Za-z0-9]{9}"
)


@dataclass(frozen=True)
class Body:
    """The request's or the response's body."""

    text: Sql
    is_json: Sql
    state: Sql
    has_bom: Sql

    def field(self, path: str) -> Sql:
        """A dotted field. The cheap search for its name spares most bodies a second parse."""
        value = call("json_extract_string", self.text, "/" + path.replace(".", "/"))
        return when(self.is_json & self.text.contains(path.split(".")[-1]), value)

    def canonical(self) -> Sql:
        """Spacing, key order and the random boundary of a form do not make two bodies differ."""
        text = self.text
        form = text.replace(text.extract(r"^(--\S+)"), "--").or_else(text)
        normal = call("json_normalize", text).cast("VARCHAR")
        return case([(self.is_json, normal), (text.starts_with("--"), form)], text)


def read_body(raw: Sql, size: Sql, wire_size: Sql, if_empty: str | None) -> Body:
    """`if_empty` is the state of an empty body whose size is not logged."""
    has_bom = raw.starts_with("\ufeff").shared()
    text = case([(has_bom, raw.items(2)), (raw.eq("-"), "")], raw).shared()
    is_json = (text.ne("") & call("json_valid", text)).shared()
    opens_json = text.matches(r"^\s*[{\[]")
    state = case(
        [
            (text.is_null(), when(size.eq(0), EMPTY_BODY)),
            (text.eq(""), case([(size.eq(0), "whole"), (size.is_null(), if_empty)])),
            (is_json & (text.starts_with("{") | opens_json), "whole"),
            (text.matches(r"(?i)^[\[<(]?(?:redacted|filtered|omitted|\*+)[\]>)]?$"), NULL),
            (text.matches(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]"), "binary"),
            (text.ends_with(_BAD_BYTE) | (size > raw.size()), "cut"),
            (size.eq(raw.size()), "whole"),
            (wire_size > raw.size() + _HEADER_BYTES, "cut"),
            (text.matches(r"(?i)(?:\.\.\.|…|[\[<(]truncated[\]>)])\s*$"), "cut"),
            (opens_json & ~text.ends_with("}\n"), "cut"),
        ],
        "whole",
    )
    return Body(text, is_json, state.shared(), has_bom)


def is_utf8(body: Body, size: Sql) -> Sql:
    """A bad byte was replaced when the log was read, which made the text longer than its size.

    At the very end it may be a character that the log cut in half.
    """
    has_bad_byte = call("rtrim", body.text, _BAD_BYTE).contains(_BAD_BYTE)
    is_fine = ~has_bad_byte | size.eq(body.text.size()).is_true()
    return when(body.text.contains(_BAD_BYTE), is_fine, True)


def shape(body: Body) -> Sql:
    """The type under each key, as JSON. NULL if the body is not JSON, or has too many keys."""
    found = when(body.is_json, call("json_structure", body.text).cast("VARCHAR")).shared()
    return when(found.size() <= MAX_SHAPE_BYTES, found).shared()


def plain_key(name: str) -> str:
    """How `response_keys` lists a key: without case and separators."""
    return re.sub(_SEPARATORS, "", name.lower())


def hashed_key(name: str, hash_key: str) -> str:
    """How it lists a key that may be data, so that a policy can still forbid it."""
    return "#" + hashlib.sha256((hash_key + plain_key(name)).encode()).hexdigest()[:16]


def _key_entry(name: Sql, hash_key: str) -> Sql:
    plain = name.lower().substitute(_SEPARATORS, "")
    return when(name.matches(DATA_LIKE), concat("#", keyed_hash(hash_key, plain)), plain)


def kept_structure(inputs: Inputs, masker: Masker, hash_key: str) -> dict[str, Sql]:
    shape, loose = (masker.mask_known(inputs[each]).shared() for each in ("shape", "loose_keys"))
    names = joined(" ", [shape, loose]).extract_all(_KEY)
    entries = call("list_distinct", mapped(names, lambda name: _key_entry(name, hash_key)))
    listed = call("array_to_string", call("list_sort", entries), ",").unless("")
    any_text = r'(?:[^"\\]|\\.)*'
    shape = shape.substitute(rf'"{any_text}(?:\\.|{DATA_LIKE}){any_text}":', '"{id}":').shared()
    too_deep = shape.matches(r'(?:\{"[^"]*":|\[){100}')
    return {
        "response_shape": when(call("json_valid", shape) & ~too_deep, shape),
        "response_keys": concat(",", listed, ","),
    }
