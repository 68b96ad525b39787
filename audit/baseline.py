"""A baseline holds what is known, so that an audit fails only on what is new."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateaudit.audit.promises import Promises
from gateaudit.core.errors import InputError
from gateaudit.policies.routes.known import KnownRoutes, routes_in

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Baseline:
    findings: frozenset[str] = frozenset()
    """Fingerprints, like `gaps`."""
    gaps: frozenset[str] = frozenset()
    promises: Promises = field(default_factory=Promises)
    routes: KnownRoutes = field(default_factory=KnownRoutes)
    version: int = FORMAT_VERSION
    """Format 1 has fingerprints that leave out the host, the API's version and unnamed patterns."""


def read_baseline(path: Path) -> Baseline:
    """A baseline, or an audit's JSON report, of which only the findings count."""
    try:
        return _baseline_of(json.loads(path.read_bytes()), path)
    except OSError as failure:
        problem = f"cannot read the baseline {path}: {failure.strerror}"
    except json.JSONDecodeError as failure:
        problem = f"{path} is not a baseline: line {failure.lineno} is not valid JSON"
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        problem = f"{path} is not a baseline"
    raise InputError(f"{problem}; write one with --write-baseline")


def _baseline_of(content: dict[str, Any], path: Path) -> Baseline:
    version = content.get("version", FORMAT_VERSION if "format_version" in content else 1)
    if version > FORMAT_VERSION:
        raise InputError(f"{path} is a baseline of version {version}: upgrade gateaudit")
    findings, gaps = (
        frozenset(str(each["fingerprint"]) for each in entries)
        for entries in (content["findings"], content.get("gaps", ()))
    )
    promises = Promises.model_validate(content)
    texts = (
        str(entry.get(key))
        for name in ("findings", "gaps", "fields", "routes")
        for entry in content.get(name, ())
        for key in ("subject", "route", "what", "endpoint")
    )
    learned = frozenset(map(str, content.get("learned_routes", ())))
    return Baseline(findings, gaps, promises, KnownRoutes(learned, routes_in(texts)), version)
