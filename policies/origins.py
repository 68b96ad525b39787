"""Where a policy says that a value comes from: `header:NAME`, `field:NAME` or `jwt:CLAIM`."""

import re
from collections.abc import Sequence
from typing import Literal

from gateaudit.core.yaml_document import suggest
from gateaudit.policies.patterns import confined
from gateaudit.store.plan import Part, Probe

_PARTS: dict[str, Part] = {"header": "request_header", "field": "field", "jwt": "jwt"}


def checked_origin(text: str, kinds: Sequence[str], words: Sequence[str] = ()) -> str:
    """One of `words`, or a name after one of `kinds`."""
    kind, colon, name = (each.strip() for each in text.partition(":"))
    if not colon and kind.lower() in words:
        return kind.lower()
    name = name.removeprefix("$")
    form = r"[A-Za-z0-9_.-]+" if kind.lower() == "header" else r"[^,]+"
    if kind.lower() in kinds and re.fullmatch(form, name):
        return f"{kind.lower()}:{name}"
    raise ValueError(f"unknown value; {suggest(text, [*words, *(f'{e}:NAME' for e in kinds)])}")


def probe_of(
    origin: str, keep: Literal["name", "number", "hash", "test", "digest"], pattern: str = ""
) -> Probe:
    kind, _, name = origin.partition(":")
    return Probe(_PARTS[kind], keep, (name.removeprefix("$"),), pattern)


def path_probe(regex: str) -> Probe:
    """Tries it at ingest, for the paths of which a part is then hidden."""
    return Probe("url", "find", (), f"^{confined(regex, '?')}")


def prefix_probe(prefix: str) -> Probe:
    return path_probe(f"^{re.escape(prefix)}")
