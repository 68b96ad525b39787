"""Masks secrets in text that is kept. Every text column passes through here before it is stored."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from gateaudit.core.arrays import Columns
from gateaudit.core.distinct import compute, spread
from gateaudit.core.sql import Database, Sql, call, column, concat, private, when
from gateaudit.store.plan import Secret

MASK = "***"
MAX_KEPT_CHARACTERS = 500
UUID = "-".join(f"[0-9a-fA-F]{{{length}}}" for length in (8, 4, 4, 4, 12))
JWT = r"eyJ[\w-]{8,}\.[\w-]{4,}\.[\w-]*"
SENSITIVE_NAME = (
    r"(?i:[\w.\[\]%-]*(?:token|key|secret|passw|pwd|pass|auth|sig|session|sess|sid|credential"
    r"|jwt|bearer|code|ticket|otp|pin|assertion|hmac)[\w.\[\]%-]*)"
)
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
# Any long run that could be random. A lone UUID has neither 20 letters in a row nor one past f.
MAYBE_OPAQUE = r"\w{20}|[g-zG-Z_][\w-]{19}|[\w-]{19}[g-zG-Z_]|[\w-]{9}[g-zG-Z_][\w-]{10}"
_LABELLED = rf"((?i:bearer|basic) +|{SENSITIVE_NAME}\"? ?[=:] ?\"?|://[^/ :@]*:)[^\s\"&,;@<>]{{4,}}"


class Masker:
    def __init__(self, secrets: Iterable[Secret]) -> None:
        built_in = Secret("|".join([*WELL_KNOWN.values(), JWT]))
        self._secrets = [built_in, *sorted(secrets)]
        self.known = "|".join(each.detector for each in self._secrets)
        """Matches any text that holds a secret of a known pattern."""

    def mask_known(self, text: Sql) -> Sql:
        for secret in self._secrets:
            text = text.shared()
            text = when(text.matches(secret.detector), text.substitute(secret.pattern, MASK), text)
        return text

    def mask_opaque(self, text: Sql) -> Sql:
        """Also masks what merely looks random. UUIDs and 24-digit object ids are left as ids."""
        mixed = r"(?:[\w-]*?(?:[A-Za-z]\d|\d[A-Za-z])){3}"
        random = rf"{mixed}|[\w-]*(?:\d{{20}}|_[A-Za-z0-9]{{20}}|[A-Z]{{12}}|[a-z]{{32}})"
        # RE2 cannot look ahead, so long runs are fenced first and then judged one by one.
        return (
            self.mask_known(text)
            .substitute(r"[\x01\x02]", "")
            .substitute(r"[\w-]{20,}", "\x01\\0\x02")
            .substitute(rf"\x01({UUID}|[0-9a-f]{{24}})\x02", r"\1")
            .substitute(rf"\x01(?:{random})[\w-]*\x02", MASK)
            .substitute(r"[\x01\x02]", "")
        )

    def is_suspect(self, values: pa.Array, *, free_text: bool) -> pa.Array:
        pattern = f"{self.known}|{MAYBE_OPAQUE}|{_LABELLED}" if free_text else self.known
        too_long = pc.greater(pc.binary_length(values), MAX_KEPT_CHARACTERS)
        return pc.or_(pc.match_substring_regex(values, pattern), too_long).fill_null(False)

    def masked(self, database: Database, columns: Columns, *, free_text: bool) -> Columns:
        """Ids look random by nature, so only `free_text` is masked for its looks."""
        if not columns:
            return {}
        encoded = {name: _values_and_codes(each) for name, each in columns.items()}
        values = pa.concat_arrays([each for each, _ in encoded.values()])
        suspect = self.is_suspect(values, free_text=free_text)
        if not suspect.true_count:
            return columns
        text = column("text")
        if free_text:
            text = self.mask_opaque(text.substitute(_LABELLED, rf"\1{MASK}"))
        else:
            text = self.mask_known(text)
        outputs = {"text": call("left", text, MAX_KEPT_CHARACTERS)}
        fixed = compute(database, {"text": values.filter(suspect)}, lambda _: outputs)["text"]
        values = pc.replace_with_mask(values, suspect, fixed)
        result = {}
        for name, (own, codes) in encoded.items():
            own, values = values[: len(own)], values[len(own) :]
            result[name] = own if codes is None else spread(own, codes)
        return result


def _values_and_codes(texts: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    if pa.types.is_dictionary(texts.type):
        return texts.dictionary, texts.indices
    return texts, None


def holds(text: Sql, credential: Sql) -> Sql:
    """A short or plain word, such as the `undefined` of a broken client, is no credential."""
    plausible = (credential.size() >= 16) | credential.matches("[0-9_-]")
    return when(text.contains(credential), plausible, False)


def lowered_unless_secret(host: Sql, secrets: str) -> Sql:
    """In lower case, a secret would pass for a host name and no longer match its pattern."""
    return when(~host.matches(secrets), host.lower())


def scrubbed(text: Sql, credentials: Iterable[Sql]) -> Sql:
    """Masks the request's own credentials, whatever they look like."""
    for credential in credentials:
        text = text.shared()
        text = when(holds(text, credential), text.replace(credential, MASK), text)
    return text


def keyed_hash(key: str, text: Sql) -> Sql:
    return call("left", call("sha256", concat(private(key), text)), 16)
