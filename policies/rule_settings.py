"""The settings that every rule takes. Each kind of rule adds its own, in `audit/rules/`."""

from typing import Annotated, ClassVar, Literal

from gateaudit.core.yaml_document import AnyCase, Many, Section
from gateaudit.policies.match import Match
from gateaudit.policies.openapi.operations import Api

Severity = Annotated[Literal["info", "warning", "error"], AnyCase]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error")


class RuleSettings(Section):
    summary: ClassVar[str]
    waits_for: ClassVar[tuple[str, ...]] = ()
    """The rule can do nothing until one of these settings has a value."""
    judges_limits: ClassVar[bool] = False
    judges_api: ClassVar[bool] = False

    kind: str | None = None
    enabled: bool = True
    inherit: bool = True
    severity: Severity = "error"
    match: Match | None = None
    exclude: Many[Match] = ()
    remedy: str | None = None

    def lacks(self, has_quotas: bool, api: Api | None) -> str | None:
        """What the policy must add before this rule can do anything."""
        if self.judges_limits and not has_quotas:
            return "limits"
        if self.judges_api and not api:
            return "`openapi`"
        is_set = not self.waits_for or any(getattr(self, name) for name in self.waits_for)
        return None if is_set else " or ".join(self.waits_for)

    def named_routes(self) -> frozenset[str]:
        """Those that it speaks of outside a `match`, which must keep their names."""
        return frozenset()
