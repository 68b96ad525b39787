"""The results of a sweep, a recommendation and an inference."""

from typing import Any

from pydantic import Field, InstanceOf

from gateaudit.core.sql import Row
from gateaudit.policies.model import Policy
from gateaudit.replay.whatif.infer import Inference
from gateaudit.replay.whatif.inference.guesses import Guess
from gateaudit.replay.whatif.recommend import Recommendation
from gateaudit.replay.whatif.simulate import replay_problems
from gateaudit.replay.whatif.sweep import Candidate
from gateaudit.reports.results.base import LogResult, Record, StatedLimit
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot


class SweptCandidate(Record):
    value: str
    edits: list[str]
    limited: int
    limited_share: float
    limited_callers: int


class SweepResult(LogResult):
    candidates: list[SweptCandidate]

    @staticmethod
    def of(snapshot: Snapshot, policy: Policy, candidates: list[Candidate]) -> "SweepResult":
        own = {"problems": replay_problems(snapshot, policy), "candidates": candidates}
        return SweepResult.model_validate(LogResult.about(snapshot) | own)


class AllowedShares(Record):
    requests: float | None
    callers: float | None


class QuotaOutcome(Record):
    quota: int
    requests: int
    limited: int
    callers: int
    limited_callers: int


class Outlier(Record):
    caller: str
    caller_id: str
    peak: int
    fails: bool
    """Nearly all that it was served was a client error, so it gets no override."""
    override: dict[str, int | str]


class LimitAdvice(Record):
    limit: StatedLimit
    outcome: QuotaOutcome
    today: StatedLimit | None
    today_outcome: QuotaOutcome | None
    with_outliers: StatedLimit
    outliers: list[Outlier]
    curve: list[QuotaOutcome]
    fitted_early: StatedLimit | None
    later: QuotaOutcome | None
    applied: bool
    """False if `policy` keeps today's limit, since the traffic barely uses it."""


class CappedCaller(Record):
    caller: str
    observed_limited: int


class RecommendationResult(LogResult):
    target: AllowedShares
    advice: list[LimitAdvice]
    capped: list[CappedCaller]
    policy: InstanceOf[Policy] = Field(exclude=True, repr=False)
    """With the recommended limits."""

    @staticmethod
    def of(snapshot: Snapshot, found: Recommendation) -> "RecommendationResult":
        own = {
            "problems": replay_problems(snapshot, found.policy),
            "capped": found.capped,
            **vars(found),
        }
        return RecommendationResult.model_validate(LogResult.about(snapshot) | own)


class InferredLimits(Record):
    limits: list[StatedLimit] = []
    callers: dict[str, Any] = {}
    """Overrides, as a policy states them."""
    agreement: float | None = None
    missed: int | None = None
    extra: int | None = None


class InferenceResult(InferredLimits, LogResult):
    observed_limited: int
    runners_up: list[InferredLimits]
    declared_agreement: float | None
    differences: list[str]
    notes: list[str]
    policy: InstanceOf[Policy] | None = Field(exclude=True, repr=False)
    """With the inferred limits, or None if nothing fits."""

    @staticmethod
    def of(snapshot: Snapshot, found: Inference) -> "InferenceResult":
        return InferenceResult.model_validate(
            {
                **LogResult.about(snapshot),
                **(_inferred(found.best) if found.best else {}),
                "problems": [*health_of(snapshot).problems, *([] if found.best else found.notes)],
                "observed_limited": found.refusals,
                "runners_up": list(map(_inferred, found.runners_up)),
                "declared_agreement": found.declared and found.declared.share,
                "differences": found.differences,
                "notes": found.notes,
                "policy": found.best and found.best.policy,
            }
        )


def _inferred(guess: Guess) -> Row:
    return {
        "limits": guess.policy.limits,
        "callers": guess.policy.model_dump(mode="json", exclude_defaults=True).get("callers", {}),
        "agreement": guess.agreement.share,
        "missed": guess.agreement.missed,
        "extra": guess.agreement.extra,
    }
