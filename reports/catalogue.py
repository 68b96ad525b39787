"""The rules and the log formats, described."""

from collections.abc import Iterator

from gateaudit.core.yaml_document import to_yaml
from gateaudit.reports.document import Block, Code, Heading, Item, Table
from gateaudit.reports.results.catalogue import DescribedRule, FormatCatalogue, RuleCatalogue


def rules_document(catalogue: RuleCatalogue) -> Iterator[Block]:
    yield Table.of(
        map(vars, catalogue.rules),
        id="rule",
        severity="severity",
        side="side",
        summary="fires when",
    )


def rule_document(entry: DescribedRule) -> Iterator[Block]:
    yield Heading(f"{entry.id}: {entry.summary}")
    yield Item("Severity:", f"{entry.severity}, and the fault is the {entry.side}'s")
    yield Item("Needs:", entry.needs)
    yield Item("Fix:", entry.remedy)
    yield Item("Settings:", ", ".join([*entry.settings, "severity", "match", "exclude", "remedy"]))
    yield Item("On in:", ", ".join(entry.presets) or "no preset, until it is given its settings")
    examples = entry.examples
    yield Heading("Examples, under this policy")
    yield Code(to_yaml(examples["policy"]))
    headings = {
        "fires": "Fires on",
        "passes": "Near misses that pass",
        "unchecked": "Near misses that cannot be checked",
    }
    for key in filter(examples.get, headings):
        yield Heading(headings[key])
        yield Code(to_yaml(examples[key]))


def formats_document(catalogue: FormatCatalogue) -> Iterator[Block]:
    yield Table.of(map(vars, catalogue.formats), name="format", title="what it reads")
    yield ""
    yield "Any of them may be compressed, wrapped by Docker, Kubernetes or syslog, or be a field of"
    yield "a JSON or CSV export, as from the journal, CloudWatch, Loki, Kibana, Splunk or Datadog."
    yield (
        "For another layout, --log-format takes an nginx or Apache format string, or a mapping file"
    )
    yield (
        "with lines such as `time: ts` and `path: req.url`. "
        "`gateaudit formats native` lists the fields."
    )


def format_document(catalogue: FormatCatalogue) -> Iterator[Block]:
    for entry in catalogue.formats:
        yield Heading(f"{entry.name}: {entry.title}")
        if entry.templates:
            yield Code("\n".join(entry.templates))
        else:
            rows = [
                (field, ", ".join(s for s in sources if "{" not in s) or "computed")
                for field, sources in entry.fields.items()
            ]
            yield Table(("field", "read from, in any letter case and with any separators"), rows)
        yield Heading("Sample")
        yield Code(entry.samples[0])
