"""One HTML file that loads nothing and runs no script. Its charts are inline SVG."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import jinja2

from gateaudit.audit.findings import Finding
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.audit.verdicts import Outcome
from gateaudit.core.sql import Row
from gateaudit.policies.view import View
from gateaudit.reports import audit as wording
from gateaudit.reports.document import Percent, cell, counted
from gateaudit.reports.escaping import printable
from gateaudit.reports.palette import COLOURS
from gateaudit.reports.questions.findings import callers_affected, callers_by_finding, trends
from gateaudit.reports.questions.sources import rejected
from gateaudit.reports.questions.traffic import timeline, totals
from gateaudit.reports.store import extent_line
from gateaudit.reports.wording import listing

_BUCKETS, _MOST_CALLERS, _MOST_NAMED, _MOST_IN_SHORT = 96, 25, 5, 3
_MOST_REJECTED = 50
_MEANINGS: dict[Outcome, tuple[str, str]] = {
    "Failed": ("error", "The logs show problems that need to be fixed."),
    "Not proved": ("not_checked", "The logs hold too little to show that all is well."),
    "Nothing checked": ("not_checked", "The logs hold nothing that these rules could check."),
    "Nothing new": ("not_checked", "Nothing was found that had not been reported before."),
    "Passed": ("pass", "What could be checked shows nothing new that fails the audit."),
    "Clean": ("pass", "Every rule checked every request that it applies to, and found nothing."),
}


def to_html(audit: Audit) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    view, callers = View(audit.snapshot, audit.policy), callers_affected(audit, _MOST_CALLERS)
    colour, meaning = _MEANINGS[audit.verdict.outcome]
    grave = [
        each.severity for each in audit.findings if each.state == "new" and each.severity != "info"
    ]
    return environment.get_template("audit.html.jinja").render(
        audit=audit,
        wording=wording,
        cell=cell,
        counted=counted,
        listing=listing,
        colours=COLOURS,
        colour=grave[0] if grave else colour,
        meaning=meaning,
        subject=_subject(view),
        in_short=list(_in_short(audit, callers, totals(view))),
        kinds=rules_of(audit.policy),
        callers=callers,
        reached=callers_by_finding(audit, _MOST_NAMED),
        operations=audit.operations,
        rejected=rejected(view),
        most_rejected=_MOST_REJECTED,
        extent=extent_line(audit.snapshot),
        traffic=timeline(view, _BUCKETS, latency=False).to_pylist(),
        trends=trends(audit, _BUCKETS),
    )


def _subject(view: View) -> str:
    """The host that most requests went to, or else the log."""
    found = view.database.row(
        f"SELECT arg_max(host, (n, host)) FILTER (n > total / 2) AS host FROM (SELECT host, "
        f"count(*) AS n, sum(n) OVER () AS total FROM {view} GROUP BY host)"
    )
    return found["host"] or listing([Path(each.file).name for each in view.snapshot.sources], 1)


def _in_short(audit: Audit, callers: list[Row], traffic: Row) -> Iterator[str]:
    """For a reader who knows no rule by its name."""
    new = (each for each in audit.findings if each.state == "new")
    by_rule = [list(group) for _, group in groupby(new, lambda each: each.rule)]
    for severity, label in (("error", "Serious"), ("warning", "Worth fixing")):
        found = [each for each in by_rule if each[0].severity == severity]
        yield from (f"{label}: {_in_a_sentence(each)}" for each in found[:_MOST_IN_SHORT])
        if more := len(found[_MOST_IN_SHORT:]):
            yield f"{label}: {counted(more, 'more kind')} of problem, listed below."
    if callers:
        names = listing([each["name"] for each in callers], total=callers[0]["total"])
        yield f"This involves {counted(callers[0]['total'], 'caller')}: {names}."
    if known := sum(each.findings - each.new_findings for each in audit.rules.values()):
        yield f"Known or accepted, and not counted: {counted(known, 'finding')}."
    if blind := sum(not each.covered for each in audit.rules.values()):
        yield (
            f"The logs record too little for {blind} of the {len(audit.rules)} checks, "
            "so other problems may exist."
        )
    if (requests := traffic["requests"]) and "status" in audit.snapshot.columns:
        labels = {
            "served": "were served",
            "refused": "were refused by a rate limit",
            "errors": "failed with a 5xx status",
        }
        shares = [
            f"{Percent(traffic[e] / requests)} {text}" for e, text in labels.items() if traffic[e]
        ]
        yield f"Of {counted(requests, 'request')}, {listing(shares) or 'none was served'}."


def _in_a_sentence(findings: list[Finding]) -> str:
    """They are of one rule, the largest first."""
    first = findings[0]
    title = first.title[:1].lower() + first.title[1:]
    seen = f"It was seen in {counted(first.count, 'request')}"
    seen += f" from {first.caller}" if first.caller else f" to {first.route}" * bool(first.route)
    what = "" if first.caller else f" ({first.what})"
    return f"{title}{what}. {seen}{', among others' if findings[1:] else ''}."
