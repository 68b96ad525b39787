"""How `response_keys` lists the keys of a body: `,one,other,`, without case and separators."""

import re

from gateaudit.store.hashing import hash_of

KEY_SEPARATORS = r"[\s_.,:-]"
HIDDEN_NAMES = "?"
"""An entry that says that some hashed key may be a field's name, rather than an id."""


def plain_key(name: str) -> str:
    return re.sub(KEY_SEPARATORS, "", name.lower())


def hashed_key(name: str, hash_key: str) -> str:
    """The entry for a key that may be data, so that a policy can still forbid it."""
    return "#" + hash_of(hash_key, plain_key(name))
