"""Keeping a config's secrets out of a policy. Whatever is written passes through here."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import pyarrow as pa

from gateaudit.ingest.capture.masking import JWT, SENSITIVE_NAME, WELL_KNOWN
from gateaudit.ingest.capture.randomness import UUID, without_random
from gateaudit.policies.gateways.building import escaped
from gateaudit.policies.gateways.conditions import Condition, with_tests
from gateaudit.policies.gateways.values import CREDENTIAL, Subject, ValueTest
from gateaudit.policies.match import DIGEST
from gateaudit.store.hashing import fingerprint_of
from gateaudit.store.schema import MASK

_KNOWN = re.compile("|".join([JWT, UUID, *WELL_KNOWN.values(), r"\b(?=[a-f]*\d)[0-9a-f]{16,}\b"]))
# Any other header may be a password in all but name, as `X-Internal: letmein` is.
_DESCRIPTIVE = re.compile(
    r"(?i)agent|content-type|accept|origin|referer|upgrade|host|proto|scheme|country|version|method"
    r"|tier|plan|role|type|class|group|level|tenant|env|forwarded|real-ip|requested-with|format|-ip$"
)
_SHORTEST_SECRET = 6
_WORD = rf"(?:[\w=/-]|\\[^\w\s]){{{_SHORTEST_SECRET + 1},}}"


@lru_cache(maxsize=1 << 12)
def masked(text: str) -> str:
    """With whatever looks random, or like a known kind of key, replaced."""
    return str(without_random(pa.array([_KNOWN.sub(MASK, text)]))[0].as_py())


def _is_sensitive(subject: Subject) -> bool:
    name = subject.name.lower()
    is_a_claim = re.search(r"[_.-](?:sub|subject|user|name|tier|plan|role|scope|iss|aud)$", name)
    return bool(not is_a_claim and (re.fullmatch(SENSITIVE_NAME, subject.name) or "cookie" in name))


def _holds_secrets(subject: Subject) -> bool:
    is_sent = subject.kind in ("header", "query") or subject.name.startswith("arg_")
    return _is_sensitive(subject) or (is_sent and not _DESCRIPTIVE.search(subject.name))


def _is_secret(subject: Subject, value: str) -> bool:
    is_long = len(value) >= _SHORTEST_SECRET or _is_sensitive(subject)
    return masked(value) != value or (is_long and _holds_secrets(subject))


def _is_a_key(subject: Subject, caller: str) -> bool:
    """A caller may as well be a name, which its fingerprint would not find."""
    return masked(caller) != caller or bool(
        subject == CREDENTIAL and not re.fullmatch(r"[a-z]{1,11}", caller)
    )


def without_secrets(condition: Condition, on_widening: Callable[[Subject], None]) -> Condition:
    """A secret becomes its fingerprint where one can be compared, and a wildcard elsewhere."""

    def hidden(test: ValueTest) -> ValueTest:
        subject, is_whole = test.subject, test.form in ("is", "any_case")
        if subject.kind in ("caller", "token"):
            values = (fingerprint_of(e) if _is_a_key(subject, e) else e for e in test.values)
            return replace(test, values=tuple(values))
        if test.form == "network" or subject.kind == "method":
            return test
        if is_whole and not any(_is_secret(subject, each) for each in test.values):
            return test
        if is_whole and subject.kind in ("header", "field"):
            return ValueTest(subject, "is", tuple(DIGEST + fingerprint_of(e) for e in test.values))
        regexes = regexes_of(test)
        widened = tuple(_widened(subject, each) for each in regexes)
        widened = (".",) if is_whole and subject.kind == "query" else widened
        if widened == regexes:
            return test
        on_widening(subject)
        return ValueTest(subject, "regex", widened)

    return with_tests(condition, hidden)


def regexes_of(test: ValueTest) -> tuple[str, ...]:
    if test.form == "regex":
        return test.values
    forms = {"prefix": "^{}", "any_case": "(?i)^{}$"}
    wildcard = ".*" if test.form == "glob" else r"\*"
    return tuple(
        forms.get(test.form, "^{}$").format(escaped(each).replace(r"\*", wildcard))
        for each in test.values
    )


def _widened(subject: Subject, regex: str) -> str:
    """A prefix such as `sk_live_` is a kind of key, and no secret."""
    if _holds_secrets(subject):
        keeps_prefix = r"(?![a-z]{1,6}(?:[_-][a-z]{1,7})?[_-](?:[(.\[]|\\[wdS]|$))"
        regex = re.sub(rf"(?<![\w\\-]){keeps_prefix}{_WORD}", ".+", regex)
    if subject.kind == "url":
        regex = re.sub(rf"\b({SENSITIVE_NAME}=){_WORD}", r"\1[^&]+", regex)
    return masked(regex).replace(MASK, "[^/]+" if subject.kind == "path" else ".+")


def label_of(key: str, value: str) -> str:
    """A descriptor's entry, for a name or a comment."""
    is_safe = (
        value
        and not (_is_sensitive(Subject("", key)) and key != "generic_key")
        and masked(value) == value
    )
    return (
        f"{key}-{value.strip('/')}"
        if is_safe
        else f"{key}-{fingerprint_of(value)[:6]}"
        if value
        else key
    )
