"""Method, host, path, query and route, with secrets masked."""

from collections.abc import Iterable

import pyarrow.compute as pc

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
from gateaudit.ingest.capture.plan import Probe
from gateaudit.ingest.distinct import (
    Columns,
    PerDistinct,
    compute,
    compute_where,
    distinct,
    spread,
)
from gateaudit.ingest.sql import Connection, Steps, case, extract, matches, substitute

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
        self._routes = PerDistinct(lambda *_: {"route": _route("path[:-2]")})

    def __call__(self, cursor: Connection, inputs: Columns) -> Columns:
        values, codes = distinct(inputs)
        steps = Steps()
        found = compute(cursor, values, steps, _parts(steps, self._masker))
        suspect, url = found.pop("suspect").fill_null(False), found.pop("url")
        if suspect.true_count:
            own = {name: values[name] for name in ("own_credential", "own_is_user")}
            steps = Steps()
            outputs = _masked(steps, self._masker, self._key, self._probes)
            for name, fixed in compute_where(
                cursor, suspect, {"url": url, **own}, steps, outputs
            ).items():
                found[name] = pc.if_else(suspect, fixed, found[name]) if name in found else fixed
        found |= self._routes(cursor, {"path": found["route"]})
        return {n: spread(each, codes) for n, each in found.items() if each.null_count < len(each)}


def _parts(steps: Steps, masker: Masker) -> dict[str, str]:
    words = steps.let("string_split(request, ' ')")
    usual = steps.let(f"len({words}) = 3 AND {words}[2] ^@ '/'")
    # API Gateway repeats the method, and clients send spaces, or no protocol.
    unusual = r"^[A-Za-z_-]+ +(?:[A-Z]+ )?((?:/|\*|\$|[\w.-]+:).*?)(?: HTTP/[\d.]+)? *$"
    in_line = steps.let(case([(usual, f"{words}[2]")], extract("request", unusual)))
    verb = steps.let(f"coalesce(method, CASE WHEN {in_line} IS NOT NULL THEN {words}[1] END)")
    target = steps.let(f"coalesce({in_line}, target)")
    absolute = steps.let(f"NOT {target} ^@ '/' AND contains({target}, '://')")
    authority = steps.let(case([(absolute, extract(target, "://([^/?#]*)"))]))
    local = substitute(substitute(target, "^[^/]*://[^/?#]*", "/"), "^//", "/")
    local = steps.let(case([(absolute, local), (f"NOT {target} ^@ '{{'", target)]))
    more = "CASE WHEN query ^@ '?' THEN query ELSE '?' || query END"
    url = steps.let(
        case([(f"query IS NULL OR contains({local}, '?')", local)], f"{local} || {more}")
    )
    path = steps.let(f"split_part({url}, '?', 1)")
    has_password = steps.let(f"coalesce({matches(authority, ':.*@')}, false)")
    host = steps.let(f"split_part(coalesce(host, {authority}), '@', -1)")
    host = lowered_unless_secret(host, masker.known)
    suspect = steps.let(
        f"own_credential IS NOT NULL OR {has_password} OR strlen({url}) > {MAX_URL_CHARACTERS} "
        f"OR {matches(url, f'{_SUSPECT}|{masker.known}')}"
    )
    return {
        "method": case(
            [(f"{verb} IN ('GET', 'POST', 'PUT', 'DELETE', 'PATCH')", verb)],
            extract(f"upper(trim({verb}))", "^([A-Z][A-Z_-]{1,16})$"),
        ),
        "host": extract(host, r"^([\w.-]{1,253}|\[[\da-f:.]+\])(?::\d+)?$"),
        "path": path,
        "query": case([(f"strlen({url}) > strlen({path}) + 1", _query(url))]),
        # The commonest ids go here, so that few distinct paths are left for `_route`. The added
        # slash spares the pattern a group, which would make it three times slower.
        "route": substitute(f"{path} || '/'", rf"/(?:\d+|{UUID})/", "/{id}/"),
        "suspect": suspect,
        "url": case([(suspect, f"CASE WHEN {has_password} THEN '@' ELSE '' END || {url}")]),
    }


def _query(url: str) -> str:
    return f"substr({url}, instr({url}, '?') + 1)"


def _masked(steps: Steps, masker: Masker, key: str, probes: Iterable[Probe]) -> dict[str, str]:
    """`url` starts with an at sign if a password stood before the host."""
    url = steps.let("ltrim(url, '@')")
    decoded = steps.let(f"coalesce(try(url_decode({url})), {url})")

    def hidden(text: str) -> str:
        text = f"coalesce(replace({text}, own_credential, '{MASK}'), {text})"
        text = substitute(text, rf"([?&;#]{SENSITIVE_NAME}=)[^&]+", rf"\1{MASK}")
        text = steps.let(substitute(text, r"#.+", f"#{MASK}"))
        query = substitute(_query(text), r"=[^&]{12,}", f"={MASK}")
        query = substitute(query, rf"(^|&){_LONG_VALUE}(&|$)", rf"\1{MASK}\2")
        whole = case(
            [(f"contains({text}, '?')", f"split_part({text}, '?', 1) || '?' || {query}")], text
        )
        return steps.let(masker.mask_opaque(steps, whole))

    # Once as logged, where `&` still ends a value, and once decoded, where patterns show.
    as_logged = hidden(url)
    readable = steps.let(f"coalesce(try(url_decode({as_logged})), {as_logged})")
    as_decoded = hidden(readable)
    hides_more = f"{as_decoded} <> {readable}"
    # Masking an encoded secret piecemeal could leave its recognisable start.
    encoded_secret = f"{matches(decoded, masker.known)} AND NOT {matches(url, masker.known)}"
    safe = case([(encoded_secret, hidden(decoded)), (hides_more, as_decoded)], as_logged)
    safe = steps.let(f"left({safe}, {MAX_URL_CHARACTERS})")
    path = steps.let(f"split_part({safe}, '?', 1)")
    shaped = [(matches(decoded, pattern), f"'{name}'") for name, pattern in WELL_KNOWN.items()]
    return {
        "path": path,
        "query": case([(f"contains({safe}, '?')", f"nullif({_query(safe)}, '')")]),
        "route": f"{path} || '/'",
        "url_hash": case([(f"{safe} <> {url}", keyed_hash(key, url))]),
        "url_secret": "coalesce("
        f"'parameter ' || lower({extract(decoded, _CREDENTIAL)}), "
        f"'parameter ' || lower({extract(decoded, _LIKELY_CREDENTIAL)}), "
        + case(
            [
                ("url ^@ '@'", "'password before the host'"),
                (
                    "own_credential IS NOT NULL AND own_is_user IS NULL",
                    "'the caller''s credential'",
                ),
                (matches(f"split_part({decoded}, '?', 1)", JWT), "'JSON web token'"),
                *shaped,
            ]
        )
        + ")",
        "query_key": extract(decoded, rf"(?i)[?&](?:{_KEY_PARAMETER})=([^&#]+)"),
        **{each.column: case([(matches(decoded, each.pattern), "'URL'")]) for each in probes},
    }


def _route(path: str) -> str:
    segment = substitute("segment", rf"^(?:{_ID})(\.[a-z]{{2,5}}|:[A-Za-z]+)?$", r"{id}\1")
    return (
        f"array_to_string(list_transform(string_split({path}, '/'), lambda segment: "
        f"{segment}), '/')"
    )
