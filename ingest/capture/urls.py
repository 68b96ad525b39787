"""Method, host, path, query and route, with secrets masked."""

import string
from collections.abc import Iterable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns, has_values
from gateaudit.core.dictionaries import encoded_if_repeating, spread
from gateaudit.core.distinct import Inputs, PerDistinct, compute, distinct
from gateaudit.core.evaluation import evaluate
from gateaudit.core.sql import (
    Database,
    Sql,
    any_of,
    call,
    case,
    column,
    concat,
    first_of,
    joined,
    mapped,
    sql,
    when,
)
from gateaudit.ingest.capture.masking import (
    JWT,
    PERSONAL,
    SENSITIVE_NAME,
    WELL_KNOWN,
    Masker,
    lowered_unless_secret,
    mask_named,
    scrubbed,
)
from gateaudit.ingest.capture.randomness import MAYBE_RANDOM, UUID, without_random
from gateaudit.ingest.capture.routes import route_of
from gateaudit.store.hashing import keyed_hash
from gateaudit.store.plan import Probe
from gateaudit.store.schema import MASK
from gateaudit.store.urls import comparable_path, comparable_query

URL_INPUTS = ("request", "method", "target", "query", "host", "own_secrets", "own_in_url")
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
_SUSPECT = (
    rf"[%@#]|\*\*\*|//|/\.|{MAYBE_RANDOM}|{PERSONAL}|"
    rf"[?&;]{SENSITIVE_NAME}=|\?(?:.*[=&])?[^&=]{{12}}"
)
# A long value with signs that no word, date or list has may be a password under any name.
_ODD_VALUE = r"^[^&]*[^\w\x{80}-\x{10FFFF}.,:+/% *&\[\]-]"


class UrlCapture:
    def __init__(self, database: Database, masker: Masker, probes: Iterable[Probe]) -> None:
        self._database, self._masker = database, masker
        self._probes = sorted(each for each in probes if each.part == "url")
        self._routes = PerDistinct(lambda inputs: {"route": route_of(inputs["path"].items(1, -2))})

    def __call__(self, inputs: Columns) -> Columns:
        """`match_path` and `match_query` are inputs too, for rows that were stored before."""
        values, codes = distinct(inputs)
        found = compute(self._database, values, partial(_parts, masker=self._masker))
        if "path" in found:
            found["route"] = _without_common_ids(self._database, found["path"])
        if "url" in found and (suspect := found["url"].is_valid()).true_count:
            own = {
                n: each.filter(suspect) for n, each in (values | {"url": found.pop("url")}).items()
            }
            for name, fixed in self._masked(own).items():
                usual = found.get(name, pa.nulls(len(suspect), fixed.type)).cast(fixed.type)
                found[name] = pc.replace_with_mask(usual, suspect, fixed)
        if "route" in found:
            found |= self._routes(self._database, {"path": found["route"]})
        return {name: spread(each, codes) for name, each in found.items() if has_values(each)}

    def _masked(self, urls: Columns) -> Columns:
        """Each URL is masked as logged and decoded. The decoded one is kept if it hides more."""
        found = compute(
            self._database, urls, partial(_recognised, masker=self._masker, probes=self._probes)
        )
        logged, decoded, readable = (found.pop(each) for each in ("logged", "decoded", "readable"))
        decoded = without_random(decoded)
        hides_more = pc.not_equal(decoded, readable).fill_null(False)
        safe = pc.if_else(hides_more, decoded, without_random(logged))
        formula = partial(_stored, key=self._masker.hash_key)
        return found | compute(self._database, urls | {"safe": safe}, formula)


def _without_common_ids(database: Database, paths: pa.Array) -> pa.Array:
    """Leaves few distinct paths for `route_of`. Each gets a slash at its end."""
    # Most paths differ only in the number that they end in, and Arrow drops that far quicker.
    stems = pc.ascii_rtrim(paths, string.digits)
    has_id = pc.and_(pc.ends_with(stems, "/"), pc.invert(pc.ends_with(paths, "/")))
    stems = pc.if_else(has_id, pc.binary_join_element_wise(stems, "0", ""), paths)
    # The slash spares the pattern a group, which would make it three times slower.
    route = concat(column("path"), "/").substitute(rf"/(?:\d+|{UUID})/", "/{id}/")
    return evaluate(database, {"path": encoded_if_repeating(stems)}, {"route": route})["route"]


def _parts(inputs: Inputs, masker: Masker) -> dict[str, Sql]:
    request, query = inputs["request"], inputs["query"]
    words = request.split(" ").shared()
    has_path = call("len", words).eq(3) & words.item(2).starts_with("/")
    # Load balancers log the whole URL. Testing for that is far quicker than extracting it.
    is_usual = when(
        has_path, True, request.matches(r"^[A-Z]+ https?:[^ \n]* HTTP/[\d.]+$")
    ).shared()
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
            first_of(
                *(inputs[n] for n in ("own_secrets", "match_path", "match_query"))
            ).is_not_null(),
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
        "host": lowered_unless_secret(host, masker.known)
        .shared()
        .extract(r"^([\w.-]{1,253}|\[[\da-f:.]+\])(?::\d+)?$"),
        "path": path,
        "query": when(url.size() > path.size() + 1, _query(url)),
        "url": when(suspect, concat(when(has_password, "@", ""), url)),
    }


def _query(url: Sql) -> Sql:
    return call("substr", url, call("instr", url, "?") + 1)


def key_in_query(url: Sql) -> Sql:
    """The API key that a URL or a query has as a parameter, as it was logged."""
    pattern = rf"(?i)(?:^|[?&])(?:{_KEY_PARAMETER})=([^&# ]+)"
    # Few URLs have such a name, and testing for one is much quicker than extracting.
    url = if_parameters(url)
    return when(url.matches("(?i)(?:key|token)="), url.extract(pattern))


def if_parameters(url: Sql) -> Sql:
    """NULL for a URL with none, which spares it every search for one."""
    return when(url.contains("="), url).shared()


def _recognised(inputs: Inputs, masker: Masker, probes: Iterable[Probe]) -> dict[str, Sql]:
    """The input `url` starts with an at sign if a password stood before the host."""
    url = call("ltrim", inputs["url"], "@").shared()
    decoded, own = url.url_decoded().shared(), inputs["own_secrets"].split("\x1f")

    def hidden(text: Sql) -> Sql:
        text = mask_named(scrubbed(text, own), rf"([?&;#]{SENSITIVE_NAME}=)[^&]+")
        text = masker.mask_recognised(text.substitute(r"#.+", f"#{MASK}")).shared()
        query = mapped(_query(text).split("&"), _without_odd_value).join("&")
        return when(text.contains("?"), concat(text.part("?", 1), "?", query), text).shared()

    logged = hidden(url)
    # Masking an encoded secret piecemeal could leave its recognisable start.
    is_encoded = decoded.matches(masker.known) & ~url.matches(masker.known)
    readable = when(url.contains("%"), when(is_encoded, decoded, logged.url_decoded())).shared()
    named = concat(decoded.extract_all(_CREDENTIAL), decoded.extract_all(_LIKELY_CREDENTIAL))
    parameters = mapped(named, lambda name: concat("parameter ", name.lower()))
    others = [
        when(inputs["url"].starts_with("@"), "password before the host"),
        when(
            inputs["own_in_url"].is_not_null() & call("len", named).eq(0), "the caller's credential"
        ),
        when(decoded.part("?", 1).matches(JWT), "JSON web token"),
        *(when(decoded.matches(pattern), name) for name, pattern in WELL_KNOWN.items()),
    ]
    return {
        "logged": logged,
        "readable": readable,
        "decoded": hidden(readable),
        "url_secret": joined(", ", [parameters.join(", "), *others]).unless(""),
        "query_key": key_in_query(decoded),
        **{each.column: when(decoded.matches(each.pattern), "URL") for each in probes},
    }


def _without_odd_value(parameter: Sql) -> Sql:
    value = parameter.substitute("^[^=]*=", "")
    is_odd = (value.size() >= 12) & value.matches(_ODD_VALUE)
    return when(is_odd, concat(parameter.extract("^([^=]*=)").or_else(""), MASK), parameter)


def _stored(inputs: Inputs, key: str) -> dict[str, Sql]:
    url = call("ltrim", inputs["url"], "@").shared()
    safe = call("left", inputs["safe"], MAX_URL_CHARACTERS).shared()
    path, query = safe.part("?", 1).shared(), _query_if_any(safe)
    sent = call("left", url.part("#", 1), 4 * MAX_URL_CHARACTERS).shared()
    match_path = comparable_path(
        inputs["match_path"].or_else(sent.part("?", 1)), path, key
    ).shared()
    match_query = comparable_query(inputs["match_query"].or_else(_query_if_any(sent)), query, key)
    return {
        "path": path,
        "query": query,
        # Where these are NULL, matching can rely on the plain columns hiding nothing.
        "match_path": when(path.contains(MASK), match_path, match_path.unless(path)),
        "match_query": when(
            query.contains(MASK), match_query, sql("nullif({}, {})", match_query, query)
        ),
        "route": concat(match_path, "/"),
        "url_hash": when(safe.ne(url), keyed_hash(key, url)),
    }


def _query_if_any(url: Sql) -> Sql:
    return when(url.contains("?"), _query(url).unless("")).shared()
