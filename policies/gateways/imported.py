"""What is read from any gateway's config, before it is written as a policy."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from gateaudit.core.errors import PolicyError
from gateaudit.core.nginx_config import Span
from gateaudit.policies.gateways.conditions import ALWAYS, NEVER, Condition, tests_in
from gateaudit.policies.gateways.hiding import masked
from gateaudit.policies.gateways.values import CALLER, Subject
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Gateway, Policy

# Any other header may be a credential, which a caller's name would show.
_NAMES_SOMEONE = (
    r"(?i)[:_-](?:tenant|user|username|sub|customer|account|org|organi[sz]ation|team|consumer"
    r"|company|project|(?:client|app)(?=[_-]))(?:[_-](?:id|name))?$"
)


class Placed(Protocol):
    @property
    def file(self) -> Path: ...
    @property
    def line(self) -> int: ...


class Edit(NamedTuple):
    """What a stretch of a file's text is to be."""

    file: Path
    span: Span
    text: str


class UnenforceableError(Exception):
    """The config cannot be made to enforce this. The message says what it can."""


@contextmanager
def refusing(limit: str) -> Iterator[None]:
    try:
        yield
    except UnenforceableError as reason:
        raise PolicyError(f"cannot export '{limit}': {reason}") from None


@dataclass(frozen=True)
class Note:
    file: Path
    line: int
    text: str
    loses_a_limit: bool = False


Numbers = Callable[[Limit], Iterable[Edit]]
"""Says what the config has in the places of a limit's numbers, were they these."""


@dataclass(eq=False)
class ImportedLimit:
    name: str
    settings: dict[str, Any]
    """Its keys in a policy, but for its name and its conditions."""
    origins: list[tuple[Placed, str]]
    """The lines that it comes from, and what each is."""
    numbers: Numbers
    when: Condition = ALWAYS
    refuses: Condition = ALWAYS
    is_guessed: bool = False
    """The config does not say whom it counts, so a user may well have corrected that."""
    also_denied: Condition = NEVER


@dataclass
class Imported:
    gateway: Gateway
    files: list[Path] = field(default_factory=list)
    limits: list[ImportedLimit] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    logs: dict[str, Any] = field(default_factory=dict)
    identity: dict[str, str] = field(default_factory=dict)
    ladders: list[list[ImportedLimit]] = field(default_factory=list)
    """Limits of which one with a longer period may not allow less."""
    restructure: "Restructure | None" = None

    def note(self, place: Placed, text: str) -> None:
        """On what was assumed, or could only be approached."""
        self._add(Note(place.file, place.line, text))

    def leave_out(self, place: Placed, text: str) -> None:
        self._add(Note(place.file, place.line, f"left out: {text}", True))

    def _add(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def name_callers(self) -> None:
        """Where the limits count by one name, that is what reports should call a caller."""
        limits = [each for each in self.limits if each.settings.get("enabled", True)]
        keys = {str(each.settings["key"]) for each in limits}
        keys |= {
            str(e.subject) for own in limits for e in tests_in(own.when) if e.subject == CALLER
        }
        own = [each for each in keys if re.match("header:|field:|caller|token", each)]
        if len(own) == 1 and re.search(_NAMES_SOMEONE, own[0]):
            self.identity["caller"] = own[0]

    def free_name(self, *wishes: str) -> str:
        """The first that no limit has yet, in letters that `--set` can take."""
        taken = {each.name for each in self.limits}
        names = [
            re.sub(r"[^\w@.-]+", "-", masked(each)).strip("-.")[:80] or "limit" for each in wishes
        ]
        numbered = (f"{names[-1]}-{number}" for number in range(2, len(taken) + 3))
        return next(each for each in (*names, *numbered) if each not in taken)


class Restructure(Protocol):
    """For a gateway that takes back more than numbers."""

    def __call__(
        self,
        policy: Policy,
        pairs: Sequence[tuple[ImportedLimit, Limit | None]],
        added: Sequence[Limit],
        texts: Callable[[Path], str],
    ) -> tuple[list[Edit], list[str]]:
        """Edits for dropped limits, new ones and overrides, and notes on them."""


def key_of(subjects: Iterable[Subject]) -> str | list[str]:
    names = list(dict.fromkeys(map(str, subjects))) or ["global"]
    return names if names[1:] else names[0]


def tie(limits: Sequence[ImportedLimit]) -> None:
    """For those that one setting gives rise to."""
    for each in limits if limits[1:] else ():
        each.settings["tied"] = limits[0].name
