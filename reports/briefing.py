"""What matters in each kind of result, in sentences for someone who knows no rule."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.rules.leaks import LeakField, LeakValue
from gateaudit.audit.run import Audit
from gateaudit.core.sql import Row
from gateaudit.core.times import from_us
from gateaudit.policies.model import Policy
from gateaudit.replay.whatif.forecast import Forecast
from gateaudit.replay.whatif.recommend import FITTED_SHARE, Advice, Target
from gateaudit.replay.whatif.simulate import Agreement
from gateaudit.replay.whatif.study import Study
from gateaudit.reports.advice import outcome_line
from gateaudit.reports.document import Percent, counted
from gateaudit.reports.questions.triage import Triage
from gateaudit.reports.questions.why import in_words
from gateaudit.reports.results.diff import DiffResult
from gateaudit.reports.results.summary import Notice
from gateaudit.reports.wording import lapse, listing, shortened
from gateaudit.store.snapshot import Snapshot

_STILL_GOING = timedelta(minutes=30)
_URGENCY = ("error", "refused", "warning", "info")
_NOTICE_TONES = {
    "private_files": "error",
    "errors": "warning",
    "secrets_in_urls": "warning",
    "failing_credentials": "warning",
    "refusals": "refused",
    "other_refusals": "refused",
}


@dataclass(frozen=True)
class Point:
    tone: str
    """A key of the palette."""
    text: str
    detail: str = ""
    about: dict[str, str] = field(default_factory=dict)
    """Its `finding`, `rule`, `caller`, `route`, `since` or `until`."""


def verdict(triage: Triage) -> Point:
    """Only an audit that checked everything, and found nothing open, gets the colour of a pass."""
    audit = triage.audit
    outcome, results = audit.verdict.outcome, audit.rules.values()
    severities = {each.severity for each in results if each.new_findings}
    unchecked = any(each.is_partial for each in results)
    if outcome == "Failed":
        tone, text = "error", "This traffic fails the audit"
    elif outcome in ("Not proved", "Nothing checked"):
        tone, text = "not_checked", "The logs hold too little to show that all is well"
    elif "warning" in severities:
        tone, text = "warning", "Nothing found fails the audit, but some things need a look"
    elif unchecked:
        tone, text = "not_checked", "No failure in what could be checked"
    elif any(each.findings for each in results):
        tone, text = "info", "Every rule was checked, and nothing found fails the audit"
    else:
        tone, text = "pass", "Every rule was checked, and found nothing"
    detail = " ".join(_counts(audit))
    if accepted := triage.findings(standings=["accepted"]).total:
        detail += f" {accepted:,} accepted here will count until the policy waives them."
    return Point(tone, text, detail)


def _counts(audit: Audit) -> Iterator[str]:
    results = audit.rules.values()
    nouns = {"error": "error", "warning": "warning", "info": "minor finding"}
    new = {e: sum(r.new_findings for r in results if r.severity == e) for e in nouns}
    if found := [counted(count, nouns[severity]) for severity, count in new.items() if count]:
        yield f"{listing(found)}."
    if known := sum(each.findings - each.new_findings for each in results):
        yield f"{known:,} in the baseline or waived."
    if partial := sum(each.checked < each.applicable for each in results):
        yield f"{partial} of {len(results)} rules could not check every request."


def points(triage: Triage, notices: Sequence[Notice]) -> list[Point]:
    """The open findings and what else deserves a look, the most urgent first."""
    found = [*_finding_points(triage), *map(_notice_point, notices)]
    return sorted(found, key=lambda each: _URGENCY.index(each.tone))


def _finding_points(triage: Triage) -> Iterator[Point]:
    rules = rules_of(triage.audit.policy)
    for row in triage.open_by_rule():
        who = row["caller"] if row["callers"] == 1 else counted(row["callers"], "caller")
        when = _when(row, triage.audit.snapshot)
        requests, what = counted(row["requests"], "request"), shortened(row["what"], 90)
        if isinstance(rules[row["rule"]], LeakField | LeakValue) and row["kinds"] == 1:
            name = what.removeprefix("the field ")
            text = f"{_opening(name) if name == what else name} has leaked to {who} {when}."
            detail = f"{row['title']}, in {requests}."
        else:
            text = f"{row['title']}: {who}, {when}."
            detail = f"{requests}{'. For example' * (row['kinds'] > 1)}: {what}."
        about = {"finding": row["reference"]} if row["findings"] == 1 else {"rule": row["rule"]}
        yield Point(row["severity"], text, detail, about)


def _opening(text: str) -> str:
    return text[:1].upper() + text[1:]


def _when(row: Row, snapshot: Snapshot) -> str:
    start, end = (from_us(each) for each in snapshot.everyone.extent[1:])
    is_one_day = start.astimezone(snapshot.zone).date() == end.astimezone(snapshot.zone).date()

    def clock(time: datetime) -> str:
        return f"{time.astimezone(snapshot.zone):{'%H:%M' if is_one_day else '%b %d, %H:%M'}}"

    first, last = clock(row["first_seen"]), clock(row["last_seen"])
    if first == last:
        return f"at {first}"
    # What shows from the very start of the range may well be older.
    since = f"since {first}{' or earlier' * (row['first_seen'] - start < (end - start) / 50)}"
    is_ongoing = end - row["last_seen"] < min(_STILL_GOING, (end - start) / 10)
    return since if is_ongoing else f"{since} (last at {last})"


def _notice_point(notice: Notice) -> Point:
    """It leads where the notice's command does."""
    words = [part for e in shlex.split(notice.command) for part in _option_and_value(e)]
    options = ("--caller", "--route", "--since", "--until")
    about = {name[2:]: value for name, value in pairwise(words) if name in options}
    return Point(_NOTICE_TONES.get(notice.kind, "info"), notice.text, about=about)


def _option_and_value(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def plan_conclusion(study: Study) -> Point:
    after, plan = study.simulation, study.plan
    assert plan
    if after is study.calibrated:
        text = f"Today's policy refuses {counted(after.limited, 'request')} in a replay."
    elif plan.newly_refused or plan.newly_admitted:
        text = (
            f"The candidate refuses {counted(after.limited, 'request')} "
            f"({Percent(after.limited_share)}), where today's policy refuses "
            f"{plan.limited_before:,}."
        )
    else:
        text = f"The candidate refuses the same {counted(after.limited, 'request')} as today."
    details = []
    if plan.newly_limited_callers:
        details.append(
            f"It refuses {counted(plan.newly_limited_callers, 'caller')} for the first time."
        )
    if after.delayed:
        delays = after.delays()
        text += f" It also delays {after.delayed:,}."
        details.append(
            f"The median delay is {lapse(delays['median_ms'] / 1000)}, and the longest "
            f"{lapse(delays['max_ms'] / 1000)}. Today {study.calibrated.delayed:,} are delayed."
        )
    if after.unchecked:
        details.append(f"{counted(after.unchecked, 'request')} could not be replayed.")
    costs = plan.newly_refused or after.delayed > study.calibrated.delayed
    tone = "not_checked" if study.problems else "refused" if costs else "info"
    return Point(tone, text, " ".join(details))


def forecast_conclusion(study: Study, forecast: Forecast) -> Point:
    expected = forecast.expected
    if not expected.limited:
        return Point("info", "Nobody is refused, so no client has anything to react to.")
    lost = f"{expected.failed:,} of {counted(expected.operations, 'operation')}"
    text = (
        f"Once clients react, expect {counted(expected.limited, 'refusal')} (the plain replay has "
        f"{study.simulation.limited:,}), and {lost if expected.failed else 'no operation'} to fail."
    )
    details = [f"Retries add {Percent(expected.extra_load)} to the load."]
    if expected.waited:
        details.append(
            f"{expected.waited:,} succeed after a median wait of {lapse(expected.median_wait_s)}."
        )
    if expected.unfinished:
        details.append(f"{expected.unfinished:,} are still waiting when the log ends.")
    return Point("warning" if expected.failed else "info", text, " ".join(details))


def recommendation_conclusion(advice: Advice, target: Target) -> Point:
    details = [f"It {outcome_line(advice.outcome)}."]
    if advice.outliers:
        details.append(
            f"That leaves out {counted(len(advice.outliers), 'outlier')}, with which it would "
            f"have to allow {in_words(advice.with_outliers)}."
        )
    holds = True
    if advice.fitted_early and advice.later:
        holds = advice.later.meets(target)
        details.append(
            f"A limit that is fitted to the first {FITTED_SHARE:.0%} of the time alone "
            f"{'meets' if holds else 'misses'} the target on the rest, where it refuses "
            f"{Percent(advice.later.limited_share)}."
        )
    text = f"Let {advice.limit.name} allow {in_words(advice.limit)}."
    return Point("info" if holds else "warning", text, " ".join(details))


def calibration(agreement: Agreement) -> Point:
    """Of today's policy, replayed, beside what the gateway did."""
    if agreement.errors:
        return Point(
            "warning",
            f"Today's policy differs from the log: its replay misses {agreement.missed:,} of "
            f"{counted(agreement.observed, 'logged refusal')}, and adds {agreement.extra:,}.",
        )
    if not agreement.observed:
        return Point("not_checked", "The log has no refusal to test today's policy against.")
    refusals = counted(agreement.observed, "logged refusal")
    return Point("pass", f"A replay of today's policy gives exactly the {refusals}.")


def diff_conclusion(diff: DiffResult) -> Point:
    sides = f"{counted(diff.old.requests, 'request')} before, and {diff.new.requests:,} after."
    if not (diff.old.requests and diff.new.requests):
        return Point("not_checked", "Nothing could be compared", sides)
    quiet = f"; {diff.routes_too_quiet:,} had too few requests" * bool(diff.routes_too_quiet)
    detail = f"{sides} Compared {counted(diff.routes_compared, 'route')}{quiet}."
    if diff.changes:
        worst = diff.changes[0].severity
        return Point(worst, f"{counted(len(diff.changes), 'change')} from then on", detail)
    if diff.not_compared or diff.problems or diff.routes_too_quiet:
        return Point("not_checked", "No change in what could be compared", detail)
    return Point("info", "No change was found", detail)


def change_in_words(change: Row, policy: Policy) -> str:
    """With a rule's title in place of its id."""
    text: str = change["text"]
    if rule := rules_of(policy).get(change["rule"]):
        return f"{rule.title}: {text.partition(': ')[2]}"
    return text


def no_warnings(coverage: Sequence[Row]) -> Point:
    """For requests among which no warning header was found."""
    if not any(each["checked"] for each in coverage):
        lack = "The logs do not record these response headers. Add them to the log's format."
        if not coverage[0]["responses"]:
            lack = "There is no successful response in this scope."
        return Point("not_checked", "Not checked", lack)
    if unseen := [each["header"] for each in coverage if each["checked"] < each["responses"]]:
        lack = f"They would not always show {listing(unseen)}."
        return Point("not_checked", "No warning in the logs, but not all was checked", lack)
    return Point("pass", "No successful response carries a warning header")
