"""How much each rule could check."""

from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.audit.verdicts import RuleResult
from gateaudit.core.sql import Row
from gateaudit.dashboard import address
from gateaudit.dashboard.parts import blocks
from gateaudit.dashboard.parts.markup import Html, draw, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.reports.audit import rule_counts, worst_first
from gateaudit.reports.document import counted

_MOST_GAPS = 5


def _outcome(result: RuleResult) -> Html:
    if result.findings:
        tone = result.severity if result.new_findings else "plain"
        return blocks.badge(tone, counted(result.findings, "finding"))
    if not result.covered:
        return blocks.badge("not_checked", "Not checked")
    return (
        blocks.badge("pass", "Passed")
        if result.applicable
        else blocks.badge("plain", "Nothing to check")
    )


def _rows(audit: Audit) -> list[Row]:
    rules = rules_of(audit.policy)
    return [
        {
            "rule": name,
            "title": tag("span", rules[name].title, tag("code.below", name)),
            "outcome": _outcome(result),
            "checked": result.checked,
            "applicable": result.applicable,
            "cut_bodies": result.cut_bodies or None,
            "to_log": result.to_log
            and tag(
                "span",
                blocks.sentence(result.to_log),
                tag("span.soft.below", result.unchecked_places) if result.checked else None,
            ),
        }
        for name, result in worst_first(audit)
    ]


def draw_rules(audit: Audit) -> None:
    def findings(row: Row) -> str | None:
        has_any = audit.rules[row["rule"]].findings
        return address.link("findings", rule=row["rule"]) if has_any else None

    columns = {"title": "Rule", "outcome": "Outcome", "checked": "Checked", "applicable": "Of"}
    columns |= {"cut_bodies": "Cut bodies", "to_log": "To check more, log"}
    Table("rules", columns, {"outcome": findings}).draw(_rows(audit))


def draw_gaps(audit: Audit) -> None:
    rules = rules_of(audit.policy)
    rows = [
        {
            "title": rules[name].title,
            "checked": tag("span.whole", f"{e.checked:,} of {e.applicable:,}"),
        }
        for name, e in worst_first(audit)
        if e.is_partial
    ]
    if rows:
        Table("gaps", {"title": "Not fully checked", "checked": "Requests checked"}).draw(
            rows[:_MOST_GAPS]
        )
    if rest := rows[_MOST_GAPS:]:
        blocks.note(f"And {counted(len(rest), 'more rule')}.")
    if not rows:
        blocks.note(
            f"Each of the {len(audit.rules)} rules checked every request that it applies to."
        )
    blocks.note(f"Rules: {rule_counts(audit) or 'none ran'}.")
    if audit.notes:
        draw(blocks.messages(audit.notes))
