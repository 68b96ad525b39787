"""The rules and the log formats, described."""

from collections.abc import Iterator
from typing import Any

from gateaudit.ingest.errors import InputError
from gateaudit.ingest.formats.definition import built_in, named
from gateaudit.ingest.yaml_document import suggest, to_yaml
from gateaudit.policies.examples import examples_of
from gateaudit.policies.loader import load_policy, preset_names
from gateaudit.policies.rules.base import Rule
from gateaudit.policies.rules.registry import KINDS
from gateaudit.reports.document import Block, Code, Heading, Item, Table

Entry = dict[str, Any]


def rule_entries(only: str | None) -> list[Entry]:
    """The kinds of rule, and the rules that presets define under ids of their own."""
    presets = [load_policy(each) for each in preset_names()]
    rules: dict[str, Rule] = {
        name: kind.model_construct() for name, kind in KINDS.items() if name != "sql"
    }
    rules |= {
        name: rule for each in presets for name, rule in each.rules.items() if name not in KINDS
    }
    rules["sql"] = KINDS["sql"].model_construct()
    if only and only not in rules:
        raise InputError(f"there is no rule '{only}'; {suggest(only, rules)}")
    return [
        {
            "id": name,
            "summary": rule.title,
            "severity": rule.severity,
            "side": rule.party,
            "needs": rule.needs,
            "remedy": rule.how_to_fix,
            "settings": [key for key in type(rule).model_fields if key not in Rule.model_fields],
            "presets": [p.name for p in presets if name in p.rules and p.rules[name].is_on(p)],
            **({"examples": examples_of(name).model_dump(exclude_defaults=True)} if only else {}),
        }
        for name, rule in rules.items()
        if only in (None, name)
    ]


def rules_document(entries: list[Entry]) -> Iterator[Block]:
    yield Table.of(entries, id="rule", severity="severity", side="side", summary="fires when")


def rule_document(entry: Entry) -> Iterator[Block]:
    yield Heading(f"{entry['id']}: {entry['summary']}")
    yield Item("Severity:", f"{entry['severity']}, and the fault is the {entry['side']}'s")
    yield Item("Needs:", entry["needs"])
    yield Item("Fix:", entry["remedy"])
    yield Item(
        "Settings:", ", ".join([*entry["settings"], "severity", "match", "exclude", "remedy"])
    )
    yield Item("On in:", ", ".join(entry["presets"]) or "no preset, until it is given its settings")
    examples = entry["examples"]
    yield Heading("Examples, under this policy")
    yield Code(to_yaml(examples["policy"]))
    for key, heading in (("fires", "Fires on"), ("passes", "Near misses that pass")):
        yield Heading(heading)
        yield Code(to_yaml(examples[key]))


def format_entries(only: str | None) -> list[Entry]:
    return [
        {
            "name": each.name,
            "title": each.title,
            "templates": each.templates,
            "fields": {field: sources for field, sources in each.fields.items() if sources},
            "samples": [sample.log for sample in each.samples],
        }
        for each in (named(only) if only else sorted(built_in().values(), key=lambda d: d.name))
    ]


def formats_document(entries: list[Entry]) -> Iterator[Block]:
    yield Table.of(entries, name="format", title="what it reads")
    yield ""
    yield "Any of them may be in Docker, Kubernetes, CloudWatch or syslog wrapping, gzip or zstd."
    yield (
        "For another layout, --log-format takes an nginx or Apache format string, or a mapping file"
    )
    yield (
        "with lines such as `time: ts` and `path: req.url`. "
        "`gateaudit formats native` lists the fields."
    )


def format_document(entries: list[Entry]) -> Iterator[Block]:
    for entry in entries:
        yield Heading(f"{entry['name']}: {entry['title']}")
        if entry["templates"]:
            yield Code("\n".join(entry["templates"]))
        else:
            rows = [
                (field, ", ".join(s for s in sources if "{" not in s) or "computed")
                for field, sources in entry["fields"].items()
            ]
            yield Table(("field", "read from, in any letter case and with any separators"), rows)
        yield Heading("Sample")
        yield Code(entry["samples"][0])
