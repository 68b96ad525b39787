"""What a release changed: the requests before a moment, beside those after it."""

from datetime import datetime
from typing import Any

import streamlit as st

from gateaudit.core.times import parse_time
from gateaudit.dashboard import address, scope, words
from gateaudit.dashboard.parts import blocks, cells, controls
from gateaudit.dashboard.parts.markup import draw, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections.traffic import BUCKETS
from gateaudit.reports import briefing
from gateaudit.reports.questions.changes.comparison import compare_at
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.questions.releases import likely_releases
from gateaudit.reports.questions.traffic import timeline
from gateaudit.reports.wording import argument, listing

chosen = scope.current()
blocks.heading("Changes", chosen.statement)
likely = likely_releases(chosen.triage)
asked = address.get("at")
at = parse_time(asked, str(chosen.zone), "--at") if asked else next(iter(likely))


def move_to(time: datetime) -> None:
    address.change(at=argument(time, chosen.zone))


def move_to_bar(selection: Any) -> None:
    for point in selection.points[:1]:
        move_to(chosen.charts.moment(point["x"]))


left, right = st.columns([1, 2])
with left, blocks.card("release"):
    controls.moment("Compare before and after", at, chosen.zone, move_to)
    draw(
        tag(
            "a.suggestion",
            tag("strong", cells.clock(time, chosen.zone)),
            tag("span.soft.below", reason),
            href=address.link(at=argument(time, chosen.zone)),
            aria_current="true" if time == at else None,
        )
        for time, reason in likely.items()
    )
with right, blocks.card("traffic", "Traffic and refusals", "Click a bar to compare there"):
    rows = timeline(chosen.view, BUCKETS).to_pylist()
    figure = chosen.charts.traffic(rows, BUCKETS, height=190).update_layout(dragmode=False)
    controls.chart(chosen.charts.divided(figure, at), "release", move_to_bar)

diff = chosen.answer(
    ("diff", at), "Comparing…", lambda: compare_at(chosen.snapshot, at, chosen.policy)
)
blocks.conclusion(briefing.diff_conclusion(diff))
if diff.changes:
    with blocks.card("changes"):
        columns = {"severity": "Severity", "kind": "Change", "route": "Route", "caller": "Caller"}
        columns |= {"text": "What happened", "requests": "Requests"}
        changes = [each.model_dump(include={*columns, "field", "rule"}) for each in diff.changes]
        Table(
            "changes",
            columns,
            {"kind": lambda row: row["rule"] and address.link("findings", rule=row["rule"])},
            {
                "kind": lambda row: tag("strong.whole", words.CHANGES[row["kind"]]),
                "text": lambda row: briefing.change_in_words(row, chosen.policy),
            },
        ).page(Listing.of(chosen.view, changes))
skipped = [
    f"{listing([words.CHANGES[kind].lower() for kind in each.kinds], 9)}: {each.reason}"
    for each in diff.not_compared
]
blocks.caveats([*skipped, *diff.problems], "Not compared")
