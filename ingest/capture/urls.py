"""Method, host, path, query and route, with secrets masked."""

from collections.abc import Iterable
from functools import partial

import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, has_values
from gateaudit.core.distinct import Inputs, PerDistinct, compute, compute_where, distinct, spread
from gateaudit.core.sql import Database, Sql, any_of, call, case, concat, first_of, mapped, when
from gateaudit.ingest.capture.masking import (
    JWT,
    MASK,
    MAYBE_OPAQUE,
    SENSITIVE_NAME,
    UUID,
    WELL_KNOWN,
    Masker,
    keyed_hash,
    lowered_unless_secret,
)
from gateaudit.store.plan import Probe

URL_INPUTS = ("request", "method", "target", "query", "host", "own_credential", "own_is_user")
MAX_URL_CHARACTERS = 2000

_KEY_PARAMETER = (
    r"(?:x[_-]?)?api[_-]?(?:key|token)|(?:access|auth|private)[_-]?token|subscription-key"
)
# Narrower than what is masked: `page_token` or a signed link's `sig` is no fault of the client.
_CREDENTIAL = (
    rf"(?i)[?&;#]({_KEY_PARAMETER}|(?:refresh|id|bearer)[_-]?token|client[_-]?secret|secret"
    r"|secret[_-]?key|password|passwd|pwd|authorization|jwt)=[^&*]"
)
_LIKELY_CREDENTIAL = r"(?i)[?&;#](token|key|auth)=[\w.~%+/=-]{16}"
_LONG_VALUE = r"[^&=]{12,}"
_SUSPECT = rf"%|@|{MAYBE_OPAQUE}|[?&;#]{SENSITIVE_NAME}=|[?#](?:.*=)?{_LONG_VALUE}(?:&|$)"
_ID = (
    rf"\d+|{UUID}|[0-9a-fA-F]{{12,}}|(?:[^/]*\d){{4}}[^/.:]*|[a-f]*\d[0-9a-f]{{7,}}"
    r"|[a-z]{2,10}_[A-Za-z]*\d[A-Za-z0-9]{3,}|[^/]*(?:\*\*\*|@|%40)[^/]*"
    r"|(?:[A-Za-z_-]*\d+[A-Za-z]){2}[\w-]{4,}"
)


class UrlCapture:
    def __init__(self, masker: Masker, hash_key: str, probes: Iterable[Probe]) -> None:
        self._masker, self._key = masker, hash_key
        self._probes = sorted(each for each in probes if each.part == "url")
        self._routes = PerDistinct(lambda inputs: {"route": _route(inputs["path"].items(1, -2))})

    def __call__(self, database: Database, inputs: Columns) -> Columns:
        values, codes = distinct(inputs)
        found = compute(database, values, partial(_parts, masker=self._masker))
        if "url" in found and (suspect := found["url"].is_valid()).true_count:
            own = {name: values[name] for name in ("own_credential", "own_is_user")}
            formula = partial(_masked, masker=self._masker, key=self._key, probes=self._probes)
            for name, fixed in compute_where(
                database, suspect, {"url": found.pop("url"), **own}, formula
            ).items():
                found[name] = pc.if_else(suspect, fixed, found[name]) if name in found else fixed
        if "route" in found:
            found |= self._routes(database, {"path": found["route"]})
        return {name: spread(each, codes) for name, each in found.items() if has_values(each)}


def _parts(inputs: Inputs, masker: Masker) -> dict[str, Sql]:
    request, query = inputs["request"], inputs["query"]
    words = request.split(" ").shared()
    is_usual = (call("len", words).eq(3) & words.item(2).starts_with("/")).shared()
    # API Gateway repeats the method, and clients send spaces, or no protocol.
    unusual = r"^[A-Za-z_-]+ +(?:[A-Z]+ )?((?:/|\*|\$|[\w.-]+:).*?)(?: HTTP/[\d.]+)? *$"
    in_line = when(is_usual, words.item(2), request.extract(unusual)).shared()
    verb = first_of(inputs["method"], when(in_line.is_not_null(), words.item(1))).shared()
    target = first_of(in_line, inputs["target"]).shared()
    is_absolute = (~target.starts_with("/") & target.contains("://")).shared()
    authority = when(is_absolute, target.extract("://([^/?#]*)")).shared()
    local = target.substitute("^[^/]*://[^/?#]*", "/").substitute("^//", "/")
    local = case([(is_absolute, local), (~target.starts_with("{"), target)]).shared()
    more = when(query.starts_with("?"), query, concat("?", query))
    url = when(query.is_null() | local.contains("?"), local, concat(local, more)).shared()
    path = url.part("?", 1).shared()
    has_password = authority.matches(":.*@").is_true().shared()
    host = first_of(inputs["host"], authority).part("@", -1).shared()
    suspect = any_of(
        [
            inputs["own_credential"].is_not_null(),
            has_password,
            url.size() > MAX_URL_CHARACTERS,
            url.matches(f"{_SUSPECT}|{masker.known}"),
        ]
    ).shared()
    return {
        "method": when(
            verb.is_in(["GET", "POST", "PUT", "DELETE", "PATCH"]),
            verb,
            call("upper", call("trim", verb)).extract("^([A-Z][A-Z_-]{1,16})$"),
        ),
        "host": lowered_unless_secret(host, masker.known).extract(
            r"^([\w.-]{1,253}|\[[\da-f:.]+\])(?::\d+)?$"
        ),
        "path": path,
        "query": when(url.size() > path.size() + 1, _query(url)),
        # The commonest ids go here, so that few distinct paths are left for `_route`. The added
        # slash spares the pattern a group, which would make it three times slower.
        "route": concat(path, "/").substitute(rf"/(?:\d+|{UUID})/", "/{id}/"),
        "url": when(suspect, concat(when(has_password, "@", ""), url)),
    }


def _query(url: Sql) -> Sql:
    return call("substr", url, call("instr", url, "?") + 1)


def _decoded(text: Sql) -> Sql:
    return call("try", call("url_decode", text)).or_else(text).shared()


def _masked(inputs: Inputs, masker: Masker, key: str, probes: Iterable[Probe]) -> dict[str, Sql]:
    """The input `url` starts with an at sign if a password stood before the host."""
    url, credential = call("ltrim", inputs["url"], "@").shared(), inputs["own_credential"]
    decoded = _decoded(url)

    def hidden(text: Sql) -> Sql:
        text = (
            text.replace(credential, MASK)
            .or_else(text)
            .substitute(rf"([?&;#]{SENSITIVE_NAME}=)[^&]+", rf"\1{MASK}")
            .substitute(r"#.+", f"#{MASK}")
            .shared()
        )
        query = _query(text).substitute(r"=[^&]{12,}", f"={MASK}")
        query = query.substitute(rf"(^|&){_LONG_VALUE}(&|$)", rf"\1{MASK}\2")
        whole = when(text.contains("?"), concat(text.part("?", 1), "?", query), text)
        return masker.mask_opaque(whole).shared()

    # Once as logged, where `&` still ends a value, and once decoded, where patterns show.
    as_logged = hidden(url)
    readable = _decoded(as_logged)
    as_decoded = hidden(readable)
    # Masking an encoded secret piecemeal could leave its recognisable start.
    is_encoded = decoded.matches(masker.known) & ~url.matches(masker.known)
    safe = case([(is_encoded, hidden(decoded)), (as_decoded.ne(readable), as_decoded)], as_logged)
    safe = call("left", safe, MAX_URL_CHARACTERS).shared()
    path = safe.part("?", 1).shared()
    parameter = first_of(decoded.extract(_CREDENTIAL), decoded.extract(_LIKELY_CREDENTIAL))
    other_secret = case(
        [
            (inputs["url"].starts_with("@"), "password before the host"),
            (credential.is_not_null() & inputs["own_is_user"].is_null(), "the caller's credential"),
            (decoded.part("?", 1).matches(JWT), "JSON web token"),
            *((decoded.matches(pattern), name) for name, pattern in WELL_KNOWN.items()),
        ]
    )
    return {
        "path": path,
        "query": when(safe.contains("?"), _query(safe).unless("")),
        "route": concat(path, "/"),
        "url_hash": when(safe.ne(url), keyed_hash(key, url)),
        "url_secret": first_of(concat("parameter ", parameter.lower()), other_secret),
        "query_key": decoded.extract(rf"(?i)[?&](?:{_KEY_PARAMETER})=([^&#]+)"),
        **{each.column: when(decoded.matches(each.pattern), "URL") for each in probes},
    }


def _route(path: Sql) -> Sql:
    an_id = rf"^(?:{_ID})(\.[a-z]{{2,5}}|:[A-Za-z]+)?$"
    segments = mapped(path.split("/"), lambda segment: segment.substitute(an_id, r"{id}\1"))
    return call("array_to_string", segments, "/")
