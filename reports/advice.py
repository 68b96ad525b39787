"""A sweep, a recommendation and an inference, as documents for people."""

import json
from collections.abc import Iterator, Sequence

from gateaudit.core.units import format_duration
from gateaudit.policies.limits import Limit
from gateaudit.policies.loader import policy_yaml
from gateaudit.replay.whatif.infer import Inference
from gateaudit.replay.whatif.inference.guesses import Guess
from gateaudit.replay.whatif.outliers import peak_period_us
from gateaudit.replay.whatif.recommend import FITTED_SHARE, Advice, Outcome, Recommendation
from gateaudit.replay.whatif.sweep import Candidate
from gateaudit.reports.document import Block, Heading, Item, Percent, Table, counted
from gateaudit.reports.simulation import SHOWN_ROWS, agreement_line
from gateaudit.reports.store import extent_line, problem_blocks
from gateaudit.store.snapshot import Snapshot


def _curve(heading: str, points: Sequence[tuple[object, Candidate | Outcome]]) -> Table:
    most = max(each.limited_share for _, each in points)
    rows = [
        (
            value,
            each.limited,
            Percent(each.limited_share),
            each.limited_callers,
            "█" * round(30 * each.limited_share / most) if most else "",
        )
        for value, each in points
    ]
    return Table((heading, "refused", "share", "callers", ""), rows, right={0})


def sweep_document(snapshot: Snapshot, candidates: Sequence[Candidate]) -> Iterator[Block]:
    yield f"{counted(len(candidates), 'candidate')} on {extent_line(snapshot)}"
    varied = ", ".join(each.partition("=")[0] for each in candidates[0].edits)
    yield _curve(varied, [(each.value, each) for each in candidates])


def outcome_line(outcome: Outcome) -> str:
    return (
        f"refuses {outcome.limited:,} of {counted(outcome.requests, 'request')} "
        f"({Percent(outcome.limited_share)}) and {outcome.limited_callers:,} of "
        f"{counted(outcome.callers, 'caller')}"
    )


def recommendation_document(
    snapshot: Snapshot, recommendation: Recommendation, *, verbose: bool = False
) -> Iterator[Block]:
    in_full = verbose or len(recommendation.advice) == 1
    target = recommendation.target
    goals = [
        f"{share * 100:g}% of {noun}" for noun, share in vars(target).items() if share is not None
    ]
    yield f"The lowest limits that refuse at most {' and '.join(goals)}, on {extent_line(snapshot)}"
    for advice in recommendation.advice:
        yield from _advice_blocks(advice, recommendation, in_full)
    if recommendation.capped:
        yield Heading("Capped by today's limit, so their real demand is unknown")
        yield Table.of(
            recommendation.capped[:SHOWN_ROWS],
            caller="caller or key",
            observed_limited="refused in the log",
        )
    if not in_full:
        yield from ("", "--verbose or --limit NAME shows what other values would refuse.")


def _advice_blocks(
    advice: Advice, recommendation: Recommendation, in_full: bool
) -> Iterator[Block]:
    yield Heading(f"{advice.limit.name}: {advice.limit.describe()}")
    yield f"It {outcome_line(advice.outcome)}."
    if advice.today and advice.today_outcome:
        today = advice.today.describe()
        yield f"Today's limit is {today}, and {outcome_line(advice.today_outcome)}."
    holds = "meets" if advice.later and advice.later.meets(recommendation.target) else "misses"
    if advice.fitted_early and advice.later and (in_full or holds == "misses"):
        yield (
            f"Fitted on the first {FITTED_SHARE:.0%} of the time alone, the answer is "
            f"{advice.fitted_early.describe()}. On the rest that {outcome_line(advice.later)}, "
            f"which {holds} the target."
        )
    rate = advice.limit.rate
    amounts = [rate.with_count(e.quota) if rate else f"{e.quota} at once" for e in advice.curve]
    if in_full:
        yield _curve("limit", list(zip(amounts, advice.curve, strict=True)))
    if advice.outliers:
        yield (
            f"{counted(len(advice.outliers), 'outlier')} did not set this answer. With them it is "
            f"{advice.with_outliers.describe()}. The policy gives an override at its peak to each "
            "whose requests succeed; remove it where the traffic is abuse."
        )
        rows = [
            (each["caller"], each["peak"], each["override"].get("rate", "none: its requests fail"))
            for each in advice.outliers
        ]
        period = format_duration(peak_period_us(advice.limit))
        yield Table((" and ".join(advice.limit.key), f"peak in {period}", "override"), rows)


def _described(guess: Guess) -> str:
    overrides = (
        f", with {counted(len(guess.policy.callers), 'override')}" if guess.policy.callers else ""
    )
    return "; and ".join(map(_with_scope, guess.policy.limits)) + overrides


def _with_scope(limit: Limit) -> str:
    scope = limit.match.model_dump(mode="json", exclude_defaults=True)
    return limit.describe() + (f", on {json.dumps(scope)}" if scope else "")


def inference_document(snapshot: Snapshot, inference: Inference) -> Iterator[Block]:
    yield f"{counted(inference.refusals, 'refusal')} in {extent_line(snapshot)}"
    if inference.best:
        yield Heading(f"Enforced: {_described(inference.best)}")
        yield agreement_line(inference.best.agreement)
    if inference.runners_up:
        yield Heading("Runners-up" if inference.best else "Nothing fits. The closest guesses")
        rows = [
            (_described(g), Percent(g.agreement.share or 0), g.agreement.missed, g.agreement.extra)
            for g in inference.runners_up
        ]
        yield Table(("limits", "agreement", "missed", "extra"), rows)
    if inference.declared:
        yield Heading("Declared")
        yield agreement_line(inference.declared)
        yield from (
            Item("-", each)
            for each in inference.differences or ["the gateway enforces what is declared"]
        )
    yield from problem_blocks(inference.notes, "Notes")


def inferred_yaml(best: Guess, runners_up: Sequence[Guess]) -> str:
    comments = [f"Inferred from a log. {agreement_line(best.agreement)}."]
    comments += [
        f"Runner-up at {Percent(g.agreement.share or 0)}: {_described(g)}" for g in runners_up
    ]
    return "".join(f"# {each}\n" for each in comments) + policy_yaml(best.policy)
