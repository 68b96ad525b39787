"""Things that must not be in a response or a URL."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from gateaudit.audit.rules.base import Check, ClientRule, Fault, Rule
from gateaudit.audit.rules.conditions import all_captured, has_body, has_whole_body
from gateaudit.core.sql import Sql, any_of, concat, first_of
from gateaudit.core.yaml_document import Many, Section
from gateaudit.ingest.capture.masking import WELL_KNOWN
from gateaudit.policies.match import Match
from gateaudit.policies.matching import matching
from gateaudit.policies.model import Policy
from gateaudit.policies.patterns import Regex
from gateaudit.policies.view import View
from gateaudit.store.keys import hashed_key, plain_key
from gateaudit.store.plan import Probe, Secret


def _field(name: str) -> str:
    if not re.search(r"[^\W_]", name) or "," in name:
        raise ValueError(f"'{name}' is not a field name; write several as [one, other]")
    return name


class Pattern(Section):
    name: str = "a forbidden pattern"
    pattern: Regex
    standalone: bool = False
    """It counts only when no letter or digit touches it."""
    exclude: Match | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_pattern(cls, value: Any) -> Any:
        return {"pattern": value} if isinstance(value, str) else value

    @property
    def secret(self) -> Secret:
        return Secret(self.pattern, self.standalone)

    def counts(self, view: View, probe: Probe) -> Sql:
        found = view.snapshot.probe(probe).is_not_null()
        return found & matching(view, self.exclude).is_not_true() if self.exclude else found


class LeakField(Rule):
    summary = "A response body has a forbidden key"
    fix = "Remove the field from the response, and rotate whatever it exposed."
    needs = "whole response bodies"
    waits_for = ("fields",)
    reads_bodies = True

    fields: Many[Annotated[str, AfterValidator(_field)]] = ()

    def check(self, view: View) -> Check:
        key, keys = view.snapshot.manifest.hash_key, view["response_keys"]
        faults = [
            (
                any_of(
                    keys.contains(f",{each},") for each in (plain_key(name), hashed_key(name, key))
                ),
                f"the field {name}",
            )
            for name in self.fields
        ]
        return Check(has_body(view) | keys.is_not_null(), has_whole_body(view), faults)


class LeakValue(Rule):
    summary = "A response body or header holds a forbidden pattern"
    fix = "Mask or remove the value, and rotate it if it is a credential."
    needs = "whole response bodies, ingested with this policy"
    waits_for = ("patterns", "well_known")
    reads_bodies = True

    patterns: Many[Pattern] = ()
    well_known: bool = Field(False, description="Private keys, and keys with a known prefix.")

    def _searches(self) -> Iterator[tuple[Pattern, Probe]]:
        known = WELL_KNOWN.items() if self.well_known else ()
        built_in = [Pattern.model_construct(name=name, pattern=regex) for name, regex in known]
        for each in (*self.patterns, *built_in):
            yield each, Probe("response", "find", pattern=each.secret.detector)

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [probe for _, probe in self._searches()]

    def secrets(self) -> Iterable[Secret]:
        return [each.secret for each in self.patterns]

    def check(self, view: View) -> Check:
        faults = [(each.counts(view, probe), each.name) for each, probe in self._searches()]
        probes = list(self.probes(view.policy))
        place = first_of(*map(view.snapshot.probe, probes))
        return Check(
            has_body(view) | any_of(condition for condition, _ in faults),
            has_whole_body(view) & all_captured(view, probes),
            faults,
            evidence=concat("in the ", place.replace("body ", "body, near ")),
        )


class LeakUrl(ClientRule):
    summary = "A credential is in the URL"
    fix = "Send it in a header: URLs end up in logs, histories and referrers. Then rotate it."
    needs = "URLs with their query, ingested with this policy"

    patterns: Many[Pattern] = ()

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [Probe("url", "find", pattern=each.secret.detector) for each in self.patterns]

    def secrets(self) -> Iterable[Secret]:
        return [each.secret for each in self.patterns]

    def check(self, view: View) -> Check:
        probes, secret = list(self.probes(view.policy)), view["url_secret"]
        faults: list[Fault] = [(secret.is_not_null(), secret)]
        faults += [
            (secret.is_null() & each.counts(view, probe), each.name)
            for each, probe in zip(self.patterns, probes, strict=True)
        ]
        whole_url = view.snapshot.comes_from(lambda source: source.logs_query)
        applies = view.where_logged("path", view["path"].is_not_null())
        return Check(applies, whole_url & all_captured(view, probes), faults)
