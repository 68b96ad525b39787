"""The Python API: some logs, and the questions that can be asked of them."""

import os
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import datetime
from pathlib import Path
from typing import Self, get_args

import pyarrow as pa

from gateaudit.audit.baseline import read_baseline
from gateaudit.audit.choosing import of_caller, of_route
from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import open_snapshot
from gateaudit.audit.run import audit
from gateaudit.audit.verdicts import FailOn
from gateaudit.core.errors import InputError
from gateaudit.core.times import parse_range
from gateaudit.core.units import share_option
from gateaudit.core.yaml_document import suggest
from gateaudit.policies.loader import DEFAULT
from gateaudit.policies.model import Behaviour, Policy
from gateaudit.policies.openapi.operations import api_in_file
from gateaudit.policies.rule_settings import SEVERITIES
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.forecast import BEHAVIOURS
from gateaudit.replay.whatif.infer import infer
from gateaudit.replay.whatif.plan import Budget
from gateaudit.replay.whatif.recommend import Per, Target, recommend
from gateaudit.replay.whatif.study import study
from gateaudit.replay.whatif.sweep import sweep
from gateaudit.reports.audit_formats import RENDERERS
from gateaudit.reports.history import history_of
from gateaudit.reports.notification import recipients
from gateaudit.reports.questions import periods
from gateaudit.reports.questions.billing import By, UsageTable
from gateaudit.reports.questions.changes.comparison import compare, compare_at
from gateaudit.reports.questions.changes.opening import are_small, enter_both
from gateaudit.reports.questions.notices import reading_arguments
from gateaudit.reports.questions.own_sql import query_under
from gateaudit.reports.questions.summary import summary
from gateaudit.reports.questions.why import why
from gateaudit.reports.results.advice import InferenceResult, RecommendationResult, SweepResult
from gateaudit.reports.results.audit import AuditResult
from gateaudit.reports.results.diff import DiffResult
from gateaudit.reports.results.history import HistoryResult
from gateaudit.reports.results.simulation import SimulationResult
from gateaudit.reports.results.summary import SummaryResult
from gateaudit.reports.results.usage import UsageResult
from gateaudit.reports.results.why import WhyResult
from gateaudit.reports.watching import remembering
from gateaudit.store.plan import ReadOptions
from gateaudit.store.snapshot import Snapshot

PathLike = str | os.PathLike[str]
PolicyLike = Policy | PathLike
"""A policy, a preset's name, or a file."""
Texts = str | Iterable[str]
Portion = str | float | None
"""`0.005` or `"0.5%"`."""


def open_logs(
    logs: PathLike | Iterable[PathLike] = (),
    *,
    policy: PolicyLike | None = None,
    openapi: PathLike | None = None,
    store: PathLike | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    caller: str | None = None,
    timezone: str | None = None,
    log_format: PathLike | Iterable[PathLike] | None = None,
    trusted_proxies: int | None = None,
    basic_user_is_name: bool | None = None,
    limits_only: bool = False,
) -> "Logs":
    """Reads logs into `store`, or else into a temporary one. With no logs it opens a store.

    `policy` is the default of every question, and decides what is kept of the logs beyond what
    the presets need. `openapi` replaces its file.
    `limits_only` is quicker on a temporary store, but leaves rules unchecked.
    """
    paths, formats = _paths(logs), tuple(_paths(log_format or ()))
    own = _policy(policy or DEFAULT, openapi)
    options = ReadOptions(formats or None, timezone, trusted_proxies, basic_user_is_name)
    reading = reading_arguments(
        own, paths, **vars(options), openapi=openapi, store=store, since=since, until=until
    )
    with ExitStack() as stack:
        opening = open_snapshot(
            paths,
            Path(store) if store else None,
            policies=[own] if policy or openapi or limits_only else [],
            options=options,
            time_range=parse_range(since, until, timezone or own.logs.timezone),
            limits_only=limits_only,
        )
        snapshot = of_caller(stack.enter_context(opening), own, caller)
        return Logs(snapshot, own, reading, stack.pop_all())


class Logs:
    """The requests as they were when `open_logs` returned. Results stay usable after `close`."""

    def __init__(
        self, snapshot: Snapshot, policy: Policy, reading: list[str], resources: ExitStack
    ) -> None:
        self.policy, self._reading = policy, reading
        self.requests = snapshot.requests
        self._opened = snapshot
        self._close = weakref.finalize(self, resources.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the memory, and deletes a temporary store."""
        self._close()

    @property
    def _snapshot(self) -> Snapshot:
        if not self._close.alive:
            raise InputError("these logs are closed: ask inside the `with` block")
        return self._opened

    def _edited(self, policy: PolicyLike | None, edits: Texts = ()) -> Policy:
        return edit_policy(_policy(policy or self.policy), _texts(edits))

    def summary(
        self, policy: PolicyLike | None = None, *, route: str | None = None
    ) -> SummaryResult:
        own = self._edited(policy)
        return summary(of_route(self._snapshot, own, route), own, self._reading)

    def usage(
        self, policy: PolicyLike | None = None, *, per: periods.Per = "day", by: By = "caller"
    ) -> UsageResult:
        """Days and months are those of the `timezone` that the logs were opened with."""
        _one_of(per, get_args(periods.Per), "per")
        _one_of(by, get_args(By), "by")
        return UsageTable(self._snapshot, self._edited(policy), per, by).result()

    def why(
        self,
        caller: str | None = None,
        at: str | datetime | None = None,
        policy: PolicyLike | None = None,
    ) -> WhyResult:
        """`caller` is a name, a fingerprint, an address or a token. `at` starts the minute."""
        own = self._edited(policy)
        return why(of_caller(self._snapshot, own, caller), own, at)

    def history(self, policy: PolicyLike | None = None) -> HistoryResult:
        """The findings that audits of this store have shown."""
        return history_of(self._snapshot, self._edited(policy))

    def audit(
        self,
        policy: PolicyLike | None = None,
        *,
        skip: Texts = (),
        fail_on: FailOn = "error",
        min_coverage: Portion = None,
        baseline: PathLike | None = None,
        reports: Texts = (),
        only_new: bool = False,
        notify: bool | Texts = False,
    ) -> AuditResult:
        """`reports` names formats, such as `html` or `sarif`, to put in the result's `reports`.

        `notify` takes Apprise URLs, or True for those in `GATEAUDIT_NOTIFY`.
        """
        notified = recipients(None if notify is True else _texts(notify)) if notify else []
        forms = [_one_of(each, RENDERERS, "reports") for each in _texts(reports)]
        _one_of(fail_on, (*SEVERITIES, "never"), "fail_on")
        found = audit(
            self._snapshot,
            self._edited(policy),
            skip=_texts(skip),
            fail_on=fail_on,
            min_coverage=share_option(min_coverage, "min_coverage"),
            baseline=read_baseline(Path(baseline)) if baseline else None,
        )
        with remembering(found, only_new=only_new, recipients=notified) as shown:
            return AuditResult.of(shown, {form: RENDERERS[form](shown) for form in forms})

    def simulate(
        self,
        policy: PolicyLike | None = None,
        *,
        edits: Texts = (),
        against: PolicyLike | None = None,
        forecast: bool = False,
        behaviour: Behaviour | None = None,
        seed: int = 0,
        explain: str | None = None,
        max_limited: Portion = None,
        max_newly_limited_callers: int | None = None,
    ) -> SimulationResult:
        """`edits` are like `per-key.rate=30/minute`, and are compared with the unedited policy."""
        stated, edits = self._edited(policy), _texts(edits)
        if behaviour is not None:
            _one_of(behaviour, BEHAVIOURS, "behaviour")
        found = study(
            self._snapshot,
            self._edited(stated, edits),
            _policy(against) if against else stated if edits else None,
            budget=Budget(share_option(max_limited, "max_limited"), max_newly_limited_callers),
            reacting=forecast or behaviour is not None,
            behaviour=behaviour,
            seed=seed,
            request=explain,
        )
        return SimulationResult.of(found)

    def sweep(
        self, vary: Texts, policy: PolicyLike | None = None, *, edits: Texts = ()
    ) -> SweepResult:
        """`vary` is like `per-key.rate=10..200:10`. Several give every combination."""
        own = self._edited(policy, edits)
        return SweepResult.of(self._snapshot, own, sweep(self._snapshot, own, _texts(vary)))

    def recommend(
        self,
        policy: PolicyLike | None = None,
        *,
        max_limited: Portion = None,
        max_limited_callers: Portion = None,
        limit: str | None = None,
        per: Per | None = None,
        edits: Texts = (),
    ) -> RecommendationResult:
        """The lowest limits that refuse at most these shares, by default 1% of the requests."""
        if per is not None:
            _one_of(per, ("tier", "route"), "per")
        target = Target(
            share_option(max_limited, "max_limited"),
            share_option(max_limited_callers, "max_limited_callers"),
        )
        found = recommend(self._snapshot, self._edited(policy, edits), target, limit=limit, per=per)
        return RecommendationResult.of(self._snapshot, found)

    def infer(
        self, policy: PolicyLike | None = None, *, status: int | None = None
    ) -> InferenceResult:
        """The limits that the gateway really enforced, and how they differ from the policy's."""
        snapshot = self._snapshot
        found = infer(snapshot, load_policy(), self._edited(policy), status and int(status))
        return InferenceResult.of(snapshot, found)

    def query(self, sql: str, policy: PolicyLike | None = None) -> pa.Table:
        """One SELECT over `requests` and `rejects`."""
        with query_under(self._snapshot, self._edited(policy), sql) as reader:
            return reader.read_all()


def diff(
    old: Logs | PathLike | Iterable[PathLike],
    new: Logs | PathLike | Iterable[PathLike] | None = None,
    *,
    at: str | datetime | None = None,
    policy: PolicyLike | None = None,
    fail_on: Texts = (),
) -> DiffResult:
    """What changed from `old` to `new`, or within `old` at a time. Each is open logs, or paths."""
    if (new is None) == (at is None):
        raise InputError("give either `new` or `at`")
    with ExitStack() as stack:
        if new is None:
            sides = [stack.enter_context(_lent_or_opened(old, policy))]
        else:
            old, new = (each if isinstance(each, Logs) else _paths(each) for each in (old, new))
            at_once = all(isinstance(each, list) and are_small(each) for each in (old, new))
            openings = (_lent_or_opened(each, policy) for each in (old, new))
            sides = list(enter_both(stack, *openings, at_once=at_once))
        own, failing = sides[-1]._edited(policy), _texts(fail_on)
        if at is not None:
            return compare_at(sides[0]._snapshot, at, own, failing)
        return compare(sides[0]._snapshot, sides[1]._snapshot, own, failing)


@contextmanager
def _lent_or_opened(
    given: Logs | PathLike | Iterable[PathLike], policy: PolicyLike | None
) -> Iterator[Logs]:
    with nullcontext(given) if isinstance(given, Logs) else open_logs(given, policy=policy) as logs:
        yield logs


def _paths(given: PathLike | Iterable[PathLike]) -> list[str]:
    return [os.fspath(e) for e in ([given] if isinstance(given, str | os.PathLike) else given)]


def _policy(given: PolicyLike, openapi: PathLike | None = None) -> Policy:
    name = None if openapi is None else os.fspath(openapi)
    if not isinstance(given, Policy):
        return load_policy(os.fspath(given), name)
    return given if name is None else given.with_api(api_in_file(name))


def _texts(given: Texts) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _one_of(given: str, choices: Collection[str], option: str) -> str:
    if given not in choices:
        raise InputError(f"{option}: unknown value; {suggest(str(given), choices)}")
    return given
