"""The controls and the YAML editor. Each shows the candidate, and hands it a change."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from gateaudit.core.errors import GateauditError
from gateaudit.dashboard import address, candidate, scope_bar, words
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.markup import draw, tag
from gateaudit.dashboard.scope import Scope
from gateaudit.policies.limiters import profiles
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.registry import ALGORITHMS
from gateaudit.replay.whatif.simulate import busiest_limit
from gateaudit.reports.questions import candidate as edits
from gateaudit.reports.questions.narrowing import busiest_callers

_PERIODS = ("second", "minute", "hour", "day", "week", "month")
_AND, _MOST_OFFERED = " + ", 1000


def chosen_limit(scope: Scope, policy: Policy) -> Limit | None:
    """At first one that differs from today, and of several the one that applies most often."""
    limits = {each.name: each for each in policy.active_limits}
    if not limits or address.get("limit") in limits:
        return limits.get(address.get("limit"))
    changed = {name: each for name, each in limits.items() if each not in scope.policy.limits}
    busiest = scope.answer(
        "busiest limit", "Replaying…", lambda: busiest_limit(scope.snapshot, scope.policy)
    )
    likely = changed or limits
    return likely.get(busiest or "") or next(iter(likely.values()))


def add_limit(scope: Scope) -> None:
    candidate.edit(scope, lambda policy: edits.with_new_limit(scope.whole, policy))
    address.change(limit=candidate.of(scope).limits[-1].name)


def draw_controls(scope: Scope, policy: Policy, limit: Limit) -> None:
    names = {each.name: each.name for each in policy.active_limits}
    with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
        controls.pick("Limit", names, limit.name, lambda each: address.change(limit=each))
        st.button(
            "",
            icon=":material/add:",
            key="add",
            help="Add a limit",
            on_click=add_limit,
            args=[scope],
        )
        removal = partial(edits.without_limit, name=limit.name)
        st.button(
            "",
            icon=":material/delete:",
            key="remove",
            help="Remove this limit",
            on_click=candidate.edit,
            args=[scope, removal],
        )

    def setting(key: str, form: Callable[[Any], Any] = lambda each: each) -> controls.Commit:
        return lambda value: candidate.edit(
            scope, lambda own: edits.with_setting(own, limit.name, key, form(value))
        )

    if limit.rate:
        _draw_rate(limit, setting)
    else:
        controls.count("Requests in progress", limit.max, setting("max"))
    left, right = st.columns(2)
    with left:
        keys = _AND.join(limit.key)
        controls.pick(
            "Counted by",
            words.KEYS | {keys: _AND.join(words.KEYS.get(each, each) for each in limit.key)},
            keys,
            setting("key", lambda text: [each.strip() for each in text.split(_AND)]),
            accept_new_options=True,
            help="Or type header:NAME or field:NAME. Join several with +.",
        )
    if limit.rate:
        with right:
            likes = {"": "None", **{each: each for each in profiles()}}
            hint = "A real limiter, which sets everything but the numbers."
            controls.pick("Behaves like", likes, limit.like or "", setting("like"), help=hint)
        _draw_algorithm(limit, setting)


def _draw_rate(limit: Limit, setting: Callable[..., controls.Commit]) -> None:
    period = str(limit.rate).partition("/")[2] or "minute"
    left, right = st.columns(2)
    with left:
        rate = setting("rate", lambda each: "unlimited" if each is None else f"{each}/{period}")
        controls.count("Requests", limit.quota, rate, placeholder="Unlimited")
    with right:
        controls.pick(
            "Per",
            {each: each for each in _PERIODS},
            period,
            setting("rate", lambda each: f"{limit.quota}/{each}"),
            accept_new_options=True,
            disabled=limit.quota is None,
            help="Or type a length, such as 10s.",
        )


def _draw_algorithm(limit: Limit, setting: Callable[..., controls.Commit]) -> None:
    rated = {
        name: words.ALGORITHMS.get(name, name) for name, e in ALGORITHMS.items() if "rate" in e.keys
    }
    algorithm = ALGORITHMS[limit.algorithm.name]
    controls.pick("Algorithm", rated, algorithm.name, setting("algorithm"))
    if "burst" in algorithm.keys:
        burst = algorithm.default_burst(limit) if limit.burst is None else limit.burst
        controls.count("Burst", burst, setting("burst"))
    if "nodelay" in algorithm.keys:
        label = "Serve a burst without delay"
        st.toggle(label, limit.nodelay, **controls.bound(label, limit.nodelay, setting("nodelay")))
    if "anchor" in algorithm.keys:
        controls.pick("Windows start", words.ANCHORS, limit.anchor, setting("anchor"))


def draw_override(scope: Scope, policy: Policy, limit: Limit) -> None:
    overrides = dict(policy.overrides(limit))
    labels = {key: f"{policy.callers[key].name or key} (has one)" for key in overrides}
    offered = busiest_callers(scope.everyone.view, _MOST_OFFERED)

    def named(text: str) -> str:
        if text in overrides:
            return text
        return scope_bar.named("caller", text, scope.policy, scope.whole)

    if (who := named(asked := address.get("who", scope.caller))) != asked:
        address.change(who=who)
    options = {"": "Choose a caller", **labels, **{e: e for e in offered if e not in labels}}
    controls.pick(
        "Override for",
        options,
        who,
        lambda e: address.change(who=named(e)),
        accept_new_options=True,
    )
    if who == scope_bar.UNKNOWN:
        blocks.failure(scope_bar.why_unknown("caller"), "No such caller")
    elif who:
        try:
            key = candidate.answer(
                scope,
                "override",
                (limit.name, who),
                "Finding the caller…",
                lambda: edits.override_key(scope.whole, policy, limit.name, who),
            )
        except GateauditError as error:
            blocks.failure(error, "It cannot have an override")
        else:
            _draw_own_numbers(
                scope, edits.limit_for(policy, limit.name, key), key, key in overrides
            )


def _draw_own_numbers(scope: Scope, own: Limit, key: str, has_override: bool) -> None:
    def number(name: str) -> controls.Commit:
        change = partial(edits.with_own_numbers, name=own.name, key=key)
        return lambda value: candidate.edit(scope, lambda policy: change(policy, **{name: value}))

    period = str(own.rate).partition("/")[2] if own.rate else ""
    left, right = st.columns(2)
    with left:
        controls.count(
            f"Its own limit{f', per {period}' * bool(period)}",
            own.quota,
            number("quota"),
            placeholder="Unlimited",
        )
    if "burst" in own.algorithm.keys:
        with right:
            controls.count("Its own burst", own.burst, number("burst"), placeholder="As usual")
    if has_override:
        removal = partial(edits.without_override, name=own.name, key=key)
        st.button("Remove the override", on_click=candidate.edit, args=[scope, removal])
    else:
        draw(tag("p.soft", "It has none yet. Change a number to give it one."))


def draw_yaml(scope: Scope, policy: Policy) -> None:
    """Text that cannot be used yet stays in the editor, also while it is out of sight."""

    def commit(text: str) -> None:
        candidate.edit(scope, lambda _: edits.from_yaml(scope.policy, text))
        if candidate.failure():
            st.session_state["draft"] = text

    text = st.session_state.get("draft", edits.editable_yaml(policy))
    with st.container(key="editor"):
        own = controls.bound("yaml", text, commit)
        st.text_area("The candidate as YAML", text, height=380, label_visibility="collapsed", **own)
    blocks.note(
        "Ctrl+Enter applies it. Rules and waivers are not replayed, but go into the download."
    )
