"""The rules and the log formats that gateaudit has."""

from typing import Any

from gateaudit.audit.examples import examples_of
from gateaudit.audit.loading import load_policy
from gateaudit.audit.rules.base import Party, Rule, rules_of
from gateaudit.audit.rules.registry import KINDS
from gateaudit.core.errors import InputError
from gateaudit.core.yaml_document import suggest
from gateaudit.ingest.formats.definition import built_in, named
from gateaudit.policies.loader import preset_names
from gateaudit.policies.rule_settings import Severity
from gateaudit.reports.results.base import Record, Result


class DescribedRule(Record):
    id: str
    summary: str
    severity: Severity
    side: Party
    needs: str
    remedy: str
    settings: list[str]
    presets: list[str]
    examples: dict[str, Any]
    """Only when one rule is asked for."""


class RuleCatalogue(Result):
    rules: list[DescribedRule]

    @staticmethod
    def of(only: str | None) -> "RuleCatalogue":
        """The kinds of rule, and the rules that presets define under ids of their own."""
        in_presets = {each: rules_of(load_policy(each)) for each in preset_names()}
        rules = {name: kind.model_construct() for name, kind in KINDS.items()}
        rules |= {n: r for own in in_presets.values() for n, r in own.items() if n not in KINDS}
        rules["sql"] = rules.pop("sql")
        if only and only not in rules:
            raise InputError(f"there is no rule '{only}'; {suggest(only, rules)}")
        described = [
            DescribedRule(
                id=name,
                summary=rule.title,
                severity=rule.severity,
                side=rule.party,
                needs=rule.needs,
                remedy=rule.how_to_fix,
                settings=[key for key in type(rule).model_fields if key not in Rule.model_fields],
                presets=[
                    preset
                    for preset, own in in_presets.items()
                    if name in own and own[name].is_on(load_policy(preset))
                ],
                examples=examples_of(name).model_dump(exclude_defaults=True) if only else {},
            )
            for name, rule in rules.items()
            if only in (None, name)
        ]
        return RuleCatalogue(rules=described)


class DescribedFormat(Record):
    name: str
    title: str
    templates: list[str]
    fields: dict[str, list[str]]
    samples: list[str]


class FormatCatalogue(Result):
    formats: list[DescribedFormat]

    @staticmethod
    def of(only: str | None) -> "FormatCatalogue":
        described = [
            DescribedFormat(
                name=each.name,
                title=each.title,
                templates=list(each.templates),
                fields={name: list(sources) for name, sources in each.fields.items() if sources},
                samples=[sample.log for sample in each.samples],
            )
            for each in (named(only) if only else sorted(built_in().values(), key=lambda d: d.name))
        ]
        return FormatCatalogue(formats=described)
