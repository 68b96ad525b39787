"""Response headers that must be there, must repeat the request's, or carry a warning."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from gateaudit.audit.rules.base import Check, Rule
from gateaudit.audit.rules.conditions import api_answered, asked_for
from gateaudit.audit.rules.operations import requiring_header
from gateaudit.core.headers import header_key
from gateaudit.core.sql import Sql, all_of, any_of, concat, joined
from gateaudit.core.yaml_document import Many, Section
from gateaudit.policies.match import HeaderName, Match
from gateaudit.policies.matching import matching
from gateaudit.policies.model import Policy
from gateaudit.policies.openapi.operations import Api
from gateaudit.policies.rule_settings import Severity
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe


def header_value(
    name: str, side: Literal["request_header", "response_header"] = "response_header"
) -> Probe:
    return Probe(side, "value", (name,))


class Requirement(Section):
    headers: Annotated[Many[HeaderName], Field(min_length=1)]
    match: Match | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_header(cls, value: Any) -> Any:
        return {"headers": value} if isinstance(value, str) else value


class HeaderMissing(Rule):
    summary = "A required response header is absent"
    fix = (
        "Set the header on every such response, errors included (in nginx, `add_header … always`)."
    )
    needs = "the required response headers, and the caller where a requirement depends on it"
    waits_for = ("require",)

    require: Many[Requirement] = ()

    def lacks(self, has_quotas: bool, api: Api | None) -> str | None:
        return None if self._reads(api) else super().lacks(has_quotas, api)

    def is_asked_for(self, policy: Policy) -> bool:
        return self._reads(policy.api)

    def _reads(self, api: Api | None) -> bool:
        """A copy of this rule under another id would only repeat the file's findings."""
        return self.kind is None and bool(api and api.required_headers)

    def check(self, view: View) -> Check:
        conditions: dict[str, list[Sql]] = {}
        for each in self.require:
            required = matching(view, each.match) & api_answered(view, self.match, each.match)
            for header in each.headers:
                conditions.setdefault(header, []).append(required)
        spelled = {header_key(each): each for each in conditions}
        for header, required in requiring_header(view) if self._reads(view.policy.api) else ():
            name = spelled.setdefault(header_key(header), header)
            conditions.setdefault(name, []).append(required & api_answered(view, self.match))
        wanted = {header: any_of(each) for header, each in conditions.items()}
        lacks = {name: each & ~view.sent("response", name) for name, each in wanted.items()}
        return Check(
            any_of(wanted.values()),
            all_of(each.is_not_null() for each in lacks.values()),
            [(each, f"no {name}") for name, each in lacks.items()],
        )


class HeaderEcho(Rule):
    summary = "The response's request id differs from the client's"
    fix = "Return the id that the client sent, and make one up only when there is none."
    needs = "the header on both the request and the response"

    header: HeaderName = "X-Request-Id"

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [Probe("request_header", "echo", (self.header,))]

    def check(self, view: View) -> Check:
        [probe] = self.probes(view.policy)
        return Check(
            api_answered(view, self.match) & view.sent("request", self.header),
            view.logged("response", self.header) & view.snapshot.captured(probe),
            [(~view.snapshot.probe(probe), f"another {self.header}")],
        )


class WarningOperation(Rule):
    summary = "A successful response carries a warning header"
    fix = "Pass the text and the correlation id to the administrator. Do not repeat the command."
    needs = "the warning headers, ingested with this policy"
    waits_for = ("headers",)

    severity: Severity = "warning"
    headers: Many[HeaderName] = ()

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return map(header_value, self.headers)

    def check(self, view: View) -> Check:
        faults = [
            (
                view.sent("response", name),
                joined(": ", [name, view.snapshot.probe(header_value(name))]),
            )
            for name in self.headers
        ]
        # The policy's own headers come first. A log that has those need not have the generic ones.
        checked = view.logged("response", self.headers[0])
        is_meant = view["status"].between(200, 399) | asked_for(view, self.match)
        applies = view.where_logged("status", is_meant)
        return Check(
            applies, checked, faults, evidence=concat("correlation id ", view["correlation_id"])
        )
