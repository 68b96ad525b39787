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
from gateaudit.reports.document import Block, Heading, Item, Percent, Table, counted, first_to_fit
from gateaudit.reports.simulation import SHOWN_ROWS, agreement_line, left_out
from gateaudit.reports.store import extent_line, problem_blocks
from gateaudit.reports.wording import listing
from gateaudit.store.snapshot import Snapshot

_MOST_LIMITS, _MOST_NAMED = 18, 6
_CAPPED = "Capped by today's limit, so their real demand is unknown"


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
) -> list[Block]:
    target = recommendation.target
    goals = [
        f"{share * 100:g}% of {noun}" for noun, share in vars(target).items() if share is not None
    ]
    title = f"The lowest limits that refuse at most {' and '.join(goals)}"
    forms = [_sections(recommendation, in_full=True)] * (verbose or not recommendation.advice[1:])
    if not verbose:
        forms += [_sections(recommendation, in_full=False), _overview(recommendation)]
    return first_to_fit([f"{title}, on {extent_line(snapshot)}", *each] for each in forms)


def _sections(recommendation: Recommendation, *, in_full: bool) -> Iterator[Block]:
    for advice in recommendation.advice:
        if advice.applied or in_full:
            yield from _advice_blocks(advice, recommendation, in_full)
    yield from _kept(recommendation)
    if recommendation.capped:
        yield Heading(_CAPPED)
        yield Table.of(
            recommendation.capped[:SHOWN_ROWS],
            caller="caller or key",
            observed_limited="refused in the log",
        )
    if not in_full:
        yield from ("", "--verbose or --limit NAME shows what other values would refuse.")


def _kept(recommendation: Recommendation) -> Iterator[Block]:
    if names := [each.limit.name for each in recommendation.advice if not each.applied]:
        text = f"Left unchanged, since the traffic barely uses {'them' if names[1:] else 'it'}"
        yield from ("", f"{text}: {listing(names, _MOST_NAMED)}. --limit NAME tunes one anyway.")


def _overview(recommendation: Recommendation) -> Iterator[Block]:
    """A row for each limit, and a line for each thing to know before using them."""
    advice = [each for each in recommendation.advice if each.applied]
    rows = [
        (
            each.limit.name,
            each.outcome.requests,
            each.today and _numbers(each.today),
            each.today_outcome and each.today_outcome.limited,
            _numbers(each.limit),
            each.outcome.limited,
        )
        for each in advice[:_MOST_LIMITS]
    ]
    header = ("limit", "requests", "today", "refuses", "recommended", "refuses")
    yield from ("", Table(header, rows).narrowed())
    yield from left_out(len(advice), _MOST_LIMITS)
    yield from _kept(recommendation)
    outliers = {row["caller"]: bool(row["override"]) for e in advice for row in e.outliers}
    target = recommendation.target
    named = {
        "Outliers, not counted above, that get an override": [k for k, e in outliers.items() if e],
        "Outliers, not counted above, whose requests fail": [
            name for name, has_override in outliers.items() if not has_override
        ],
        f"Fitted on the first {FITTED_SHARE:.0%} of the time, these miss the target on the rest": [
            each.limit.name for each in advice if each.later and not each.later.meets(target)
        ],
        _CAPPED: [row["caller"] for row in recommendation.capped],
    }
    yield from [""] * any(named.values())
    yield from (Item("-", f"{k}: {listing(e, _MOST_NAMED)}") for k, e in named.items() if e)
    yield from ("", "--verbose or --limit NAME gives the reasons, and what other values would do.")


def _numbers(limit: Limit) -> str:
    burst = "" if limit.burst is None else f", burst {limit.burst}"
    return f"{limit.rate}{burst}" if limit.rate else f"{limit.quota} at once"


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
        for guess in inference.runners_up:
            fit = guess.agreement
            errors = f"misses {fit.missed:,}, adds {fit.extra:,}"
            yield Item(str(Percent(fit.share or 0)), f"{_described(guess)} ({errors})")
    if inference.declared:
        yield Heading("Declared")
        yield agreement_line(inference.declared)
        yield from (
            Item("-", each)
            for each in inference.differences or ["the gateway enforces what is declared"]
        )
    yield from problem_blocks(inference.notes, "Notes")


def inferred_yaml(best: Guess, runners_up: Sequence[Guess], notes: Sequence[str] = ()) -> str:
    comments = [f"Inferred from a log. {agreement_line(best.agreement)}."]
    comments += [f"Note: {each}." for each in notes]
    comments += [
        f"Runner-up at {Percent(g.agreement.share or 0)}: {_described(g)}" for g in runners_up
    ]
    return "".join(f"# {each}\n" for each in comments) + policy_yaml(best.policy)
