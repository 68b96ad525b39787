"""Who called, and from where. Credentials end here, as fingerprints."""

from collections.abc import Collection

from gateaudit.ingest.capture.masking import Masker, lowered_unless_secret
from gateaudit.ingest.parse.headers import ALL_LOGGED
from gateaudit.ingest.sql import (
    Steps,
    any_of,
    case,
    extract,
    identifier,
    literal,
    matches,
    substitute,
)

API_KEY_HEADERS = (
    "x-api-key",
    "apikey",
    "api-key",
    "x-apikey",
    "x-api-token",
    "x-auth-token",
    "x-access-token",
    "private-token",
    "ocp-apim-subscription-key",
    "x-goog-api-key",
    "x-rapidapi-key",
)
IDENTITY_INPUTS = (
    "name",
    "token",
    "authorization",
    "api_key",
    "basic_user",
    "query_key",
    "token_field",
    "request_headers_logged",
)
NO_CREDENTIAL = "absent"
"""A guest if the file shows credentials anywhere, and otherwise unknown. The view decides."""

REDACTED = (
    r"(?i)redacted|\*\*\*|^\*+$|•|…|\.\.\.$|"
    r"^(?:\w+ )?"
    r"(?:x{3,}|[\[<(]?(?:filtered|masked|hidden|removed|scrubbed|omitted|censored)[\]>)]?)$"
)
_NO_VALUE = r"(?i)^\s*(?:null|none|nil|n/a|\"\"|bearer|basic)?\s*$|^[{\[]\""


def identity(
    steps: Steps, logged: Collection[str], masker: Masker, basic_user_is_name: bool
) -> dict[str, str]:
    """`logged` are the inputs that have a value in any row. The others are not worth planning."""
    given = {
        name: steps.let(case([(f"NOT {matches(identifier(name), _NO_VALUE)}", f'trim("{name}")')]))
        for name in IDENTITY_INPUTS[:6]
        if name in logged
    }
    withheld = {name: steps.let(matches(each, REDACTED)) for name, each in given.items()}
    redacted = steps.let(f"coalesce({any_of(withheld.values())}, false)")
    nothing = "NULL::VARCHAR"
    token, authorization = given.get("token", nothing), given.get("authorization", nothing)
    scheme = steps.let(f"lower({extract(f'coalesce({authorization}, {token})', '^([^ ]+) ')})")
    name, token, authorization, api_key, user, query_key = (
        steps.let(case([(f"NOT {withheld[each]}", given[each])])) if each in given else nothing
        for each in IDENTITY_INPUTS[:6]
    )
    header = steps.let(f"coalesce({token}, {authorization})")
    is_basic = f"{header} ILIKE 'basic %'"
    user = steps.let(f"coalesce(CASE WHEN {is_basic} THEN {_basic_user(header)} END, {user})")
    key = steps.let(
        f"coalesce(CASE WHEN NOT {is_basic} THEN {_key_in(header)} END, {api_key}, {query_key})"
    )
    if basic_user_is_name:
        name = steps.let(f"coalesce({name}, CASE WHEN {key} IS NULL THEN {user} END)")
    # A name that is itself a credential must not be shown.
    unsafe = steps.let(f"{matches(name, masker.known)} OR {name} = {key} OR strlen({name}) > 200")
    unreadable = f"CASE WHEN {is_basic} THEN {header} END"
    secret = f"coalesce({key}, {user}, CASE WHEN {unsafe} THEN {name} END, {unreadable})"
    fingerprint = steps.let(f"left(sha256({secret}), 16)")
    name = steps.let(f"CASE WHEN {unsafe} IS NOT TRUE THEN {name} END")
    logs_scheme = _is_logged("authorization")
    logs_keys = any_of(["token_field <> ''", logs_scheme, *map(_is_logged, API_KEY_HEADERS)])
    return {
        "caller": f"coalesce({name}, {fingerprint})",
        "token": fingerprint,
        # Basic users on some lines say nothing about bearer tokens on the others.
        "shows_credentials": f"coalesce({header}, {api_key}) IS NOT NULL",
        "caller_kind": case(
            [
                (f"{name} IS NOT NULL", "'name'"),
                (f"{fingerprint} IS NOT NULL", "'token'"),
                (redacted, "'unknown'"),
                (logs_keys, "'guest'"),
            ],
            literal(NO_CREDENTIAL),
        ),
        "auth_scheme": case(
            [
                (f"{scheme} IN ('bearer', 'basic')", scheme),
                (f"{authorization} IS NOT NULL", "'other'"),
                (f"{redacted} OR {token} IS NOT NULL", "NULL"),
                (f"{logs_scheme} AND ({name} IS NULL OR {fingerprint} IS NOT NULL)", "'none'"),
            ]
        ),
    }


def _is_logged(header: str) -> str:
    logged = "request_headers_logged"
    return f"({logged} = {literal(ALL_LOGGED)} OR contains({logged}, ',{header},'))"


def _basic_user(header: str) -> str:
    """Some APIs leave the user empty and take the key as the password."""
    pair = f"try(decode(from_base64(trim({header}[7:])), 'replace'))"
    return extract(pair, "^:?([^:]+)")


def _key_in(header: str) -> str:
    """Signed schemes differ on every request, except for the part that names the key."""
    named = extract(header, r'(?i)^\S+ .*\b(?:Credential|username|keyId|oauth_token)="?([^/", ]+)')
    return f"coalesce({named}, {substitute(header, r'^[A-Za-z][A-Za-z0-9-]* +', '')})"


def client_ip(steps: Steps, trusted_proxies: int, secrets: str) -> dict[str, str]:
    """Counts back from the gateway's own peer: anything further left is the client's claim."""
    hops = "string_split(address, ',')"
    if trusted_proxies:
        forwarded = "CASE WHEN address IS DISTINCT FROM forwarded THEN forwarded END"
        hops = f"string_split(concat_ws(',', {forwarded}, address), ',')"
    hops = steps.let(hops)
    own = "CASE WHEN address IS NULL THEN 1 ELSE 0 END"
    hop = steps.let(f"trim({hops}[greatest(len({hops}) - {trusted_proxies} + {own}, 1)])")
    hop = lowered_unless_secret(hop, secrets)
    bare = substitute(hop, r"^\[([^\]]*)\](?::\d+)?$|^([\d.]+):\d+$", r"\1\2")
    bare = substitute(bare, r"^::ffff:(\d+\.)", r"\1")
    address_or_host = (
        r"^([\d.]{7,15}|[\da-f]*:[\da-f:.]{1,43}|localhost|[a-z\d-]+(?:\.[a-z\d-]+)+)$"
    )
    return {"client_ip": extract(bare, address_or_host)}


def bare_credential(steps: Steps, value: str) -> str:
    """Without its scheme, and only if long enough to be told from ordinary text."""
    bare = steps.let(f"split_part({value}, ' ', -1)")
    return steps.let(f"CASE WHEN strlen({bare}) >= 8 THEN {bare} END")
