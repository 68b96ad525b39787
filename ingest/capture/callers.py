"""Who called, and from where. Credentials end here, as fingerprints."""

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns
from gateaudit.core.distinct import Inputs
from gateaudit.core.sql import NULL, Sql, any_of, call, case, first_of, when
from gateaudit.ingest.capture.bodies import from_base64
from gateaudit.ingest.capture.masking import Masker, is_distinctive
from gateaudit.ingest.capture.randomness import without_random
from gateaudit.store.hashing import fingerprint
from gateaudit.store.schema import ALL_LOGGED, NO_CREDENTIAL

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
    "name_is_id",
    "unauthorized",
    "request_headers_logged",
)

REDACTED = (
    r"(?i)redacted|\*\*\*|^\*+$|•|…|\.\.\.$|"
    r"^(?:\w+ )?"
    r"(?:x{3,}|[\[<(]?(?:filtered|masked|hidden|removed|scrubbed|omitted|censored)[\]>)]?)$"
)
_NO_VALUE = r"(?i)^\s*(?:null|none|nil|n/a|\"\"|bearer|basic)?\s*$|^[{\[]\""
SCHEME = r"^(?i:bearer|basic|token|apikey) +([^ ]{8,}$)"
_SUBJECT_CLAIMS = ("sub", "client_id", "azp")
_OBJECT_ID = "^[0-9a-f]{24}$"


def with_random_names(inputs: Columns) -> Columns:
    names = inputs["name"].cast(pa.string())
    return inputs | {"random_name": pc.not_equal(without_random(names), names)}


def identity(inputs: Inputs, masker: Masker, basic_user_is_name: bool) -> dict[str, Sql]:
    given = {
        name: when(~inputs[name].matches(_NO_VALUE), call("trim", inputs[name])).shared()
        for name in IDENTITY_INPUTS[:6]
    }
    withheld = {name: each.matches(REDACTED).shared() for name, each in given.items()}
    redacted = any_of(each.is_true() for each in withheld.values()).shared()
    scheme = first_of(given["authorization"], given["token"]).extract("^([^ ]+) ").lower().shared()
    name, token, authorization, api_key, user, query_key = (
        when(~withheld[each], value).shared() for each, value in given.items()
    )
    header = first_of(token, authorization).shared()
    is_basic = header.lower().starts_with("basic ")
    # Some APIs leave the user empty and take the key as the password.
    user = first_of(when(is_basic, basic_pair(header).extract("^:?([^:]+)")), user).shared()
    key = first_of(when(~is_basic, _key_in(header)), api_key, query_key).shared()
    if basic_user_is_name:
        name = name.or_else(when(key.is_null(), user)).shared()
    # A name that is itself a credential must not be shown.
    is_random = inputs["random_name"] & inputs["name_is_id"].is_null() & ~name.matches(_OBJECT_ID)
    holds_key = name.eq(key) | (name.contains(key) & is_distinctive(key))
    unsafe = any_of([is_credential(name, masker), holds_key, is_random, name.size() > 200]).shared()
    secret = first_of(
        key, user, when(unsafe, name.substitute(SCHEME, r"\1")), when(is_basic, header)
    )
    token_id = fingerprint(secret).shared()
    # Nothing here verifies a signature, so a token that the server turned down names nobody.
    claims = when(inputs["unauthorized"].is_null(), jwt_claims(key)).shared()
    subject = first_of(*(claim(claims, each) for each in _SUBJECT_CLAIMS)).shared()
    is_odd = subject.matches(masker.known) | (subject.size() > 200)
    subject = when(is_odd, fingerprint(subject), subject)
    name = when(unsafe.is_not_true(), name).or_else(subject).shared()

    def is_logged(header: str) -> Sql:
        logged = inputs["request_headers_logged"]
        return logged.eq(ALL_LOGGED) | logged.contains(f",{header},")

    logs_scheme = is_logged("authorization")
    logs_keys = any_of(
        [inputs["token_field"].ne(""), logs_scheme, *map(is_logged, API_KEY_HEADERS)]
    )
    return {
        "caller": first_of(name, token_id),
        "token": token_id,
        # Basic users on some lines say nothing about bearer tokens on the others.
        "shows_credentials": first_of(header, api_key).is_not_null(),
        "caller_kind": case(
            [
                (name.is_not_null(), "name"),
                (token_id.is_not_null(), "token"),
                (redacted, "unknown"),
                (logs_keys, "guest"),
            ],
            NO_CREDENTIAL,
        ),
        "auth_scheme": case(
            [
                (scheme.is_in(["bearer", "basic"]), scheme),
                (authorization.is_not_null(), "other"),
                (redacted | token.is_not_null(), NULL),
                (logs_scheme & (name.is_null() | token_id.is_not_null()), "none"),
            ]
        ),
    }


def jwt_claims(credential: Sql) -> Sql:
    """The payload of a JSON web token, or NULL."""
    payload = credential.extract(r"^eyJ[\w-]+\.([\w-]+)=*\.").shared()
    decoded = when(credential.starts_with("eyJ"), from_base64(payload)).shared()
    return when(call("json_valid", decoded), decoded).shared()


def claim(claims: Sql, name: str) -> Sql:
    """A name with dots is tried whole, since namespaced claims are URLs, and then as a path."""
    whole = "/" + name.replace("~", "~0").replace("/", "~1")
    pointers = dict.fromkeys((whole, whole.replace(".", "/")))
    return first_of(*(call("json_extract_string", claims, each) for each in pointers)).unless("")


def is_credential(name: Sql, masker: Masker) -> Sql:
    return name.matches(masker.known) | is_distinctive(name.extract(SCHEME))


def basic_pair(header: Sql) -> Sql:
    return call(
        "try", call("decode", call("from_base64", call("trim", header.items(7))), "replace")
    )


def _key_in(header: Sql) -> Sql:
    """Signed schemes differ on every request, except for the part that names the key."""
    named = header.extract(r'(?i)^\S+ .*\b(?:Credential|username|keyId|oauth_token)="?([^/", ]+)')
    return named.or_else(header.substitute(r"^[A-Za-z][A-Za-z0-9-]* +", ""))
