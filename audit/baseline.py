"""A baseline lists known findings, so that an audit fails only on new ones."""

import json
from pathlib import Path

from gateaudit.audit.run import Audit
from gateaudit.core.errors import InputError

FORMAT_VERSION = 1


def baseline_text(audit: Audit) -> str:
    """A finding a line, sorted, so that a change to it reads well in review."""
    rows = audit.snapshot.database.rows(
        f"SELECT DISTINCT fingerprint, rule, subject, what FROM {audit.groups} "
        "WHERE state <> 'waived' ORDER BY rule, subject, what"
    )
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    return f'{{"version": {FORMAT_VERSION}, "findings": [\n{lines}\n]}}\n'


def read_baseline(path: Path) -> set[str]:
    """The fingerprints in a baseline, or in an audit's JSON report."""
    try:
        return {str(each["fingerprint"]) for each in json.loads(path.read_bytes())["findings"]}
    except OSError as failure:
        problem = f"cannot read the baseline {path}: {failure.strerror}"
    except (ValueError, KeyError, TypeError, RecursionError):
        problem = f"{path} is not a baseline"
    raise InputError(f"{problem}; write one with --write-baseline")
