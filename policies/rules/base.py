"""What every rule provides."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import BaseModel

from gateaudit.ingest.capture.plan import Probe, Secret
from gateaudit.ingest.sql import all_of
from gateaudit.ingest.yaml_document import AnyCase, Settings
from gateaudit.policies.match import Many, Match

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy
    from gateaudit.policies.view import View

Severity = Annotated[Literal["info", "warning", "error"], AnyCase]
Party = Literal["server", "client"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")

SUCCESS = "status BETWEEN 200 AND 299"
CHANGES = "method IN ('POST', 'PUT', 'PATCH', 'DELETE')"
WHOLE_BODY = "response_body_state = 'whole'"

Fault = tuple[str, str]
"""SQL for when it holds, and SQL for what to call it."""


@dataclass(frozen=True)
class Check:
    """A rule as SQL over a view. A NULL in `applies` means that the log cannot tell."""

    applies: str
    checked: str
    faults: Sequence[Fault]
    """Their names must stay the same from log to log, since baselines rest on them."""
    joined: str | None = None
    """A table with an `id`. Faults are sought only among its requests, and can read its columns."""
    evidence: str = "NULL"
    """What one hit shows, such as how long the client waited."""
    amount: str = "NULL"
    """A number for each hit, which a finding adds up."""
    coverage: tuple[int, int] | None = None
    """Applicable and checked, for a rule that counts them itself."""


class Rule(Settings):
    summary: ClassVar[str]
    fix: ClassVar[str]
    needs: ClassVar[str]
    """What the log must have."""
    waits_for: ClassVar[tuple[str, ...]] = ()
    """The rule is off until one of these settings has a value."""
    at_fault: ClassVar[Party] = "server"
    grouped_by: ClassVar[Literal["route", "caller"]] = "route"
    amount_is: ClassVar[str] = ""
    reads_bodies: ClassVar[bool] = False
    judges_limits: ClassVar[bool] = False
    splits_by_caller: ClassVar[bool] = True
    """It gives the same result when each caller's requests are judged apart."""

    kind: str | None = None
    enabled: bool = True
    inherit: bool = True
    severity: Severity = "error"
    match: Match | None = None
    exclude: Many[Match] = ()
    remedy: str | None = None

    @abstractmethod
    def check(self, view: "View") -> Check: ...

    def is_on(self, policy: "Policy") -> bool:
        is_set = not self.waits_for or any(getattr(self, name) for name in self.waits_for)
        return self.enabled and is_set

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return ()

    def secrets(self) -> Iterable[Secret]:
        return ()

    def matches(self) -> Iterator[Match]:
        return _matches_in(self)

    @property
    def title(self) -> str:
        return self.summary

    @property
    def how_to_fix(self) -> str:
        return self.remedy or self.fix

    @property
    def party(self) -> Party:
        return self.at_fault

    def scope(self, view: "View") -> str:
        excluded = (*self.exclude, *view.policy.audit.exclude)
        outside = [f"{each.sql(view)} IS NOT TRUE" for each in excluded if each != Match()]
        return all_of([*([self.match.sql(view)] if self.match else []), *outside])


class ClientRule(Rule):
    at_fault = "client"
    grouped_by = "caller"

    severity: Severity = "warning"


def _matches_in(value: object) -> Iterator[Match]:
    if isinstance(value, Match):
        yield value
    elif isinstance(value, BaseModel):
        for _, child in value:
            yield from _matches_in(child)
    elif isinstance(value, tuple):
        for child in value:
            yield from _matches_in(child)


def when(match: Match | None, view: "View") -> str:
    return match.sql(view) if match else "true"


def succeeded(view: "View") -> str:
    return view.where_logged("status", SUCCESS)


def api_answered(view: "View") -> str:
    """Not a response that the gateway made up, nor one that the client never waited for."""
    return view.shared(view.where_logged("status", "status NOT IN (499, 502, 503, 504)"))


def has_body(view: "View") -> str:
    none = "coalesce(method = 'HEAD' OR status IN (204, 304) OR status < 200, false)"
    answered = f"response_body_state IS NOT NULL OR {api_answered(view)} IS NOT FALSE"
    return view.shared(f"(NOT {none} AND ({answered}))")
