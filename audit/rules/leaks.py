"""Things that must not be in a response or a URL."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import Field, model_validator

from gateaudit.audit.rules.base import Check, ClientRule, Fault, Rule
from gateaudit.audit.rules.conditions import all_captured, has_body, has_read_body, has_whole_body
from gateaudit.audit.rules.field_names import FieldName, ForbiddenField
from gateaudit.core.sql import Sql, all_of, any_of, concat, first_of
from gateaudit.core.yaml_document import Many, Section
from gateaudit.ingest.capture.masking import PASSWORD_HASH, WELL_KNOWN
from gateaudit.policies.match import Match
from gateaudit.policies.matching import matching
from gateaudit.policies.model import Policy
from gateaudit.policies.patterns import Regex
from gateaudit.policies.rule_settings import Severity
from gateaudit.policies.view import View
from gateaudit.store.plan import Probe, Secret

_UNNAMED = "a forbidden pattern"
_OWN_CREDENTIAL = Probe("response", "echo")
# Each is a frame of a trace, or a line that only ever opens one. A file's name alone is not enough.
_TRACES = (
    r"\bat (?:async |new )?(?:[^\s()]+ (?:\[as \w+\] )?\()?"
    r"(?:file:|node:|webpack|[A-Z]:|/)[^\s()]*:\d+:\d+",
    r"\bat [\w$.<>/]+\([\w$]+\.(?:java|kt|scala|groovy|clj):\d+\)",
    r"\bat [A-Z]\w*(?:\.[\w<>`+]+)+\([^()]*\)(?: in [^\n]+:line \d|\s+at [A-Z])",
    r"Traceback \(most recent call last\)|File .[^\s,]+\.py., line \d+",
    r"\.rb:\d+:in [`']",
    r"#\d+ \S+\.php\(\d+\)|\.php(?:</b>)? on line (?:<b>)?\d|\.php.,\s*.line.:\s*\d",
    r"goroutine \d+ \[[\w ,]+\]:",
    r"panicked at \S+\.rs:\d",
)
_TRACE = Probe("response", "find", pattern="|".join(_TRACES))


class Pattern(Section):
    name: str = _UNNAMED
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
        if self.exclude in (None, Match()):
            return found
        return found & matching(view, self.exclude, strict=True).is_not_true()

    def name_among(self, patterns: Iterable["Pattern"]) -> str:
        """A known leak of one pattern must not hide another, so each has a name of its own."""
        is_shared = any(e.name == self.name and e.pattern != self.pattern for e in patterns)
        digest = hashlib.sha256(self.pattern.encode()).hexdigest()[:6]
        return f"{self.name} #{digest}" if is_shared or self.name == _UNNAMED else self.name


def _place(view: View, probes: Iterable[Probe]) -> Sql:
    found = first_of(*map(view.snapshot.probe, probes))
    return concat("in the ", found.replace("body ", "body, near "))


class LeakField(Rule):
    summary = "A response body has a forbidden key"
    fix = "Remove the field from the response, and rotate whatever it exposed."
    needs = "whole response bodies"
    waits_for = ("fields",)
    reads_bodies = True

    fields: Many[FieldName] = ()

    def check(self, view: View) -> Check:
        fields = [ForbiddenField(each, view.snapshot.manifest.hash_key) for each in self.fields]
        found = [each.found(view) for each in fields]
        is_unsure = any_of(each.may_be_hidden(view) for each in fields)
        return Check(
            has_body(view, self.match) | view["response_keys"].is_not_null(),
            has_whole_body(view),
            [(each.is_not_null(), each) for each in found],
            hidden=is_unsure & all_of(each.is_null() for each in found),
        )


class LeakValue(Rule):
    summary = "A response body or header holds a forbidden pattern"
    fix = "Mask or remove the value, and rotate it if it is a credential."
    needs = "whole response bodies, ingested with this policy"
    waits_for = ("patterns", "well_known")
    reads_bodies = True

    patterns: Many[Pattern] = ()
    well_known: bool = Field(
        False,
        description="Private keys, keys with a known prefix, password hashes, and the request's "
        "own credential.",
    )

    def _searches(self) -> Iterator[tuple[Pattern, Probe]]:
        known = WELL_KNOWN | {"a password hash": PASSWORD_HASH} if self.well_known else {}
        built_in = [Pattern.model_construct(name=n, pattern=regex) for n, regex in known.items()]
        for each in (*self.patterns, *built_in):
            yield each, Probe("response", "find", pattern=each.secret.detector)

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [*(probe for _, probe in self._searches()), *[_OWN_CREDENTIAL] * self.well_known]

    def secrets(self) -> Iterable[Secret]:
        return [each.secret for each in self.patterns]

    def check(self, view: View) -> Check:
        searches = list(self._searches())
        faults = [(e.counts(view, probe), e.name_among(self.patterns)) for e, probe in searches]
        if self.well_known:
            # A pattern that finds the credential has already named it.
            is_named = any_of(condition for condition, _ in faults).shared()
            is_echoed = view.snapshot.probe(_OWN_CREDENTIAL).is_true() & ~is_named
            faults.append((is_echoed, "the request's own credential"))
        return Check(
            has_body(view, self.match) | any_of(condition for condition, _ in faults),
            has_read_body(view) & all_captured(view, self.probes(view.policy)),
            faults,
            evidence=_place(view, (probe for _, probe in searches)),
        )


class LeakTrace(Rule):
    summary = "A response holds a stack trace"
    fix = "Log the trace on the server, and answer with an error code and a correlation id."
    needs = "whole response bodies"
    reads_bodies = True

    severity: Severity = "warning"

    def probes(self, policy: Policy) -> Iterable[Probe]:
        return [_TRACE]

    def check(self, view: View) -> Check:
        found = view.snapshot.probe(_TRACE).is_not_null()
        return Check(
            has_body(view, self.match) | found,
            has_read_body(view) & view.snapshot.captured(_TRACE),
            [(found, "a stack trace")],
            evidence=_place(view, [_TRACE]),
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
            (each.counts(view, probe), each.name_among(self.patterns))
            for each, probe in zip(self.patterns, probes, strict=True)
        ]
        whole_url = view.snapshot.comes_from(lambda source: source.logs_query)
        applies = view.where_logged("path", view["path"].is_not_null())
        return Check(applies, whole_url & all_captured(view, probes), faults)
