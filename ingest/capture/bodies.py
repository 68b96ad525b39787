"""What is kept of a body: whether it is whole, whether it was understood, and its shape."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

from gateaudit.core.evaluation import DerivedColumns
from gateaudit.core.sql import NULL, Sql, call, case, concat, first_of, literal, when
from gateaudit.ingest.parse.skeletons import typed_skeletons
from gateaudit.store.schema import EMPTY_BODY

MAX_SHAPE_BYTES = 1 << 16
# Headers, which some formats count into the size, are taken to be smaller than this.
_HEADER_BYTES = 8192
_BAD_BYTE = "\ufffd"
_BASE64 = r'^"?[\w+/-]{8}[\w+/\r\n-]*={0,2}"?\s*$'
_OPENS_JSON = r"^\s*[{\[]"
FORM = r"^[\w.%\[\]+-]+=[^\s&]*(?:&[^\s&]*)*\s*$"
# Anything beyond ASCII counts as a letter. Real Unicode classes take RE2 most of a second to build.
_LETTERS = r"A-Za-z\x{80}-\x{10FFFF}"
_CELL = rf'"?[{_LETTERS}_][{_LETTERS}\d_ .()/#-]*"?'
_MOST_WORDS_BYTES = 200
TABLE_HEADER = rf"^({_CELL}(?:[,;\t|] ?{_CELL})+)\r?\n"
ASSIGNMENTS = r"^(?:[^\s=<{]+(?:=[^\n]*)?\r?\n)*[^\s=<{]+=[^\n]*(?:\r?\n[^\s=<{]*(?:=[^\n]*)?\r?)*$"
_EVENT_STREAM = r"^(?:(?:data: ?[{\[].*|(?:event|id|retry)?:.*|\r?)(?:\n|$))+$"
_FEW_WORDS = rf"""^["']?[{_LETTERS}\d .,!?'()-]+["']?\s*$"""
_MEDIA = r"^(?:.PNG\r?\n|%PDF-|GIF8[79]a|.{1,8}JFIF|RIFF|wOF[F2]|PK\x03\x04)"
_PLACEHOLDER = (
    r"(?i)^.*\b(?:binary|omitted|truncated|redacted|filtered|suppressed|elided|hidden|masked"
    r"|skipped|removed|not (?:logged|captured|recorded|available)|bytes|body|stream|buffer"
    r"|compressed|gzip|object)\b.*$"
)
_ENCODED = (
    r"""\\x[0-9A-Fa-f]{2}|^b['"]|^"?[\w+/%\r\n.-]{20,}={0,2}"?\s*$|^(?:[0-9A-Fa-f]{2}[ ,]){12}"""
)
_BYTES_AS_JSON = (
    r'^\{\s*"type":\s*"Buffer"|^\[\s*(?:123|91|60|31)\s*,[\d,\s-]{20,}\]$|^\{"0":\d+,"1":\d+,'
)


@dataclass(frozen=True)
class Body:
    """The request's or the response's body."""

    text: Sql
    skeleton: Sql
    """It has the same keys and types, but repeats far more."""
    is_json: Sql
    state: Sql
    has_bom: Sql

    def field(self, path: str) -> Sql:
        """A dotted field. The cheap search for its name spares most bodies a second parse."""
        value = call("json_extract_string", self.text, "/" + path.replace(".", "/"))
        return when(self.is_json & self.text.contains(path.split(".")[-1]), value)

    def without(self, paths: Iterable[str]) -> Sql:
        """Like `canonical`, with these dotted fields left out."""
        text = self.text
        for path in paths:
            removal = reduce(
                lambda inner, key: f"{{{json.dumps(key)}:{inner}}}", path.split(".")[::-1], "null"
            )
            text = when(
                self.field(path).is_null(),
                text,
                call("json_merge_patch", text, removal).cast("VARCHAR"),
            )
        return call("json_normalize", text).cast("VARCHAR")

    def canonical(self) -> Sql:
        """Spacing, key order and the random boundary of a form do not make two bodies differ."""
        text = self.text
        form = text.replace(text.extract(r"^(--\S+)"), "--").or_else(text)
        normal = call("json_normalize", text).cast("VARCHAR")
        return case([(self.is_json, normal), (text.starts_with("--"), form)], text)


def read_body(
    derived: DerivedColumns, raw: Sql, size: Sql, wire_size: Sql, if_empty: str | None
) -> Body:
    """`if_empty` is the state of an empty body whose size is not logged."""
    has_bom = raw.starts_with("\ufeff").shared()
    text = derived.of(first_of(case([(has_bom, raw.items(2)), (raw.eq("-"), "")]), raw))
    length, skeleton = raw.size(), derived.of(text, typed_skeletons)
    is_json = (skeleton.ne("") & call("json_valid", skeleton)).shared()
    opens_json = text.matches(_OPENS_JSON)
    state = case(
        [
            (text.is_null(), when(size.eq(0), "whole")),
            (text.eq(""), case([(size.eq(0), "whole"), (size.is_null(), if_empty)])),
            (is_json & (text.starts_with("{") | opens_json), "whole"),
            (text.matches(r"(?i)^[\[<(]?(?:redacted|filtered|omitted|\*+)[\]>)]?$"), NULL),
            (text.matches(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]"), "binary"),
            (text.ends_with(_BAD_BYTE) | (size > length), "cut"),
            (size.eq(length), "whole"),
            (wire_size > length + _HEADER_BYTES, "cut"),
            (text.matches(r"(?i)(?:\.\.\.|…|[\[<(]truncated[\]>)])\s*$"), "cut"),
            (opens_json & ~text.ends_with("}\n"), "cut"),
        ],
        "whole",
    )
    return Body(text, skeleton, is_json, state.shared(), has_bom)


def read_response(derived: DerivedColumns, raw: Sql, size: Sql, wire_size: Sql) -> Body:
    """Rules look inside a response, so it is whole only if its fields can be told."""
    decoded = when(~raw.starts_with("{"), when(raw.matches(_BASE64), from_base64(raw))).shared()
    is_real = decoded.matches(rf"{_OPENS_JSON}|^\s*<|{FORM}|{TABLE_HEADER}")
    decoded = derived.of(when(is_real, decoded))
    # If the logged size is that of the base64 itself, it says nothing about the decoded text.
    size = when((decoded.is_not_null() & size.eq(raw.size())).is_not_true(), size).shared()
    body = read_body(derived, derived.of(decoded.or_else(raw)), size, wire_size, EMPTY_BODY)
    text, is_exact = body.text, size.eq(body.text.size()).is_true()
    state = case(
        [
            (body.state.ne("whole") | text.eq(""), when(text.matches(_MEDIA), "media", body.state)),
            (body.is_json & text.starts_with('{"'), when(_wraps_bytes(body), "unread", "whole")),
            (body.state.is_null(), NULL),
        ],
        _understanding(body, is_exact),
    )
    return replace(body, state=when(text.is_null(), body.state, state).shared())


def from_base64(text: Sql) -> Sql:
    """NULL unless it decodes to text. The URL-safe alphabet and missing padding are accepted."""
    bare = call("translate", text, '-_="\r\n ', "+/")
    padded = concat(bare, call("repeat", "=", (literal(4) - bare.size() % 4) % 4))
    return call("try", call("decode", call("from_base64", padded)))


def _wraps_bytes(body: Body) -> Sql:
    """The keys come first, as they are looked at once for each skeleton."""
    text, keys = body.text, body.skeleton
    may_be_bytes = (keys.contains('"isBase64Encoded"') | keys.contains('"encoding"')).shared()
    says_base64 = text.matches(r'"(?:isBase64Encoded":\s*true|encoding":\s*"base64")')
    may_list_bytes = keys.matches(r'^\[|^\{\s*"(?:type|0)"').shared()
    lists_bytes = when(may_list_bytes, text.matches(_BYTES_AS_JSON), False)
    return lists_bytes | when(may_be_bytes, says_base64, False)


def _understanding(body: Body, is_exact: Sql) -> Sql:
    """Of a body that was logged to its end: `whole`, `text`, `unread`, or `cut` after all."""
    text, is_json = body.text, body.is_json
    root = text.extract(r"^\s*(?:<[?!][^>]*>\s*)*<([\w:.-]+)")
    closes_root = call("rtrim", text, " \r\n\t").lower().ends_with(concat("</", root.lower(), ">"))
    is_one_element = text.matches(r"^\s*(?:<[?!][^>]*>\s*)*<[^<>]*/>\s*$")
    return case(
        [
            (text.matches(_MEDIA), "media"),
            (
                is_json & text.matches(r'^\s*"?\s*[{\[]'),
                when(_wraps_bytes(body), "unread", "whole"),
            ),
            (closes_root | is_one_element, "whole"),
            (~is_exact & (text.size() <= _MOST_WORDS_BYTES) & text.matches(_PLACEHOLDER), "unread"),
            (text.matches(_ENCODED), "unread"),
            (root.is_not_null(), when(is_exact, "whole", "cut")),
            (text.matches(rf"{_OPENS_JSON}(?s:.*)[}}\]]\s*$|{_EVENT_STREAM}"), "whole"),
            (text.matches(f"{FORM}|{TABLE_HEADER}|{ASSIGNMENTS}"), "whole"),
            ((text.size() <= _MOST_WORDS_BYTES) & text.matches(_FEW_WORDS), "whole"),
            (text.matches(r"[\w+/%-]{60}"), "unread"),
        ],
        "text",
    )


def is_utf8(body: Body, size: Sql) -> Sql:
    """A bad byte was replaced when the log was read, which made the text longer than its size.

    At the very end it may be a character that the log cut in half.
    """
    has_bad_byte = call("rtrim", body.text, _BAD_BYTE).contains(_BAD_BYTE)
    is_fine = ~has_bad_byte | size.eq(body.text.size()).is_true()
    return when(body.text.contains(_BAD_BYTE), is_fine, True)


def shape(body: Body) -> Sql:
    """The type under each key, as JSON. NULL if the body is not JSON, or has too many keys."""
    found = when(body.is_json, call("json_structure", body.skeleton).cast("VARCHAR")).shared()
    return when(found.size() <= MAX_SHAPE_BYTES, found).shared()
