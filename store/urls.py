"""URLs in the form that policies are matched on.

Doubled slashes, dot segments and needless escapes are resolved, as a gateway does before it routes.
A path segment or a query value that holds a secret becomes its `hidden_form`, which a policy's own
text can be compared with. A bare mask, without a hash, stands for something unknown.
"""

import re
from urllib.parse import unquote

from gateaudit.core.sql import Sql, call, case, concat, mapped, reduced, when
from gateaudit.store.hashing import hidden_form
from gateaudit.store.schema import MASK

# Decoding these would change the URL's structure, or bring in control characters.
_KEPT_IN_PATH = "(?i)%(2F|25|3F|[01][0-9A-F])"
_KEPT_IN_QUERY = "(?i)%(26|25|[01][0-9A-F])"

HASHED, UNKNOWN = "\x01", "\x02"
"""What `marked` puts before a hash, and in place of a part that is hidden without one."""


def marked(text: Sql, separators: str) -> Sql:
    """A comparable path or query in a form that regular expressions can tell apart."""
    hashed = text.substitute(r"\*\*\*([0-9a-f]{16})", rf"{HASHED}\1")
    return hashed.substitute(rf"[^{separators}]*\*\*\*[^{separators}]*", UNKNOWN).shared()


def resolved_path(path: Sql) -> Sql:
    path = path.replace("%2f", "%2F").substitute(_KEPT_IN_PATH, r"%25\1")
    path = call("try", call("url_decode", path)).or_else(path.replace("%25", "%"))
    path = path.substitute("//+", "/").shared()

    def step(so_far: Sql, segment: Sql) -> Sql:
        dots = [(segment.eq("."), so_far), (segment.eq(".."), so_far.substitute("/[^/]*$", ""))]
        return case(dots, concat(so_far, "/", segment))

    without_dots = reduced(path.split("/").items(2), "", step).unless("").or_else("/")
    return when(path.matches(r"^(?:/.*)?/\.\.?(?:/|$)"), without_dots, path).shared()


def resolved_pattern(pattern: str) -> str:
    """The same for a policy's text."""
    kept = re.sub(_KEPT_IN_PATH, r"%25\1", pattern.replace("%2f", "%2F"))
    return re.sub("//+", "/", unquote(kept))


def comparable_path(sent: Sql, masked: Sql, key: str) -> Sql:
    shown = resolved_path(masked).split("/").shared()

    def comparable(segment: Sql) -> Sql:
        is_safe = call("list_contains", shown, segment) | segment.matches(r"^\*{3}[0-9a-f]{16}$")
        return case([(is_safe, segment), (segment.contains(MASK), MASK)], hidden_form(key, segment))

    return call("array_to_string", mapped(resolved_path(sent).split("/"), comparable), "/")


def comparable_query(sent: Sql, masked: Sql, key: str) -> Sql:
    """Values are matched in any letter case, so they are hashed in lower case."""
    shown = concat("&", _decoded_query(masked.or_else("")), "&").shared()

    def comparable(parameter: Sql) -> Sql:
        name, value = concat(parameter.part("=", 1), "="), parameter.substitute("^[^=]*=?", "")
        hidden = case(
            [(value.matches(r"^\*{3}[0-9a-f]{16}$"), value), (value.contains(MASK), MASK)],
            hidden_form(key, value.lower()),
        )
        return case(
            [
                (shown.contains(concat("&", parameter, "&")), parameter),
                (shown.contains(concat("&", name)), concat(name, hidden)),
            ],
            MASK,
        )

    return call("array_to_string", mapped(_decoded_query(sent).split("&"), comparable), "&")


def _decoded_query(query: Sql) -> Sql:
    kept = query.substitute(_KEPT_IN_QUERY, r"%25\1")
    return call("try", call("url_decode", kept)).or_else(query)


def as_in_query(text: str) -> str:
    """A policy's name or value, as `comparable_query` would have it."""
    return text.replace("%", "%25").replace("&", "%26")
