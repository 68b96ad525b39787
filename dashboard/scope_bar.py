"""Reading the scope from the URL, and the row of pickers that changes it."""

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import partial
from pathlib import Path
from zoneinfo import available_timezones

import streamlit as st

from gateaudit.audit.baseline import Baseline
from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange, from_us, parse_range
from gateaudit.core.units import MINUTE, parse_duration
from gateaudit.dashboard import address, shelf, stores
from gateaudit.dashboard.parts import controls
from gateaudit.dashboard.scope import Scope
from gateaudit.dashboard.startup import Startup
from gateaudit.policies.model import Policy
from gateaudit.reports.questions import narrowing
from gateaudit.reports.wording import argument
from gateaudit.store.snapshot import Snapshot

RANGES = {
    "all": "All the data",
    "10m": "Last 10 minutes",
    "1h": "Last hour",
    "6h": "Last 6 hours",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}
OWN_LOGS = "own logs"
UNKNOWN = "(not found)"
"""Stands for what was typed, which may have been a token, if no request has it."""
_CUSTOM, _MOST_OFFERED = "custom", 1000
_NAMING: dict[str, Callable[[str, Policy, Snapshot], str]] = {
    "caller": narrowing.caller_named,
    "route": narrowing.route_named,
}


def has_own_logs(startup: Startup) -> bool:
    folder = Path(startup.store)
    return stores.exists(folder) and bool(stores.whole(folder).sources)


def offers_samples(startup: Startup) -> bool:
    return startup.demo or not has_own_logs(startup)


def sample_of(startup: Startup) -> str:
    chosen = address.get("sample", next(iter(stores.SAMPLES)) if startup.demo else "")
    return chosen if chosen in stores.SAMPLES and offers_samples(startup) else ""


def read(startup: Startup) -> Scope | None:
    """None while there is no data."""
    sample = sample_of(startup)
    if not sample and not has_own_logs(startup):
        return None
    whole = stores.whole(stores.sample_store(sample) if sample else Path(startup.store))
    baseline = Baseline() if sample else shelf.baseline_of(startup)
    policy = shelf.chosen_policy(startup, sample).knowing(baseline.routes)
    for kind in _NAMING:
        if (name := named(kind, address.get(kind), policy, whole)) != address.get(kind):
            address.change(**{kind: name})
    zone = address.get("zone", startup.timezone or policy.logs.timezone or "UTC")
    time_range = _time_range(startup, whole, zone)
    caller, route = map(address.get, _NAMING)
    return Scope(whole, time_range, caller, route, policy, baseline, sample)


def named(kind: str, text: str, policy: Policy, whole: Snapshot) -> str:
    """What reports call this caller or route, or `UNKNOWN`. Only that may go into a URL."""
    if not text.strip() or text == UNKNOWN:
        return text.strip()
    try:
        key = (kind, text, policy.limits_key)
        return whole.memo.get(key, lambda: _NAMING[kind](text, policy, whole))
    except InputError as error:
        st.session_state[f"no such {kind}"] = str(error)
        return UNKNOWN


def why_unknown(kind: str) -> str:
    return str(st.session_state.get(f"no such {kind}", f"no stored request has that {kind}"))


def _time_range(startup: Startup, whole: Snapshot, zone: str) -> TimeRange:
    recent, since, until = map(address.get, ("range", "since", "until"))
    if not (recent or since or until):
        since, until = startup.since, startup.until
    found = parse_range(since, until, zone).dated(whole.extent.last_us)
    if since or until or recent in ("", "all"):
        return found
    if recent not in RANGES:
        raise InputError("this link names a time range that there is not")
    return TimeRange(from_us(whole.extent.last_us + 1 - parse_duration(recent)), None, found.zone)


def between(since: datetime | None, until: datetime | None, zone: tzinfo) -> dict[str, str]:
    """The choices for that range. With their offset, they mean the same in any zone."""
    ends = {"since": since, "until": until}
    return {"range": "", **{key: argument(e, zone) if e else "" for key, e in ends.items()}}


def draw(scope: Scope, startup: Startup) -> None:
    with st.container(key="scope", horizontal=True, vertical_alignment="bottom", wrap=False):
        if offers_samples(startup):
            controls.pick(
                "Logs",
                {OWN_LOGS: "Your own", **{name: f"Sample: {name}" for name in stores.SAMPLES}},
                scope.sample or OWN_LOGS,
                lambda each: address.change(**address.all_of(each)),
            )
        _draw_range(scope)
        everyone = scope.everyone.view
        for kind, busiest in (
            ("caller", narrowing.busiest_callers),
            ("route", narrowing.busiest_routes),
        ):
            _draw_name(scope, kind, busiest(everyone, _MOST_OFFERED))
        usual = scope.sample or startup.policy
        controls.choice("Policy", "policy", shelf.policy_names(usual), usual)


def _draw_name(scope: Scope, kind: str, offered: list[str]) -> None:
    controls.pick(
        kind.capitalize(),
        {"": f"All {kind}s", **{each: each for each in offered}},
        address.get(kind),
        lambda text: address.change(**{kind: named(kind, text, scope.policy, scope.whole)}),
        accept_new_options=True,
        key=kind,
    )


def _draw_range(scope: Scope) -> None:
    own, options, shown = scope.time_range, dict(RANGES), address.get("range", "all")
    is_typed = address.get("since") or address.get("until")
    if is_typed or (shown == "all" and own != TimeRange()):
        options[shown := _CUSTOM] = _in_words(own)
    controls.pick(
        "Time range",
        options,
        shown,
        lambda each: address.change(range=each, since="", until=""),
        help="Presets count back from the last stored request.",
    )
    _, first, last = scope.whole.extent
    with st.popover("Dates", icon=":material/calendar_month:"):
        since, until = own.since or from_us(first), own.until or from_us(last + MINUTE)
        for label, shown_end in (("From", since), ("Until", until)):
            controls.moment(label, shown_end, own.zone, partial(_move_end, own, label == "From"))
        controls.pick(
            "Time zone",
            {each: each for each in _zones()},
            str(own.zone),
            lambda each: address.change(zone=each),
        )


def _move_end(own: TimeRange, is_start: bool, time: datetime) -> None:
    """An end that is moved past the other one leaves the range open on that side."""
    since = own.since if own.since and own.since < time else None
    until = own.until if own.until and own.until > time else None
    since, until = (time, until) if is_start else (since, time)
    address.change(**between(since, until, own.zone))


def _in_words(time_range: TimeRange) -> str:
    since, until = (
        e and e.astimezone(time_range.zone) for e in (time_range.since, time_range.until)
    )
    if since and until:
        end = f"{until:%H:%M}" if since.date() == until.date() else f"{until:%b %d, %H:%M}"
        return f"{since:%b %d, %H:%M} to {end}"
    return f"From {since:%b %d, %H:%M}" if since else f"Until {until:%b %d, %H:%M}"


@st.cache_resource(show_spinner=False)
def _zones() -> list[str]:
    return [str(UTC), *sorted(each for each in available_timezones() if "/" in each)]
