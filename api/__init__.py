"""Audit API gateway logs, and replay them against rate limits. Start with `open_logs`.

Names are loaded on first use, so that `gateaudit --help` does not wait for DuckDB.
`__init__.pyi` lists the same names for editors and type checkers.
"""

import importlib

_MODULES = {
    "core.errors": ("GateauditError", "InputError", "PolicyError", "StoreError"),
    "policies.model": ("Policy",),
    "policies.loader": ("policy_yaml",),
    "audit.loading": ("load_policy", "parse_policy"),
    "reports.results.audit": ("AuditResult",),
    "reports.results.simulation": ("SimulationResult",),
    "reports.results.advice": ("InferenceResult", "RecommendationResult", "SweepResult"),
    "reports.results.summary": ("SummaryResult",),
    "reports.results.usage": ("UsageResult",),
    "reports.results.why": ("WhyResult",),
    "reports.results.diff": ("DiffResult",),
    "reports.results.history": ("HistoryResult",),
    "logs": ("Logs", "diff", "open_logs"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gateaudit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"gateaudit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
