"""What every rule provides."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, cast

from gateaudit.audit.promises import Promises
from gateaudit.core.sql import FALSE, NULL, Sql, Table, Value
from gateaudit.policies.match import Match, matches_in
from gateaudit.policies.matching import matching, matching_any
from gateaudit.policies.model import Policy
from gateaudit.policies.rule_settings import RuleSettings, Severity
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe, Secret

Party = Literal["server", "client"]
Fault = tuple[Sql, Value]
"""When it holds, and what to call it."""


@dataclass(frozen=True)
class Check:
    """A rule as conditions on each request. Where `applies` is NULL, the log cannot tell."""

    applies: Sql
    checked: Sql
    faults: Sequence[Fault]
    """Their names must stay the same from log to log, since baselines rest on them."""
    joined: Table | None = None
    """Has an `id`. Faults are sought only among its requests, and can read its columns."""
    evidence: Sql = NULL
    """What one hit shows, such as how long the client waited."""
    amount: Sql = NULL
    """A number for each hit, which a finding adds up."""
    hidden: Sql = FALSE
    """A mask keeps it from telling. Even one such request is a gap, lest masks hide a fault."""


class Rule(RuleSettings):
    fix: ClassVar[str]
    needs: ClassVar[str]
    """What the log must have."""
    at_fault: ClassVar[Party] = "server"
    grouped_by: ClassVar[Literal["route", "caller"]] = "route"
    amount_is: ClassVar[str] = ""
    reads_bodies: ClassVar[bool] = False
    splits_by_caller: ClassVar[bool] = True
    """It gives the same result when each caller's requests are judged apart."""

    @abstractmethod
    def check(self, view: View) -> Check: ...

    def check_since(self, view: View, earlier: Promises) -> Check:
        """For a rule that compares the log with what a baseline kept of an earlier one."""
        return self.check(view)

    def promises(self, view: View) -> Promises:
        """What a baseline should keep for `check_since`."""
        return Promises()

    def is_on(self, policy: Policy) -> bool:
        return self.enabled and not self.lacks(policy.has_quotas, policy.api)

    def is_asked_for(self, policy: Policy) -> bool:
        """Whether stating limits or an OpenAPI file asks for it, though no policy names it."""
        return self.judges_limits or self.judges_api

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return ()

    def secrets(self) -> Iterable[Secret]:
        return ()

    def matches(self) -> Iterator[Match]:
        return (match for _, match in matches_in(self))

    @property
    def can_be_saved(self) -> bool:
        """Whether a request's result follows from that request and the tables of its `Check`."""
        return True

    @property
    def title(self) -> str:
        return self.summary

    @property
    def how_to_fix(self) -> str:
        return self.remedy or self.fix

    @property
    def party(self) -> Party:
        return self.at_fault

    def scope(self, view: View) -> Sql:
        excluded = [e for e in (*self.exclude, *view.policy.audit.exclude) if e != Match()]
        is_spared = matching_any(view, excluded, strict=True)
        return (matching(view, self.match) & is_spared.is_not_true()).shared()


class ClientRule(Rule):
    at_fault = "client"
    grouped_by = "caller"

    severity: Severity = "warning"


def rules_of(policy: Policy) -> dict[str, Rule]:
    """A policy holds its rules as settings. Loaded by `load_policy`, each can also be run."""
    return cast(dict[str, Rule], policy.rules)
