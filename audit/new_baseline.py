"""Writing an audit down as a baseline, unless that would lose what an older one knows."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path

from gateaudit.audit.baseline import FORMAT_VERSION, Baseline, read_baseline
from gateaudit.audit.promises import Promises
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.run import Audit
from gateaudit.core.errors import InputError
from gateaudit.core.sql import Row, column
from gateaudit.policies.view import View


def baseline_text(audit: Audit, gaps: list[Row]) -> str:
    """An entry a line, sorted, so that a change to it reads well in review."""
    findings = audit.snapshot.database.rows(
        f"""
        SELECT DISTINCT fingerprint, rule, subject, host, api_version, what FROM {audit.groups}
        WHERE state <> 'waived' ORDER BY rule, subject, host, api_version, what
        """
    )
    view, rules = View(audit.snapshot, audit.policy), rules_of(audit.policy)
    promises = reduce(Promises.__or__, (rules[e].promises(view) for e in audit.rules), Promises())
    sections = {
        "findings": [{key: each for key, each in row.items() if each} for row in findings],
        "gaps": gaps,
        **{name: rows for name, rows in promises.model_dump().items() if rows},
        **({"learned_routes": audit.learned_routes} if audit.learned_routes else {}),
    }
    listed = (
        f'"{name}": [' + ",".join(f"\n  {json.dumps(row)}" for row in rows) + "\n]"
        for name, rows in sections.items()
    )
    return f'{{"version": {FORMAT_VERSION}, {", ".join(listed)}}}\n'


def gaps_to_accept(audit: Audit) -> list[Row]:
    """Those that could keep a run from passing, at any `--fail-on`."""
    has_blind_files = audit.verdict.coverage.blind_files(_errors(audit), accepted_too=True)
    rules = [name for name, each in audit.rules.items() if each.required or has_blind_files]
    return audit.snapshot.database.rows(
        f"SELECT fingerprint, rule, route, host FROM ({audit.verdict.coverage.gaps_sql}) "
        f"WHERE {column('rule').is_in(rules)} ORDER BY rule, route, host"
    )


def reason_not_to_write(audit: Audit, path: Path, gaps: list[Row]) -> str | None:
    """A run that could not look finds nothing, and would wipe the known findings.

    `gaps` are those that the user has not asked to accept.
    """
    if not audit.snapshot.requests:
        return "there are no requests"
    if not path.is_file() or not path.stat().st_size:
        return None
    # A baseline serves later runs, which do fail on errors.
    verdict = audit.verdict
    verdict = replace(verdict, fail_on="error") if verdict.fail_on == "never" else verdict
    if verdict.data_problems:
        return verdict.data_problems[0]
    if verdict.checked_nothing:
        return verdict.input_problems[0]
    old = Baseline()
    with suppress(InputError):
        old = read_baseline(path)
    failing = {name for name, each in audit.rules.items() if verdict.fails(each)}
    for gap in gaps:
        if gap["rule"] in failing and gap["fingerprint"] not in old.gaps:
            return f"{gap['rule']} could not check {gap['route']}; --accept-gaps accepts that"
    return None


def _errors(audit: Audit) -> list[str]:
    verdict = audit.verdict
    return [name for name, e in audit.rules.items() if e.severity == "error" or verdict.fails(e)]
