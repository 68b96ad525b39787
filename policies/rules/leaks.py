"""Things that must not be in a response or a URL."""

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, Field, model_validator

from gateaudit.ingest.capture.bodies import hashed_key, plain_key
from gateaudit.ingest.capture.masking import WELL_KNOWN
from gateaudit.ingest.capture.plan import Probe, Secret
from gateaudit.ingest.sql import all_of, any_of, literal
from gateaudit.ingest.yaml_document import Settings
from gateaudit.policies.match import Many, Match
from gateaudit.policies.rules.base import WHOLE_BODY, Check, ClientRule, Rule, has_body
from gateaudit.policies.view import View

if TYPE_CHECKING:
    from gateaudit.policies.model import Policy


def _regex(pattern: str) -> str:
    try:
        matches_nothing = pc.match_substring_regex(pa.array([""]), pattern)[0].as_py()
    except pa.ArrowInvalid as error:
        reason = str(error).removeprefix("Invalid regular expression: ")
        raise ValueError(f"not an RE2 pattern, which has no look-around: {reason}") from None
    if matches_nothing:
        raise ValueError("this pattern matches empty text, and so everything")
    return pattern


def _field(name: str) -> str:
    if not re.search(r"[^\W_]", name) or "," in name:
        raise ValueError(f"'{name}' is not a field name; write several as [one, other]")
    return name


Regex = Annotated[str, AfterValidator(_regex)]


class Pattern(Settings):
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

    def counts(self, view: View, probe: Probe) -> str:
        found = f"{view.snapshot.probe(probe)} IS NOT NULL"
        return f"{found} AND {self.exclude.sql(view)} IS NOT TRUE" if self.exclude else found


class LeakField(Rule):
    summary = "A response body has a forbidden key"
    fix = "Remove the field from the response, and rotate whatever it exposed."
    needs = "whole response bodies"
    waits_for = ("fields",)
    reads_bodies = True

    fields: Many[Annotated[str, AfterValidator(_field)]] = ()

    def check(self, view: View) -> Check:
        key = view.snapshot.manifest.hash_key
        faults = [
            (
                any_of(
                    f"contains(response_keys, {literal(f',{entry},')})"
                    for entry in (plain_key(name), hashed_key(name, key))
                ),
                literal(f"the field {name}"),
            )
            for name in self.fields
        ]
        applies = f"({has_body(view)} OR response_keys IS NOT NULL)"
        return Check(applies, WHOLE_BODY, faults)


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

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return [probe for _, probe in self._searches()]

    def secrets(self) -> Iterable[Secret]:
        return [each.secret for each in self.patterns]

    def check(self, view: View) -> Check:
        snapshot, searches = view.snapshot, list(self._searches())
        faults = [(each.counts(view, probe), literal(each.name)) for each, probe in searches]
        places = ", ".join(snapshot.probe(probe) for _, probe in searches)
        return Check(
            f"({has_body(view)} OR {any_of(condition for condition, _ in faults)})",
            all_of([WHOLE_BODY, *(snapshot.captured(probe) for _, probe in searches)]),
            faults,
            evidence=f"'in the ' || replace(coalesce({places}), 'body ', 'body, near ')",
        )


class LeakUrl(ClientRule):
    summary = "A credential is in the URL"
    fix = "Send it in a header: URLs end up in logs, histories and referrers. Then rotate it."
    needs = "URLs with their query, ingested with this policy"

    patterns: Many[Pattern] = ()

    def probes(self, policy: "Policy") -> Iterable[Probe]:
        return [Probe("url", "find", pattern=each.secret.detector) for each in self.patterns]

    def secrets(self) -> Iterable[Secret]:
        return [each.secret for each in self.patterns]

    def check(self, view: View) -> Check:
        snapshot, probes = view.snapshot, list(self.probes(view.policy))
        faults = [("url_secret IS NOT NULL", "url_secret")] + [
            (f"url_secret IS NULL AND {each.counts(view, probe)}", literal(each.name))
            for each, probe in zip(self.patterns, probes, strict=True)
        ]
        whole_url = snapshot.comes_from(lambda source: source.logs_query)
        applies = view.where_logged("path", "path IS NOT NULL")
        return Check(applies, all_of([whole_url, *map(snapshot.captured, probes)]), faults)
