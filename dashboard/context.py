"""What the viewer has chosen. It lives in the URL, and so carries across pages and into links."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import streamlit as st

from gateaudit.audit.loading import load_policy
from gateaudit.audit.run import Audit
from gateaudit.core.times import TimeRange, from_us, parse_range
from gateaudit.core.units import parse_duration
from gateaudit.dashboard import stores
from gateaudit.dashboard.startup import Startup
from gateaudit.policies.loader import preset_names
from gateaudit.policies.model import Policy
from gateaudit.policies.view import View
from gateaudit.store.snapshot import Snapshot

RANGES = {
    "all": "All the data",
    "10m": "Last 10 minutes",
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
}
LARGE_STORE, OPENING_REQUESTS = 2_500_000, 400_000
OWN_LOGS = "own logs"
_IN_URL: dict[str, Any] = {"bind": "query-params"}


@dataclass(frozen=True)
class Context:
    folder: Path
    policy: Policy
    snapshot: Snapshot
    caller: str
    sample: str | None

    @property
    def everyone(self) -> View:
        return View(self.snapshot, self.policy)

    @property
    def view(self) -> View:
        """Of the chosen caller, if there is one."""
        return self.everyone.of_caller(self.caller)

    @property
    def audit(self) -> Audit:
        return stores.audit_of(self.snapshot, self.policy)

    @property
    def span(self) -> tuple[datetime, datetime]:
        _, first, last = self.snapshot.extent
        return from_us(first), from_us(max(last or 0, first + 1_000_000))


def current() -> Context:
    return cast(Context, st.session_state["context"])


def choose(startup: Startup) -> Context | None:
    """Draws the sidebar. None when there is no data to choose from."""
    own = Path(startup.store)
    has_own = not startup.demo and stores.exists(own) and bool(stores.snapshot_of(own).sources)
    with st.sidebar:
        sample = None
        if not has_own:
            choices = [*([] if startup.demo else [OWN_LOGS]), *stores.SAMPLES]
            sample = st.selectbox("Sample (synthetic traffic)", choices, key="sample", **_IN_URL)
            if sample == OWN_LOGS:
                return None
        folder = stores.sample_store(sample) if sample else own
        # Only these can be chosen, so a URL cannot name a file on the server.
        names = [] if sample else list(dict.fromkeys([startup.policy, *preset_names()]))
        policy = load_policy(sample or st.selectbox("Policy", names, key="policy", **_IN_URL))
        whole = stores.snapshot_of(folder)
        snapshot = stores.snapshot_of(folder, _time_range(whole, startup))
        caller = st.text_input(
            "Caller", key="caller", placeholder="everyone", type="search", **_IN_URL
        )
        if snapshot.requests < (stored := whole.requests):
            st.info(f"This range has {snapshot.requests:,} of the {stored:,} stored requests.")
    return Context(folder, policy, snapshot, caller.strip(), sample)


def _time_range(whole: Snapshot, startup: Startup) -> TimeRange:
    recent = st.selectbox(
        "Time range",
        RANGES,
        list(RANGES).index(whole.memo.get("opening range", lambda: _opening_range(whole))),
        format_func=RANGES.__getitem__,
        key="range",
        help="Back from the last request.",
        on_change=lambda: st.session_state.update(since="", until=""),
        **_IN_URL,
    )
    since, until = (
        st.text_input(
            label,
            getattr(startup, key),
            key=key,
            placeholder="YYYY-MM-DD hh:mm",
            type="search",
            **_IN_URL,
        )
        for key, label in (("since", "From (UTC)"), ("until", "Until (UTC)"))
    )
    return parse_range(since, until) if since or until or recent == "all" else _last(whole, recent)


def _last(whole: Snapshot, span: str) -> TimeRange:
    return TimeRange(from_us((whole.extent.last_us) + 1 - parse_duration(span)))


def _opening_range(whole: Snapshot) -> str:
    """Every request of a range is audited before it shows, so a large store opens on its end."""
    if whole.requests <= LARGE_STORE:
        return "all"
    shortest, *longer = list(RANGES)[1:]
    fitting = (each for each in longer if whole.count_in(_last(whole, each)) <= OPENING_REQUESTS)
    return [shortest, *fitting][-1]
