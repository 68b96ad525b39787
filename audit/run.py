"""Auditing a log: running its rules, and gathering what they found and what they missed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property

import pyarrow as pa

from gateaudit.audit.baseline import Baseline
from gateaudit.audit.coverage import Coverage, CoverageMap
from gateaudit.audit.evaluation import Evaluation, evaluate
from gateaudit.audit.findings import IDENTITY, Finding, group_hits, worst_findings
from gateaudit.audit.operations import OperationUse, operations_used
from gateaudit.audit.rules.base import rules_of
from gateaudit.audit.rules.registry import KINDS
from gateaudit.audit.verdicts import FailOn, RuleResult, Verdict
from gateaudit.core.errors import PolicyError
from gateaudit.core.sql import Database, Row, Table
from gateaudit.core.times import ALL_TIME, Span
from gateaudit.core.workers import Workers
from gateaudit.core.yaml_document import suggest
from gateaudit.policies.model import Policy
from gateaudit.policies.routes.routing import learned
from gateaudit.policies.selection import idle_settings
from gateaudit.policies.view import View
from gateaudit.store.health import health_of
from gateaudit.store.snapshot import Snapshot


@dataclass(frozen=True)
class Audit:
    snapshot: Snapshot
    policy: Policy
    verdict: Verdict
    findings: list[Finding]
    skipped: list[str]
    notes: list[str]
    evaluation: Evaluation
    groups: Table
    """A table with a row for each finding, however many there are."""
    news: Mapping[str, str] = field(default_factory=dict)
    """In an audit for only the new: what is new about each finding, by fingerprint."""

    @property
    def hits(self) -> Table:
        """A row for each hit. On a large store, `parts` is far quicker."""
        return self.hits_of(*(name for name, each in self.rules.items() if each.violations))

    def hits_of(self, *rule_ids: str, during: Span = ALL_TIME) -> Table:
        """It may have those of other rules and times too."""
        return self.evaluation.hits(rule_ids, during)

    @property
    def parts(self) -> Table:
        """The hits, summed up for each finding and client. See `PART_COLUMNS`."""
        return self.evaluation.parts

    @property
    def rules(self) -> Mapping[str, RuleResult]:
        return self.verdict.rules

    @property
    def problems(self) -> list[str]:
        return self.verdict.problems

    @property
    def exit_code(self) -> int:
        return self.verdict.exit_code

    @cached_property
    def operations(self) -> list[OperationUse]:
        return operations_used(View(self.snapshot, self.policy))

    @property
    def learned_routes(self) -> list[str]:
        """What a later audit needs in order to name routes as this one did."""
        return sorted(self.policy.known_routes.templates.union(learned(self.snapshot)))

    def only(self, news: Mapping[str, str]) -> "Audit":
        """With every other finding known, so that it is neither listed nor fails."""
        database = self.snapshot.database
        is_known = "state = 'new' AND fingerprint NOT IN (FROM news)"
        groups = database.table_of(
            "findings",
            f"SELECT * REPLACE (if({is_known}, 'known', state) AS state) FROM {self.groups}",
            news=pa.table({"fingerprint": pa.array(news, pa.string())}),
        )
        totals = _totals(database, groups)
        rules = {name: replace(e, **totals.get(name, {})) for name, e in self.rules.items()}
        listed = (
            worst_findings(database, self.policy, groups, self.evaluation.examples) if news else []
        )
        return replace(
            self,
            verdict=replace(self.verdict, rules=rules, only_new=True),
            findings=[each for each in listed if each.state == "new"],
            groups=groups,
            news=news,
        )

    def violations(self) -> pa.RecordBatchReader:
        known = f"(FROM {self.groups} WHERE state = 'known') USING ({', '.join(IDENTITY)})"
        hits = f"{self.hits} ANTI JOIN {known}" if self.verdict.only_new else self.hits
        named = f"{hits} JOIN sources USING (source)"
        query = f"SELECT rule, file, line, request_id FROM {named} ORDER BY id, rule"
        return self.snapshot.database.stream(query)


class Examination:
    """What the rules found. Coverage is worked out only when it is asked for."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        *,
        skip: Iterable[str] = (),
        min_coverage: float | None = None,
        baseline: Baseline | None = None,
        today: date | None = None,
        workers: Workers | None = None,
    ) -> None:
        self._baseline = baseline = baseline or Baseline()
        self._least = policy.audit.min_coverage if min_coverage is None else min_coverage
        self.snapshot, self.skipped = snapshot, _skipped(policy, skip)
        self.policy = policy = policy.knowing(baseline.routes)
        self._active = {
            name: rule
            for name, rule in rules_of(policy).items()
            if rule.is_on(policy) and name not in self.skipped
        }
        self.today = today or datetime.now(UTC).date()
        in_force = [n for n, each in enumerate(policy.waivers) if each.expires >= self.today]
        self.evaluation = evaluate(
            snapshot, policy, list(self._active), in_force, baseline.promises, workers
        )
        database = snapshot.database
        self.groups = group_hits(database, policy, self.evaluation.parts, in_force, baseline)
        self.totals = _totals(database, self.groups)
        """Of each rule that is broken."""

    @cached_property
    def coverage(self) -> CoverageMap:
        tallies = self.evaluation.tallies
        return CoverageMap(self.snapshot.database, tallies, self._least, self._baseline.gaps)

    @cached_property
    def rules(self) -> dict[str, RuleResult]:
        covered = self.coverage.by_rule()
        return {
            name: RuleResult(
                **vars(covered.get(name, Coverage())),
                **self.totals.get(name, {}),
                severity=rule.severity,
                required=name in self.policy.rule_lines or rule.is_asked_for(self.policy),
                needs=_needs(self.snapshot, self.policy, name),
                has_requests=bool(self.snapshot.requests),
            )
            for name, rule in self._active.items()
        }


def audit(
    snapshot: Snapshot,
    policy: Policy,
    *,
    skip: Iterable[str] = (),
    fail_on: FailOn = "error",
    min_coverage: float | None = None,
    baseline: Baseline | None = None,
    today: date | None = None,
    workers: Workers | None = None,
) -> Audit:
    found = Examination(
        snapshot,
        policy,
        skip=skip,
        min_coverage=min_coverage,
        baseline=baseline,
        today=today,
        workers=workers,
    )
    policy, evaluation, groups = found.policy, found.evaluation, found.groups
    notes = [
        f"the waiver of {each.rule} expired on {each.expires}: {each.reason}"
        for each in policy.waivers
        if each.expires < found.today
    ]
    notes += idle_settings(View(snapshot.everyone, policy))
    database = snapshot.database
    findings = worst_findings(database, policy, groups, evaluation.examples) if found.totals else []
    verdict = Verdict(found.rules, found.coverage, health_of(snapshot).problems, fail_on)
    return Audit(snapshot, policy, verdict, findings, found.skipped, notes, evaluation, groups)


def _totals(database: Database, groups: Table) -> dict[str, Row]:
    rows = database.rows(
        f"SELECT rule, sum(count)::BIGINT AS violations, count(*) AS findings, "
        f"count_if(state = 'new')::BIGINT AS new_findings FROM {groups} GROUP BY rule"
    )
    return {row.pop("rule"): row for row in rows}


def _skipped(policy: Policy, skip: Iterable[str]) -> list[str]:
    wanted = [each.strip() for names in skip for each in names.split(",")]
    known = {**policy.rules, **KINDS}
    for each in wanted:
        if each not in known:
            raise PolicyError(f"--skip: there is no rule '{each}'; {suggest(each, known)}")
    return [each for each in wanted if each in policy.rules]


def _needs(snapshot: Snapshot, policy: Policy, rule_id: str) -> str:
    rule = rules_of(policy)[rule_id]
    if all(snapshot.captured(probe).is_always(True) for probe in rule.probes(policy)):
        return rule.needs
    return (
        f"{rule.needs}. These logs were ingested without what it reads: "
        f"ingest them again with --policy {policy.name}"
    )
