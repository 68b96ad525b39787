"""What to keep of a log, beyond the columns that every store has."""

import hashlib
from dataclasses import dataclass
from typing import Literal

Part = Literal[
    "request_header", "response_header", "request_body", "response_body", "response", "url"
]


@dataclass(frozen=True, order=True)
class Probe:
    """One column to capture.

    `names` are header names, or dotted fields of a JSON body; none means the whole body. `keep` is
    - `value`: the first that is present, masked;
    - `hash`: a keyed hash of all of them, to compare with other requests;
    - `test`: whether `pattern` matches the first that is present;
    - `echo`: whether the response repeats this request header;
    - `find`: where `pattern` occurs in the `response` or the `url`, or NULL.
    """

    part: Part
    keep: Literal["value", "hash", "test", "echo", "find"]
    names: tuple[str, ...] = ()
    pattern: str = ""

    @property
    def kind(self) -> str:
        """The SQL type of its column."""
        return "BOOLEAN" if self.keep in ("test", "echo") else "VARCHAR"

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

    @property
    def detector(self) -> str:
        if self.standalone:
            return f"(?:^|[^A-Za-z0-9])(?:{self.pattern})(?:$|[^A-Za-z0-9])"
        return f"(?:{self.pattern})"


@dataclass(frozen=True)
class Capture:
    probes: frozenset[Probe] = frozenset()
    secrets: frozenset[Secret] = frozenset()
    bodies: bool = True
    """False skips the bodies, for a temporary store that only limits are replayed on."""

    @property
    def searches(self) -> list[Probe]:
        return sorted(each for each in self.probes if each.part == "response")

    def __or__(self, other: "Capture") -> "Capture":
        return Capture(
            self.probes | other.probes, self.secrets | other.secrets, self.bodies or other.bodies
        )


@dataclass(frozen=True)
class ReadOptions:
    log_format: str | None = None
    timezone: str | None = None
    """For times that state none. UTC is assumed otherwise, with a note."""
    trusted_proxies: int = 0
    """How many proxies in front of the gateway append to X-Forwarded-For."""
    basic_user_is_name: bool = False
    capture: Capture = Capture()
