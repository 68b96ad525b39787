"""How a log is read, and what is kept of it beyond the columns that every store has."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal

from gateaudit.core.headers import header_key

DETECT = "auto"
"""The log format that drops a remembered one."""

Part = Literal[
    "request_header",
    "response_header",
    "request_body",
    "response_body",
    "response",
    "url",
    "field",
    "jwt",
]
WORD_STARTS, WORD_ENDS = "(?:^|[^A-Za-z0-9])", "(?:$|[^A-Za-z0-9])"


@dataclass(frozen=True, order=True)
class Probe:
    """One column to capture.

    `names` are header names, fields of the log, claims of the request's token, or dotted fields of
    a JSON body; none means the whole body. `keep` is
    - `value`: the first that is present, masked;
    - `name`: the same as a caller's name, or its fingerprint if it may be a secret;
    - `number`: the same as a number;
    - `hash`: a keyed hash of all of them, to compare with other requests;
    - `rest`: a keyed hash of the body without them, if it has any of them;
    - `test`: whether `pattern` matches the first that is present;
    - `digest`: the same for its fingerprint, so that a policy need not hold a secret;
    - `echo`: whether the response repeats this request header, or for `response` the credential;
    - `find`: where `pattern` occurs in the `response` or the `url`, or NULL;
    - `outline`: what `store/outline.py` describes.
    """

    part: Part
    keep: Literal[
        "value", "name", "number", "hash", "rest", "test", "digest", "echo", "find", "outline"
    ]
    names: tuple[str, ...] = ()
    pattern: str = ""

    def __post_init__(self) -> None:
        if self.part.endswith("header"):
            object.__setattr__(self, "names", tuple(map(header_key, self.names)))

    @property
    def kind(self) -> str:
        """The SQL type of its column."""
        if self.keep in ("test", "digest", "echo"):
            return "BOOLEAN"
        return "DOUBLE" if self.keep == "number" else "VARCHAR"

    @staticmethod
    def keeps_text(column: str) -> bool:
        """Whether the column is a probe's, and holds text from the log."""
        return column.split(":")[1:2] in (["value"], ["find"])

    @staticmethod
    def keeps_name(column: str) -> bool:
        return column.split(":")[1:2] == ["name"]

    @property
    def column(self) -> str:
        pattern = hashlib.sha256(self.pattern.encode()).hexdigest()[:8] if self.pattern else ""
        return ":".join(filter(None, (self.part, self.keep, ",".join(self.names), pattern)))


@dataclass(frozen=True, order=True)
class Secret:
    """A pattern to mask in everything that is kept."""

    pattern: str
    standalone: bool = False
    """It counts only when no letter or digit touches it."""
    spares_ids: bool = False
    """It is not masked in request ids."""

    @property
    def detector(self) -> str:
        if self.standalone:
            return f"{WORD_STARTS}(?:{self.pattern}){WORD_ENDS}"
        return f"(?:{self.pattern})"


@dataclass(frozen=True)
class Capture:
    probes: frozenset[Probe] = frozenset()
    secrets: frozenset[Secret] = frozenset()
    bodies: bool = True
    """False skips the bodies, for a temporary store that only limits are replayed on."""

    @property
    def searches(self) -> list[Probe]:
        return sorted(each for each in self.probes if each.part == "response" and each.pattern)

    @property
    def fields(self) -> list[str]:
        return sorted(name for each in self.probes if each.part == "field" for name in each.names)

    @property
    def columns(self) -> list[str]:
        return sorted(each.column for each in self.probes)

    def __or__(self, other: "Capture") -> "Capture":
        return Capture(
            self.probes | other.probes, self.secrets | other.secrets, self.bodies or other.bodies
        )


@dataclass(frozen=True)
class Reading:
    """How a source was read."""

    log_format: str | None = None
    """The name of a built-in format, or a key of the manifest's `formats`."""
    timezone: str | None = None
    """For times that state none. UTC is assumed otherwise, with a note."""
    trusted_proxies: int = 0
    """How many proxies in front of the gateway append to X-Forwarded-For."""
    basic_user_is_name: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """What a command says about reading. Where it says nothing, a log is read as it was before."""

    log_format: str | tuple[str, ...] | None = None
    """Of several, a mapping adjusts the one before it, and anything else replaces that."""
    timezone: str | None = None
    trusted_proxies: int | None = None
    basic_user_is_name: bool | None = None

    def over(self, remembered: Reading) -> Reading:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.log_format == DETECT:
            given["log_format"] = None
        return replace(remembered, **given)
