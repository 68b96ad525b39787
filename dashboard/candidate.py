"""The controls and the editor that turn today's policy into a candidate."""

from typing import Any, cast

import streamlit as st

from gateaudit.audit.loading import parse_policy
from gateaudit.core.errors import PolicyError
from gateaudit.core.units import MAX_COUNT
from gateaudit.dashboard.context import Context
from gateaudit.policies.limits import Limit, Override
from gateaudit.policies.loader import policy_yaml
from gateaudit.policies.model import Policy
from gateaudit.replay.algorithms.registry import ALGORITHMS
from gateaudit.replay.whatif.edits import edit_policy
from gateaudit.replay.whatif.recommend import with_a_limit
from gateaudit.replay.whatif.simulate import busiest_limit
from gateaudit.replay.whatif.study import Study, study


def edit(chosen: Context) -> tuple[Policy, Limit]:
    """The candidate, and the limit that is being worked on."""
    base = with_a_limit(chosen.snapshot, chosen.policy)
    by_hand = st.toggle("Edit the YAML")
    if by_hand:
        # Only limits are replayed here, and `extends` reaches presets alone: no file is read.
        text = policy_yaml(base.with_limits(*base.limits, rule_lines={}))
        written = parse_policy(
            st.text_area("Policy", text, height=420, label_visibility="collapsed"), "candidate"
        )
        base = base.with_limits(
            *written.limits,
            identity=written.identity,
            callers=written.callers,
            routes=written.routes,
            client=written.client,
        )
    names = [each.name for each in base.quota_limits]
    if not names:
        raise PolicyError("the candidate has no limits: add one under `limits`")
    busiest = busiest_limit(chosen.snapshot, chosen.policy, chosen.caller)
    name = st.selectbox("Limit", names, names.index(busiest) if busiest in names else 0)
    if not by_hand:
        base = _with_overrides(_with_controls(base, base.limit(name)), name, chosen.caller)
    return base, base.limit(name)


def _with_controls(policy: Policy, limit: Limit) -> Policy:
    own = f"{policy.name}-{limit.name}"
    if limit.rate is None:
        return edit_policy(
            policy,
            [f"{limit.name}.max={st.number_input('At once', 0, MAX_COUNT, limit.max, key=own)}"],
        )
    period = str(limit.rate).partition("/")[2]
    algorithms = [name for name, each in ALGORITHMS.items() if "rate" in each.keys]
    changes: dict[str, Any] = {
        "rate": st.number_input(
            f"Requests per {period}", 1, MAX_COUNT, limit.quota or 1, key=f"{own}-rate"
        ),
        "algorithm": (
            algorithm := st.selectbox(
                "Algorithm",
                algorithms,
                algorithms.index(limit.algorithm.name),
                key=f"{own}-algorithm",
            )
        ),
    }
    picked = ALGORITHMS[algorithm]
    if "burst" in picked.keys:
        least, is_same = picked.least_burst, picked == limit.algorithm
        usual = limit.burst or (picked.default_burst(limit) if is_same else limit.quota)
        burst = st.number_input("Burst", least, MAX_COUNT, usual, key=f"{own}-{algorithm}-burst")
        changes |= {"burst": burst} if burst != usual or not is_same else {}
    if "anchor" in picked.keys:
        anchors = ["clock", "epoch", *([] if limit.timezone else ["first_request"])]
        changes["anchor"] = st.selectbox(
            "Windows start at", anchors, anchors.index(limit.anchor), key=f"{own}-anchor"
        )
    return edit_policy(policy, [f"{limit.name}.{key}={value}" for key, value in changes.items()])


def _with_overrides(policy: Policy, name: str, caller: str) -> Policy:
    with st.expander("Override for a caller", expanded=bool(caller)):
        who = st.text_input("Name or fingerprint", caller).strip()
        quota = st.number_input("Its own limit", 1, MAX_COUNT, None, placeholder="as everyone")
    if not who or quota is None:
        return policy
    own = policy.limit(name).with_quota(quota)
    return policy.with_override(who, name, Override(rate=own.rate, max=own.max))


def studied(chosen: Context, policy: Policy) -> Study:
    """The last candidate is kept, so that opening another tab does not replay it again."""
    key = (chosen.snapshot, chosen.policy.model_dump_json(), policy.model_dump_json())
    if st.session_state.get("studied", (None,))[0] != key:
        st.session_state["studied"] = key, study(chosen.snapshot, policy, chosen.policy)
    return cast(Study, st.session_state["studied"][1])
