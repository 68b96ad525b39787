"""Where the data came from, what was rejected, what could be checked, and adding more."""

from gateaudit.dashboard import scope
from gateaudit.dashboard.parts import blocks
from gateaudit.dashboard.parts.blocks import Tile
from gateaudit.dashboard.parts.markup import draw
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections import coverage, uploads
from gateaudit.dashboard.startup import Startup
from gateaudit.reports.document import cell
from gateaudit.reports.questions.sources import rejected, sources
from gateaudit.reports.store import lacks
from gateaudit.store.health import health_of

chosen = scope.current()
snapshot, health = chosen.snapshot, health_of(chosen.snapshot)


def draw_sources() -> None:
    blocks.tiles(
        Tile("Requests", cell(snapshot.requests), f"Of {chosen.whole.requests:,} stored"),
        Tile("Logs", cell(len(snapshot.sources)), "In the whole store"),
        Tile(
            "Rejected lines",
            cell(health.rejected_lines),
            "In this time range. They have no caller or route",
            "warning" if health.rejected_lines else "plain",
        ),
    )
    blocks.caveats(health.problems, "These logs cannot prove anything clean")
    with blocks.card("sources", "Logs"):
        columns = {
            "file": "File",
            "format": "Format",
            "requests": "In this scope",
            "stored": "Stored",
        }
        columns |= {"first_seen": "From", "last_seen": "Until", "resolution_s": "Exact to"}
        listing = chosen.answer("sources", "Counting…", lambda: sources(chosen.view))
        Table("sources", columns).page(listing, 8)
    if health.rejected_lines:
        with blocks.card("rejected", "Rejected lines"):
            columns = {"file": "File", "lines": "Lines", "reason": "Each line", "line": "First at"}
            Table("rejected", columns).page(rejected(chosen.view), 8)
    for name, title, texts in (
        ("assumed", "Assumed while reading", health.notes),
        ("policy", "About the policy", chosen.policy.notes),
        ("lacking", "For a full audit, also log", lacks(snapshot)),
    ):
        if texts:
            with blocks.card(name, title):
                draw(blocks.messages(texts))


blocks.heading("Data", chosen.statement)
tab = blocks.tabs({"sources": "Logs and uploads", "coverage": "What each rule could check"})
if tab == "coverage":
    with blocks.card("rules"):
        coverage.draw_rules(chosen.audit)
else:
    draw_sources()
    blocks.subheading("Add more")
    uploads.render(Startup.current())
