"""The result of a replay."""

from datetime import datetime

import pyarrow.compute as pc

from gateaudit.core.sql import Row
from gateaudit.replay.whatif.study import Study
from gateaudit.reports.results.base import LogResult, Record

_COUNTS = ("requests", "limited", "delayed", "observed_limited")


class Calibration(Record):
    compared: int
    observed: int
    missed: int
    extra: int
    agreement: float | None
    hints: list[str]


class ChangedLimit(Record):
    limit: str
    before: str | None
    after: str | None


class AffectedCaller(Record):
    caller: str | None
    client_ip: str | None
    requests: int
    before: int
    after: int


class ChangePlan(Record):
    against: str
    changes: list[ChangedLimit]
    limited_before: int
    limited_after: int
    newly_refused: int
    newly_admitted: int
    newly_limited_callers: int
    most_affected: list[AffectedCaller]
    first_time: list[AffectedCaller]


class ForecastCase(Record):
    operations: int
    requests: int
    limited: int
    failed: int
    unfinished: int
    waited: int
    median_wait_s: float
    p95_wait_s: float
    extra_load: float


class ForecastCases(Record):
    expected: ForecastCase
    alternatives: dict[str, ForecastCase]
    assumptions: list[str]


class LoggedRequest(Record):
    time: datetime
    file: str
    line: int
    request_id: str | None
    caller: str | None
    client_ip: str | None
    method: str | None
    path: str | None
    status: int | None


class LimitBeforeRequest(Record):
    limit: str
    settings: str
    refuses: bool
    capacity: int
    used: int
    reset_s: float
    earlier: list[LoggedRequest]


class ExplainedDecision(Record):
    request: LoggedRequest
    limited: bool
    limit: str | None
    wait_s: float
    limits: list[LimitBeforeRequest]
    unchecked: list[str]


class LimitTotals(Record):
    limit: str
    settings: str
    requests: int
    limited: int


class RouteTotals(Record):
    route: str | None
    requests: int
    limited: int
    delayed: int


class BucketTotals(Record):
    time: datetime
    limited: int
    delayed: int


class CallerTotals(Record):
    caller: str | None
    caller_kind: str
    requests: int
    limited: int
    delayed: int
    observed_limited: int
    forecast_limited: int | None
    behaviour: str | None = None


class SimulationResult(LogResult):
    policy: str
    limited: int
    limited_share: float
    limited_callers: int
    delayed: int
    unchecked: int
    observed_limited: int
    agreement: float | None
    missed: int
    extra: int
    calibration: Calibration
    notes: list[str]
    over_budget: list[str]
    plan: ChangePlan | None
    forecast: ForecastCases | None
    explanation: ExplainedDecision | None
    limits: list[LimitTotals]
    routes: list[RouteTotals]
    timeline: list[BucketTotals]
    callers: list[CallerTotals]

    @staticmethod
    def of(study: Study) -> "SimulationResult":
        simulation, agreement = study.simulation, study.simulation.agreement
        calibrated = study.calibrated.agreement
        return SimulationResult.model_validate(
            {
                **LogResult.about(simulation.snapshot),
                "problems": study.problems,
                "policy": simulation.policy.name,
                "limited": simulation.limited,
                "limited_share": simulation.limited_share,
                "limited_callers": simulation.limited_clients,
                "delayed": simulation.delayed,
                "unchecked": simulation.unchecked,
                "observed_limited": agreement.observed,
                "agreement": agreement.share,
                "missed": agreement.missed,
                "extra": agreement.extra,
                "calibration": {
                    **vars(calibrated),
                    "agreement": calibrated.share,
                    "hints": study.hints,
                },
                "notes": study.notes,
                "over_budget": study.breaches,
                "plan": study.plan,
                "forecast": study.forecast,
                "explanation": study.explanation,
                "limits": simulation.by_limit(),
                "routes": simulation.by_route(),
                "timeline": simulation.by_time(),
                "callers": _callers(study),
            }
        )


def _callers(study: Study) -> list[Row]:
    """Requests without a caller make one row for guests, and one for the unknown."""
    named = study.clients["caller"].is_valid()
    shown = [
        "caller",
        "caller_kind",
        *_COUNTS,
        "forecast_limited",
        *(["behaviour"] if study.forecast else []),
    ]
    rows: list[Row] = study.clients.filter(named).select(shown).to_pylist()
    others = study.clients.filter(pc.invert(named))
    for kind in sorted(others["caller_kind"].unique().to_pylist()):
        own = others.filter(pc.equal(others["caller_kind"], kind))
        sums = {name: pc.sum(own[name]).as_py() for name in (*_COUNTS, "forecast_limited")}
        rows.append({"caller": None, "caller_kind": kind, **sums})
    return rows
