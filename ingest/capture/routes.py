"""From a path to its route, which has `{id}` for each segment that names one thing among many."""

from collections.abc import Callable

from gateaudit.core.sql import Sql, call, concat, mapped, when
from gateaudit.ingest.capture.randomness import UUID

_ID = (
    rf"\d+|{UUID}|[0-9a-fA-F]{{12,}}|(?:[^/]*\d){{4}}[^/.:]*|[a-f]*\d[0-9a-f]{{7,}}"
    r"|[a-z]{2,10}_[A-Za-z]*\d[A-Za-z0-9]{3,}|[^/]*(?:\*\*\*|@|%40)[^/]*"
    r"|(?:[A-Za-z_-]*\d+[A-Za-z]){2}[\w-]{4,}"
)
_ENDING = r"(\.[a-z]{2,5}|:[A-Za-z]+)?$"
_YEAR = r"(?:19|20)\d\d"
STANDARD = (
    r"(?i:iso|rfc|ieee|ecma|gost|cp|win|windows|sha|md|aes|rsa|ed|x|e|mt|utf|base|int|p)-?\d{2,5}"
)
"""Names with many digits, such as `iso20022` or `sha256`."""
_WORD = rf"(?:[A-Za-z]+\d?|\d{{1,2}}|{STANDARD})"
# These have an id's digits, but name a month, a version, a standard or an article.
_NAME = (
    rf"^(?:v?{_YEAR}-(?:0[1-9]|1[0-2])(?:-[a-z]+)?|v{_YEAR}-?\d\d-?\d\d|v\d+(?:\.\d+)+|{STANDARD}"
    rf"|(?:{_WORD}[_-])*(?:{STANDARD}|{_WORD}[_-][A-Za-z]+[_-]{_YEAR}|{_YEAR}[_-][A-Za-z]+)(?:[_-]{_WORD})*)"
    + _ENDING
)
# A whole date is a version at the start of a path, and a day's id further on.
_DATED_VERSION = rf"^((?:/(?:api|rest|admin))*/{_YEAR}-\d\d-\d\d(?:-[a-z]+)?)/."


def route_of(path: Sql) -> Sql:
    version = path.extract(_DATED_VERSION).or_else("").shared()
    rest = path.items(call("length", version) + 1)
    return concat(
        version, _each_segment(rest, lambda each: when(each.matches(_NAME), each, _as_id(each)))
    )


def route_in_format_1(route: Sql) -> Sql:
    """The route that baselines of format 1 know, in which versions and standards are ids too."""
    return _each_segment(route, _as_id)


def _as_id(segment: Sql) -> Sql:
    return segment.substitute(rf"^(?:{_ID}){_ENDING}", r"{id}\1")


def _each_segment(path: Sql, change: Callable[[Sql], Sql]) -> Sql:
    return mapped(path.split("/"), change).join("/")
