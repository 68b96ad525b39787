"""Change a limit, and see who would be refused."""

import streamlit as st

from gateaudit.dashboard import candidate, context, widgets
from gateaudit.policies.loader import policy_yaml
from gateaudit.replay.whatif.forecast import BEHAVIOURS, forecast
from gateaudit.replay.whatif.recommend import Target, recommend
from gateaudit.replay.whatif.sweep import around
from gateaudit.reports import figures
from gateaudit.reports.advice import recommendation_document
from gateaudit.reports.document import Percent, cell
from gateaudit.reports.simulation import agreement_line, client_name, forecast_blocks

chosen = context.current()
snapshot = chosen.snapshot
st.title("What-if", anchor=False)
controls, results = st.columns([1, 3])
with controls:
    policy, limit = candidate.edit(chosen)
    st.download_button(
        "Download the policy",
        policy_yaml(policy),
        "candidate.yaml",
        "application/yaml",
        on_click="ignore",
    )

with results:
    with st.spinner("Replaying…"):
        result = candidate.studied(chosen, policy)
    simulation, plan = result.simulation, result.plan
    assert plan is not None
    widgets.metrics(
        {
            f"Refused ({Percent(simulation.limited_share)})": cell(simulation.limited),
            "Newly refused": cell(plan.newly_refused),
            "Newly admitted": cell(plan.newly_admitted),
            "First-time callers": cell(plan.newly_limited_callers),
        }
    )
    if simulation.problems:
        st.warning("These figures cover only part of the traffic.")
        widgets.lines(simulation.problems)
    impact, curve, advice, reaction, calibration = st.tabs(
        ["Who is affected", "Sweep", "Recommendation", "Forecast", "Calibration"],
        key="question",
        on_change="rerun",
    )

if impact.open:
    with impact:
        figure = figures.refusals(
            result.calibrated.by_time(),
            simulation.by_time(),
            chosen.span,
            snapshot.extent.bucket_us(60),
        )
        if simulation.limited + plan.limited_before:
            widgets.chart(figure, "refusals")
        if plan.most_affected:
            rows = [{"who": client_name(row), **row} for row in plan.most_affected]
            labels = {
                "who": "caller",
                "caller": None,
                "client_ip": None,
                "before": "refused today",
                "after": "under the candidate",
            }
            widgets.table(rows, "affected", widgets.open_caller, labels=labels)
        else:
            st.info(
                "The candidate refuses the same requests as today's policy. "
                "Change a setting on the left."
            )
if curve.open:
    with curve, st.spinner("Replaying the candidates…"):
        points = around(snapshot, policy, limit)
        shares, callers = (
            [getattr(each, key) for each in points.values()]
            for key in ("limited_share", "limited_callers")
        )
        widgets.chart(figures.curve(list(points), shares, callers, limit.quota or 0), "sweep")
if advice.open:
    with advice:
        most = st.number_input("Refuse at most this % of requests", 0.0, 99.0, 1.0, 0.1)
        with st.spinner("Searching…"):
            found = recommend(snapshot, policy, Target(requests=most / 100), limit=limit.name)
        widgets.document(recommendation_document(snapshot, found))
        st.download_button(
            "Download the recommended policy",
            policy_yaml(found.policy),
            "recommended.yaml",
            on_click="ignore",
        )
if reaction.open:
    with reaction:
        behaviour = st.selectbox(
            "Clients",
            [None, *BEHAVIOURS],
            format_func=lambda each: f"everyone {each}" if each else "behave as the log shows",
        )
        with st.spinner("Letting clients react…"):
            reacted = result.with_forecast(forecast(simulation, behaviour))
        widgets.document(forecast_blocks(reacted))
if calibration.open:
    with calibration:
        st.caption("Today's policy, replayed, beside what the gateway really did.")
        agreement = result.calibrated.agreement
        widgets.lines(
            [
                agreement_line(agreement)
                if agreement.observed
                else "The log has no refusals to compare with.",
                *result.hints,
            ]
        )
