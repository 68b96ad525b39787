"""One HTML file that loads nothing and runs no script. Its charts are inline SVG."""

from pathlib import Path

import jinja2

from gateaudit.audit.run import Audit
from gateaudit.policies.view import View
from gateaudit.reports import audit as wording
from gateaudit.reports.document import cell
from gateaudit.reports.escaping import printable
from gateaudit.reports.palette import COLOURS
from gateaudit.reports.questions.findings import trends
from gateaudit.reports.questions.traffic import timeline
from gateaudit.reports.store import extent_line
from gateaudit.store.health import health_of

_BUCKETS = 96


def to_html(audit: Audit) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    traffic = timeline(View(audit.snapshot, audit.policy), _BUCKETS)
    return environment.get_template("audit.html.jinja").render(
        audit=audit,
        wording=wording,
        cell=cell,
        colours=COLOURS,
        rejected=health_of(audit.snapshot).rejected,
        extent=extent_line(audit.snapshot),
        traffic=traffic.to_pylist(),
        trends=trends(audit, _BUCKETS),
    )
