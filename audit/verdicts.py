"""The one place that turns counts into verdicts: each rule's, the exit code and the headline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gateaudit.audit.coverage import Coverage, CoverageMap, Gap
from gateaudit.core.errors import CLEAN, FINDINGS, NO_PROOF
from gateaudit.policies.rule_settings import SEVERITIES, Severity

Status = Literal["pass", "fail", "not_checked"]
FailOn = Literal["info", "warning", "error", "never"]
Outcome = Literal["Failed", "Not proved", "Nothing checked", "Nothing new", "Passed", "Clean"]
_MOST_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class RuleResult(Coverage):
    severity: Severity
    violations: int = 0
    findings: int = 0
    new_findings: int = 0
    required: bool
    """The policy sets it itself, so leaving it unchecked is no proof."""
    needs: str
    has_requests: bool

    @property
    def covered(self) -> bool:
        return self.has_requests and not self.gap_count

    @property
    def is_partial(self) -> bool:
        """It has a gap, or left requests unchecked that are too few to make one."""
        return not self.covered or self.checked < self.applicable

    @property
    def status(self) -> Status:
        return "fail" if self.violations else "pass" if self.covered else "not_checked"

    @property
    def label(self) -> str:
        """The status as people read it."""
        if self.violations and not self.new_findings:
            return "known" if self.covered else "known, not_checked"
        return "nothing to check" if self.status == "pass" and not self.applicable else self.status

    @property
    def to_log(self) -> str | None:
        return None if self.covered else self.needs

    @property
    def unchecked_places(self) -> str:
        """The worst gaps, and of those the new ones if there are any."""
        gaps = [each for each in self.gaps if not each.accepted] or self.gaps
        return _some(list(map(_place, gaps)), self.new_gaps or self.gap_count)


@dataclass(frozen=True)
class Verdict:
    rules: Mapping[str, RuleResult]
    coverage: CoverageMap
    data_problems: Sequence[str]
    fail_on: FailOn
    only_new: bool = False
    """What the store has shown before counts as known."""

    def fails(self, result: RuleResult) -> bool:
        """Whether this rule's findings would fail the run."""
        if self.fail_on == "never":
            return False
        return SEVERITIES.index(result.severity) >= SEVERITIES.index(self.fail_on)

    def withholds_proof(self, result: RuleResult) -> bool:
        return bool(result.required and result.new_gaps and self.fails(result))

    @property
    def checked_nothing(self) -> bool:
        """Of the rules that could fail the run."""
        return not any(e.checked or e.violations for e in self.rules.values() if self.fails(e))

    @cached_property
    def input_problems(self) -> list[str]:
        """Those that are no single rule's."""
        failing = {name: each for name, each in self.rules.items() if self.fails(each)}
        if self.fail_on == "never" or self.data_problems:
            return list(self.data_problems)
        advice = "log what the report asks for, or lower --fail-on"
        nothing = f"no rule at the severity {self.fail_on} could check"
        if self.checked_nothing:
            return [f"{nothing} anything: {advice}"]
        if any(each.new_gaps for each in failing.values()) and (
            blind := self.coverage.blind_files(failing)
        ):
            return [f"{nothing} anything in {_some(blind, len(blind))}: {advice}"]
        return []

    @property
    def problems(self) -> list[str]:
        """Why the absence of findings would prove nothing."""
        unchecked = [
            f"{rule_id} could check {each.checked:,} of {each.applicable:,} requests: "
            f"log {each.to_log}. Not checked: {each.unchecked_places}"
            for rule_id, each in self.rules.items()
            if self.withholds_proof(each)
        ]
        return [*self.input_problems, *unchecked]

    @property
    def exit_code(self) -> int:
        failed = any(each.new_findings and self.fails(each) for each in self.rules.values())
        return exit_code_of(self.problems, failed=failed)

    @property
    def outcome(self) -> Outcome:
        results = self.rules.values()
        if self.exit_code != CLEAN:
            return "Failed" if self.exit_code == FINDINGS else "Not proved"
        if not any(each.checked or each.findings for each in results):
            return "Nothing checked"
        if self.only_new and not any(each.new_findings for each in results):
            return "Nothing new"
        is_blemished = any(each.findings or each.checked < each.applicable for each in results)
        return "Passed" if is_blemished else "Clean"

    @property
    def headline(self) -> str:
        results = self.rules.values()
        new = {
            severity: sum(each.new_findings for each in results if each.severity == severity)
            for severity in reversed(SEVERITIES)
        }
        counts = ", ".join(f"{count:,} {severity}" for severity, count in new.items() if count)
        parts = [f"findings: {counts}" if counts else "no findings"]
        if known := sum(each.findings - each.new_findings for each in results):
            parts.append(f"{known:,} {'known' if self.only_new else 'in the baseline or waived'}")
        if partial := sum(each.checked < each.applicable for each in results):
            parts.append(f"{partial} of {len(results)} rules could not check every request")
        shown = (parts[1:] or parts) if self.outcome == "Nothing new" else parts
        return f"{self.outcome} ({'; '.join(shown)})"


def exit_code_of(problems: Sequence[str], *, failed: bool) -> int:
    return FINDINGS if failed else NO_PROOF if problems else CLEAN


def _place(gap: Gap) -> str:
    host = f" at {gap.host}" if gap.host else ""
    others = f" and {gap.files - 1:,} more" if gap.files > 1 else ""
    return f"{gap.route}{host} in {gap.file}{others} ({gap.checked:,} of {gap.applicable:,})"


def _some(names: Sequence[str], total: int) -> str:
    more = f" and {total - _MOST_NAMED:,} more" if total > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
