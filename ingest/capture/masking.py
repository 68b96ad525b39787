"""Masks secrets in text that is kept. Every text column passes through here before it is stored."""

import re
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns
from gateaudit.core.dictionaries import is_encoded, spread
from gateaudit.core.distinct import compute
from gateaudit.core.sql import Database, Sql, call, column, reduced, when
from gateaudit.ingest.capture.randomness import MAYBE_RANDOM, without_random
from gateaudit.store.hashing import fingerprint, hidden_form
from gateaudit.store.plan import Secret
from gateaudit.store.schema import MASK

MAX_KEPT_CHARACTERS = 500
LEAST_CREDENTIAL_BYTES = 6
JWT = r"eyJ[\w-]{8,}\.[\w-]{4,}\.[\w-]*"
_NAME = r"[\w.\[\]%-]*"
# These say "secret" wherever they stand in a name. The short ones also occur inside ordinary words,
# such as `shipping` and `author`, so they count only as a word of their own.
_SECRET_PARTS = (
    "token|secret|passw|pwd|credential|signature|session|jwt|bearer|assertion|hmac|oauth"
)
_SECRET_WORDS = (
    "pw|pass|passphrase|passcode|auth|authorization|sig|sess|sid|ticket|otp|totp|pin|cvv|cvc"
)
SENSITIVE_NAME = (
    rf"(?:{_NAME}(?i:{_SECRET_PARTS}){_NAME}|{_NAME}(?i:key|code|sessid|pass|auth|sig)s?(?:[\d\]]|%5[dD])*"
    rf"|(?:{_NAME}[^A-Za-z&?;#\s])?(?i:{_SECRET_WORDS}|key|code)(?:[^a-z=&\s:\"]{_NAME})?)"
)
_CLAIM = (
    r"(?i)(?:jwt|token|oauth)[_.-](?:claims?[_.-])?"
    r"(?:sub|subject|azp|client[_-]?id|user(?:name|[_-]?id)?|(?:tenant|org)(?:[_-]?id)?|plan|tier)$"
)
_HARMLESS_NAME = (
    r"(?i:(?:sort|order|group|partition|primary|foreign|cache|filter|meta|project|issue)[_.-]?key"
    r"|(?:country|currency|lang|language|locale|region|state|city|area|zip|postal|post|status|error"
    r"|reason|product|category|airport|bar|en|de|uni|geo)[_.-]?code|bypass|compass)s?"
)
_EMAIL = (
    r"[\w.%+-]+@(?:[A-Za-z][A-Za-z0-9-]*|\d+[A-Za-wyz\d][A-Za-z0-9-]*)"
    r"(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}"
)
_CARD = (
    r"\b(?:(?:4\d|5[1-5]|2[2-7]|6\d|35)\d\d(?:[ +-]?\d{4}){3}|3[47]\d\d[ +-]?\d{6}[ +-]?\d{5})\b"
)
PERSONAL = f"{_EMAIL}|{_CARD}"
_PASSWORD_IN_URL = r"(://?[^/\s:@?&]*:)[^/\s?&]+@"
# Keys whose issuers gave them a prefix so that they can be recognised.
WELL_KNOWN = {
    "private key": r"-----BEGIN (?:[A-Z0-9]+ )*PRIVATE KEY",
    "AWS access key": r"\bAKIA[0-9A-Z]{16}\b",
    "GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{22})\w*",
    "GitLab token": r"\bglpat-[\w-]{20,}",
    "Google API key": r"\bAIza[\w-]{35}",
    "Slack token": r"\bxox[abprs]-[A-Za-z0-9-]{10,}",
    "Stripe secret key": r"\b[sr]k_live_[A-Za-z0-9]{16,}",
}
PASSWORD_HASH = "|".join(
    [
        r"\$2[abxy]?\$\d\d\$[./A-Za-z0-9]{50,}",
        r"\$argon2(?:id|i|d)\$(?:v=\d+\$)?m=\d+,[\w=,]+\$[\w+/=.$-]{16,}",
        r"\$(?:scrypt|s[012]|7|pbkdf2(?:-sha\d+)?)\$[\w=,./]+\$[\w+/=.$-]{16,}",
        r"\b(?:scrypt|pbkdf2)(?:[_:-](?:sha\d+|\d+))*\$[\w+/=.-]+\$[\w+/=.$-]{16,}",
    ]
)
_LABELLED = rf"((?i:bearer|basic) +|\b{SENSITIVE_NAME}\"? ?[=:] ?\"?)[^\s\"&,;<>]{{4,}}"
# What broken clients send in place of a credential.
_NOT_A_CREDENTIAL = r"(?i)^(?:undefined|anonymous|password|default|unknown|invalid|x-oauth-basic)$"


class Masker:
    def __init__(self, secrets: Iterable[Secret], hash_key: str) -> None:
        built_in = Secret("|".join([*WELL_KNOWN.values(), PASSWORD_HASH, JWT]))
        self._secrets, self.hash_key = [built_in, *sorted(secrets)], hash_key
        self.known = "|".join(each.detector for each in self._secrets)
        """Matches any text that holds a secret of a known pattern."""

    def mask_known(self, text: Sql) -> Sql:
        for secret in self._secrets:
            text = text.shared()
            text = when(text.matches(secret.detector), text.substitute(secret.pattern, MASK), text)
        return text

    def mask_recognised(self, text: Sql) -> Sql:
        """Known patterns, passwords in URLs, e-mail addresses and card numbers."""
        text = self.mask_known(text).substitute(_PASSWORD_IN_URL, rf"\1{MASK}@")
        return text.substitute(PERSONAL, MASK)

    def free_texts(self, database: Database, columns: Columns) -> Columns:
        """For text that a server or a client chose, such as a warning."""

        def masked(texts: pa.Array) -> pa.Array:
            hidden = self.mask_recognised(mask_named(column("text"), _LABELLED))
            found = _rewritten(database, texts, hidden)
            return pc.utf8_slice_codeunits(without_random(found), 0, MAX_KEPT_CHARACTERS)

        suspect = f"{self.known}|{MAYBE_RANDOM}|{_LABELLED}|{_CARD}|@"
        return _where_suspect(columns, suspect, masked)

    def ids(self, database: Database, columns: Columns) -> Columns:
        """Ids look random by nature. One that holds a secret becomes a hash, to be found by."""
        secrets = "|".join([*(e.detector for e in self._secrets if not e.spares_ids), _EMAIL])
        hidden = hidden_form(self.hash_key, column("text"))
        return _where_suspect(columns, secrets, lambda texts: _rewritten(database, texts, hidden))

    def callers(self, database: Database, columns: Columns) -> Columns:
        """A name that may be a secret becomes its fingerprint, so that callers stay apart."""

        def hidden(texts: pa.Array) -> pa.Array:
            is_safe = pc.and_(
                pc.equal(without_random(texts), texts),
                pc.invert(pc.match_substring_regex(texts, f"{self.known}|.{{201}}")),
            )
            return pc.if_else(
                is_safe, texts, _rewritten(database, texts, fingerprint(column("text")))
            )

        encoded = {name: pc.dictionary_encode(each) for name, each in columns.items()}
        return _where_suspect(encoded, f"{self.known}|{MAYBE_RANDOM}|.{{201}}", hidden)

    def names(self, database: Database, columns: Columns) -> Columns:
        """For names that a random look does not make secret, such as hosts."""
        hidden = call("left", self.mask_known(column("text")), MAX_KEPT_CHARACTERS)
        return _where_suspect(
            columns, self.known, lambda texts: _rewritten(database, texts, hidden)
        )

    def matches_known(self, texts: Sequence[str]) -> list[bool]:
        return list(pc.match_substring_regex(pa.array(texts, pa.string()), self.known).to_pylist())


def names_a_secret(name: str) -> bool:
    """Of a header or a field. One such as `jwt_sub` holds only whom a token was issued to."""
    return bool(re.fullmatch(SENSITIVE_NAME, re.sub(_CLAIM, "", name)))


def mask_named(text: Sql, pattern: str) -> Sql:
    """Masks what follows the pattern's first group, unless that is a name such as `sort_key`."""
    # RE2 cannot look behind, so the sign after a harmless name is swapped for a while.
    fenced = text.replace("\x01", "").substitute(rf"(\b{_HARMLESS_NAME})=", "\\1\x01")
    return fenced.substitute(pattern, rf"\1{MASK}").replace("\x01", "=")


def _rewritten(database: Database, texts: pa.Array, expression: Sql) -> pa.Array:
    return compute(database, {"text": texts}, lambda _: {"text": expression})["text"]


def _where_suspect(columns: Columns, pattern: str, mask: Callable[[pa.Array], pa.Array]) -> Columns:
    """Masks all the columns in one query, and only their values that match or are too long."""
    if not columns:
        return {}
    encoded = {name: _values_and_codes(each) for name, each in columns.items()}
    values = pa.concat_arrays([each for each, _ in encoded.values()])
    too_long = pc.greater(pc.binary_length(values), MAX_KEPT_CHARACTERS)
    suspect = pc.or_(pc.match_substring_regex(values, pattern), too_long).fill_null(False)
    if not suspect.true_count:
        return columns
    values = pc.replace_with_mask(values, suspect, mask(values.filter(suspect)))
    result = {}
    for name, (own, codes) in encoded.items():
        own, values = values[: len(own)], values[len(own) :]
        result[name] = own if codes is None else spread(own, codes)
    return result


def _values_and_codes(texts: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    if is_encoded(texts):
        return texts.dictionary, texts.indices
    return texts, None


def worth_masking(credential: Sql) -> Sql:
    """NULL for one so short that it would match ordinary text, or that is only a placeholder."""
    credential = credential.shared()
    return when(
        (credential.size() >= LEAST_CREDENTIAL_BYTES) & ~credential.matches(_NOT_A_CREDENTIAL),
        credential,
    ).shared()


def is_distinctive(credential: Sql) -> Sql:
    """Whether finding it in a text is no coincidence, as it might be for a plain word."""
    return (credential.size() >= 16) | ((credential.size() >= 8) & credential.matches("[^A-Za-z]"))


def lowered_unless_secret(host: Sql, secrets: str) -> Sql:
    """In lower case, a secret would pass for a host name and no longer match its pattern."""
    return when(~host.matches(secrets), host.lower())


def scrubbed(text: Sql, credentials: Sql) -> Sql:
    """Masks each of a list of the request's own credentials, whatever they look like."""
    text = text.shared()
    masked = reduced(credentials, text, lambda rest, each: rest.replace(each, MASK))
    return when(text.is_not_null(), masked).or_else(text)
