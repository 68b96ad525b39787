"""The requests that every figure of a page is about: a time range, a caller, a route, a policy."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from typing import TypeVar, cast

import streamlit as st

from gateaudit.audit.baseline import Baseline
from gateaudit.audit.history import FILE as HISTORY
from gateaudit.audit.history import read_history
from gateaudit.audit.run import Audit, audit
from gateaudit.core.times import TimeRange, from_us
from gateaudit.dashboard import shelf, stores
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.reports.document import counted
from gateaudit.reports.figures import Charts
from gateaudit.reports.questions.triage import Triage
from gateaudit.reports.questions.usage import Usage
from gateaudit.reports.wording import stretch
from gateaudit.store.snapshot import Snapshot

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Scope:
    whole: Snapshot
    """All that is stored. It is only for finding what a viewer names, never for a figure."""
    time_range: TimeRange
    caller: str
    route: str
    policy: Policy
    baseline: Baseline
    sample: str

    @cached_property
    def snapshot(self) -> Snapshot:
        in_range = stores.within(self.whole, self.time_range)
        return stores.only(in_range, self.policy, self.caller, self.route)

    @property
    def everyone(self) -> "Scope":
        return replace(self, caller="", route="")

    @property
    def is_narrowed(self) -> bool:
        """To a caller or a route."""
        return bool(self.caller or self.route)

    @property
    def view(self) -> View:
        return View(self.snapshot, self.policy)

    @property
    def zone(self) -> tzinfo:
        return self.time_range.zone

    @property
    def charts(self) -> Charts:
        return Charts(self.snapshot)

    @property
    def statement(self) -> list[str]:
        count, first, last = self.snapshot.extent
        requests = counted(count, "request")
        requests += f" from {self.caller}" * bool(self.caller) + f" to {self.route}" * bool(
            self.route
        )
        requests += f", of {self.whole.requests:,} stored" * (count < self.whole.requests)
        times = [stretch(from_us(first), from_us(last), self.zone)] if count else []
        api = f" with {self.policy.api.name}" if self.policy.api else ""
        synthetic = ["synthetic traffic"] if self.sample else []
        return [requests, *times, f"policy {self.policy.name}{api}", *synthetic]

    @cached_property
    def key(self) -> Hashable:
        """What an answer depends on besides the requests. Waivers end by the day."""
        policy, day = self.policy, time.strftime("%F", time.gmtime())
        known = self.baseline.findings, self.baseline.gaps, self.baseline.promises.model_dump_json()
        return policy.name, policy.model_dump_json(), policy.routes_key, known, day

    def answer(self, question: Hashable, waiting: str, work: Callable[[], Answer]) -> Answer:
        """Worked out once, for all pages and viewers."""
        with st.spinner(waiting):
            return self.snapshot.memo.get((question, self.key), work)

    @property
    def audit(self) -> Audit:
        return self.answer(
            "audit",
            "Checking the rules…",
            lambda: audit(self.snapshot, self.policy, baseline=self.baseline),
        )

    @property
    def triage(self) -> Triage:
        found, folder = self.audit, self.snapshot.folder
        return self.answer(
            ("triage", shelf.stamp(folder / HISTORY)),
            "Sorting the findings…",
            lambda: Triage(found, read_history(folder)),
        )

    @property
    def usage(self) -> Usage:
        with st.spinner("Replaying…"):
            return Usage.of(self.view)


def current() -> Scope:
    return cast(Scope, st.session_state["scope"])
