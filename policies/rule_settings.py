"""The settings that every rule takes. Each kind of rule adds its own, in `audit/rules/`."""

from typing import Annotated, ClassVar, Literal

from gateaudit.core.yaml_document import AnyCase, Many, Section
from gateaudit.policies.match import Match

Severity = Annotated[Literal["info", "warning", "error"], AnyCase]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")


class RuleSettings(Section):
    summary: ClassVar[str]

    kind: str | None = None
    enabled: bool = True
    inherit: bool = True
    severity: Severity = "error"
    match: Match | None = None
    exclude: Many[Match] = ()
    remedy: str | None = None
