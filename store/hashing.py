"""Keyed hashes, which let a hidden value still be compared. Each store has its own key."""

import hashlib
from collections.abc import Mapping
from typing import TypeVar

from gateaudit.core.sql import Sql, call, concat, private
from gateaudit.store.schema import MASK

Entry = TypeVar("Entry")


def keyed_hash(key: str, text: Sql) -> Sql:
    return call("left", call("sha256", concat(private(key), text)), 16)


def hash_of(key: str, text: str) -> str:
    """What `keyed_hash` gives for this text."""
    return hashlib.sha256((key + text).encode(errors="replace")).hexdigest()[:16]


def hidden_form(key: str, text: Sql) -> Sql:
    return concat(MASK, keyed_hash(key, text))


def hidden_form_of(key: str, text: str) -> str:
    return MASK + hash_of(key, text)


def fingerprint(credential: Sql) -> Sql:
    return call("left", call("sha256", credential), 16)


def fingerprint_of(credential: str) -> str:
    """Unkeyed, so that a policy can name a token without holding it."""
    return hashlib.sha256(credential.encode(errors="replace")).hexdigest()[:16]


def with_fingerprints(by_name: Mapping[str, Entry]) -> dict[str, Entry]:
    """A caller's name that looks like a key is stored as its fingerprint, and must still match."""
    return {fingerprint_of(name): each for name, each in by_name.items()} | dict(by_name)
