"""Every format of an audit's report, by name and by file ending."""

from collections.abc import Callable

from gateaudit.audit.run import Audit
from gateaudit.reports.audit import audit_document
from gateaudit.reports.data import to_json
from gateaudit.reports.document import to_markdown, to_text
from gateaudit.reports.junit import to_junit
from gateaudit.reports.results.audit import AuditResult
from gateaudit.reports.sarif import to_sarif


def _html(audit: Audit) -> str:
    # Jinja takes longer to import than a small audit takes to run.
    from gateaudit.reports.html import to_html

    return to_html(audit)


RENDERERS: dict[str, Callable[[Audit], str]] = {
    "text": lambda audit: to_text(audit_document(audit)),
    "json": lambda audit: AuditResult.of(audit).to_json(),
    "sarif": lambda audit: to_json(to_sarif(audit)),
    "junit": to_junit,
    "markdown": lambda audit: to_markdown(audit_document(audit)),
    "html": _html,
}
ENDINGS = {
    ".txt": "text",
    ".json": "json",
    ".sarif": "sarif",
    ".xml": "junit",
    ".md": "markdown",
    ".html": "html",
}
