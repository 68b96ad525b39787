"""What the viewer has chosen. It lives in the URL, and so carries across pages and into links."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import streamlit as st

from gateaudit.dashboard import stores
from gateaudit.dashboard.settings import Settings
from gateaudit.ingest.store.snapshot import Snapshot
from gateaudit.ingest.store.window import Window, from_us
from gateaudit.policies.audit import Audit
from gateaudit.policies.loader import load_policy, preset_names
from gateaudit.policies.model import Policy
from gateaudit.policies.timeline import parse_window
from gateaudit.policies.units import parse_duration
from gateaudit.policies.view import View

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
        return from_us(first or 0), from_us(max(last or 0, (first or 0) + 1_000_000))


def current() -> Context:
    return cast(Context, st.session_state["context"])


def choose(settings: Settings) -> Context | None:
    """Draws the sidebar. None when there is no data to choose from."""
    own = Path(settings.store)
    has_own = not settings.demo and stores.exists(own) and bool(stores.snapshot_of(own).sources)
    with st.sidebar:
        sample = None
        if not has_own:
            choices = [*([] if settings.demo else [OWN_LOGS]), *stores.SAMPLES]
            sample = st.selectbox("Sample (synthetic traffic)", choices, key="sample", **_IN_URL)
            if sample == OWN_LOGS:
                return None
        folder = stores.sample_store(sample) if sample else own
        # Only these can be chosen, so a URL cannot name a file on the server.
        names = [] if sample else list(dict.fromkeys([settings.policy, *preset_names()]))
        policy = load_policy(sample or st.selectbox("Policy", names, key="policy", **_IN_URL))
        whole = stores.snapshot_of(folder)
        snapshot = stores.snapshot_of(folder, _window(whole, settings))
        caller = st.text_input(
            "Caller", key="caller", placeholder="everyone", type="search", **_IN_URL
        )
        if snapshot.requests < (stored := whole.requests):
            st.info(f"This range has {snapshot.requests:,} of the {stored:,} stored requests.")
    return Context(folder, policy, snapshot, caller.strip(), sample)


def _window(whole: Snapshot, settings: Settings) -> Window:
    recent = st.selectbox(
        "Time range",
        RANGES,
        list(RANGES).index(whole.derived("opening range", lambda: _opening_range(whole))),
        format_func=RANGES.__getitem__,
        key="range",
        help="Back from the last request.",
        on_change=lambda: st.session_state.update(since="", until=""),
        **_IN_URL,
    )
    since, until = (
        st.text_input(
            label,
            getattr(settings, key),
            key=key,
            placeholder="YYYY-MM-DD hh:mm",
            type="search",
            **_IN_URL,
        )
        for key, label in (("since", "From (UTC)"), ("until", "Until (UTC)"))
    )
    return parse_window(since, until) if since or until or recent == "all" else _last(whole, recent)


def _last(whole: Snapshot, span: str) -> Window:
    return Window(from_us((whole.extent[2] or 0) + 1 - parse_duration(span)))


def _opening_range(whole: Snapshot) -> str:
    """Every request of a range is audited before it shows, so a large store opens on its end."""
    if whole.requests <= LARGE_STORE:
        return "all"
    shortest, *longer = list(RANGES)[1:]
    fitting = (each for each in longer if whole.count_in(_last(whole, each)) <= OPENING_REQUESTS)
    return [shortest, *fitting][-1]
