"""Every format of an audit's report, by name and by file ending."""

from collections.abc import Callable

from gateaudit.audit.run import Audit
from gateaudit.reports.audit import audit_document
from gateaudit.reports.data import to_json
from gateaudit.reports.document import Document, to_markdown, to_text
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
_AS_DOCUMENTS: dict[str, Callable[[Document], str]] = {"text": to_text, "markdown": to_markdown}
ENDINGS = {
    ".txt": "text",
    ".json": "json",
    ".sarif": "sarif",
    ".xml": "junit",
    ".md": "markdown",
    ".html": "html",
}


def render(audit: Audit, form: str, *, verbose: bool = False) -> str:
    """Only text and Markdown have a short form."""
    if verbose and form in _AS_DOCUMENTS:
        return _AS_DOCUMENTS[form](audit_document(audit, verbose=True))
    return RENDERERS[form](audit)
