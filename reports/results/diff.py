"""What changed between two logs."""

from typing import Literal

from gateaudit.policies.rule_settings import Severity
from gateaudit.reports.results.base import LogResult, Record, Result

Kind = Literal[
    "finding_new",
    "route_gone",
    "field_removed",
    "type_changed",
    "more_errors",
    "more_refusals",
    "slower",
    "field_added",
    "route_added",
    "finding_gone",
]
"""Within one severity, the worst first."""


class Change(Record):
    kind: Kind
    severity: Severity
    route: str | None = None
    """With its method. None for the API as a whole, or for a finding about a caller."""
    field: str | None = None
    """Dotted, and without the positions in lists: `items.price`."""
    rule: str | None = None
    caller: str | None = None
    before: float | str | None = None
    after: float | str | None = None
    """Shares, milliseconds or types, by the kind."""
    requests: int
    """How many show the change."""
    text: str


class NotCompared(Record):
    kinds: list[Kind]
    reason: str


class DiffResult(Result):
    old: LogResult
    new: LogResult
    policy: str
    changes: list[Change]
    """The worst first."""
    routes_compared: int
    routes_too_quiet: int
    not_compared: list[NotCompared]
    problems: list[str]
    exit_code: int
