"""What the candidate would do: its plan, and the further questions about it."""

import streamlit as st

from gateaudit.core.errors import GateauditError
from gateaudit.dashboard import address, candidate, shelf, words
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.blocks import Tile
from gateaudit.dashboard.parts.markup import draw, tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.scope import Scope
from gateaudit.policies.limits import Limit
from gateaudit.policies.model import Policy
from gateaudit.replay.whatif.forecast import BEHAVIOURS, forecast
from gateaudit.replay.whatif.recommend import Target, recommend
from gateaudit.replay.whatif.study import Study, study
from gateaudit.replay.whatif.sweep import around
from gateaudit.reports import briefing, figures
from gateaudit.reports.document import Percent, cell, counted
from gateaudit.reports.questions import candidate as edits
from gateaudit.reports.questions.gateway import config_behind
from gateaudit.reports.questions.listing import Listing
from gateaudit.reports.simulation import client_name
from gateaudit.reports.wording import listing

_BUCKETS = 60
_TARGETS = {
    each: f"{each}% of requests" for each in ("0", "0.01", "0.1", "0.5", "1", "2", "5", "10")
}


def draw_summary(scope: Scope, policy: Policy) -> Study | None:
    """None if the candidate cannot be replayed on these logs."""
    try:
        found = candidate.answer(
            scope, "plan", (), "Replaying…", lambda: study(scope.snapshot, policy, scope.policy)
        )
    except GateauditError as error:
        blocks.failure(error, "This cannot be replayed")
        return None
    after, before, plan = found.simulation, found.calibrated, found.plan
    assert plan
    blocks.conclusion(briefing.plan_conclusion(found))

    def tile(label: str, count: int, note: str, tone: str) -> Tile:
        return Tile(label, cell(count), note, tone if count else "plain")

    first_time = f"{counted(plan.newly_limited_callers, 'caller')} for the first time"
    blocks.tiles(
        tile("Refused", after.limited, f"Today {plan.limited_before:,}", "refused"),
        tile("Newly refused", plan.newly_refused, first_time, "refused"),
        tile("Newly admitted", plan.newly_admitted, "Refused today", "plain"),
        tile("Delayed", after.delayed, f"Today {before.delayed:,}", "delayed"),
    )
    idle = candidate.answer(
        scope,
        "idle",
        (),
        "Replaying…",
        lambda: edits.idle_overrides(scope.whole, scope.policy, policy),
    )
    doubts = [
        *found.problems,
        *idle,
        *(f"the limit at {e} is not replayed" for e in policy.left_out),
    ]
    if before.agreement.errors:
        doubts.append(briefing.calibration(before.agreement).text)
    if dry := [each.name for each in policy.active_limits if each.dry_run]:
        doubts.append(
            f"the refusals of a dry run are counted as if it were enforced: {listing(dry)}"
        )
    if scope.is_narrowed:
        doubts.append("only this scope's requests are counted, and a change may affect others too")
    blocks.caveats(doubts, "Keep in mind")
    return found


def draw_details(scope: Scope, found: Study, limit: Limit) -> None:
    tabs = {
        "affected": ("Who is affected", _affected),
        "sweep": ("Sweep", _sweep),
        "recommendation": ("Recommendation", _recommendation),
        "forecast": ("Forecast", _forecast),
        "calibration": ("Calibration", _calibration),
        **({"gateway": ("Gateway diff", _gateway)} if scope.policy.gateway else {}),
    }
    tab = blocks.tabs({key: label for key, (label, _) in tabs.items()})
    with blocks.card("details", height="content"):
        try:
            tabs[tab][1](scope, found, limit)
        except GateauditError as error:
            blocks.failure(error, "There is no answer")


def _affected(scope: Scope, found: Study, _: Limit) -> None:
    callers = candidate.answer(scope, "affected", (), "Counting…", lambda: edits.affected(found))
    if not callers.total:
        blocks.note("Nobody is refused or delayed in the replay, today or under the candidate.")
        return
    before, after = edits.over_time(found, _BUCKETS)
    controls.chart(scope.charts.refusals(before, after, _BUCKETS), "refusals")
    columns = {"caller": "Caller", "requests": "Requests"}
    columns |= {"refused_today": "Refused today", "refused": "Refused"}
    if found.simulation.delayed or found.calibrated.delayed:
        columns |= {"delayed_today": "Delayed today", "delayed": "Delayed"}
    Table("affected", columns, is_replayed=True).page(callers, 10)


def _sweep(scope: Scope, found: Study, limit: Limit) -> None:
    if limit.quota is None:
        blocks.note("This limit is unlimited. Give it a number to sweep around.")
        return
    policy = found.simulation.policy
    points = candidate.answer(
        scope,
        "sweep",
        limit.name,
        "Replaying each value…",
        lambda: around(scope.snapshot, policy, limit),
    )
    blocks.subheading(f"Other values of {limit.name}", "Refusals only. Click a point to use it")
    curve = [(quota, each.limited_share, each.limited_callers) for quota, each in points.items()]

    def use(quota: int) -> None:
        candidate.edit(scope, lambda own: own.replacing(own.limit(limit.name).with_quota(quota)))

    controls.chart(
        figures.curve(curve, limit.quota),
        "sweep",
        lambda e: use(int(e.points[0]["x"])) if e.points else None,
    )


def _recommendation(scope: Scope, found: Study, limit: Limit) -> None:
    policy = found.simulation.policy
    with st.container(horizontal=True, vertical_alignment="bottom"):
        most = controls.choice("Refuse at most", "target", _TARGETS, "1", width=200)
        row = st.container(horizontal=True, horizontal_alignment="right")
    target = Target(requests=float(most) / 100)
    answer = candidate.answer(
        scope,
        "recommendation",
        (limit.name, most),
        "Searching…",
        lambda: recommend(scope.snapshot, policy, target, limit=limit.name),
    )
    is_applied = not edits.differences(policy, answer.policy)
    row.button(
        "Applied" if is_applied else "Apply to the candidate",
        type="primary",
        disabled=is_applied,
        on_click=candidate.edit,
        args=[scope, lambda _: answer.policy],
    )
    [advice] = answer.advice
    blocks.conclusion(briefing.recommendation_conclusion(advice, target))
    if advice.outliers:
        blocks.subheading(
            "Outliers that did not set this answer", "Remove an override where the traffic is abuse"
        )
        rows = [
            {
                "name": e["caller"],
                "most": e["peak"],
                "override": e["override"].get("rate", "None: its requests fail"),
            }
            for e in advice.outliers
        ]
        Table("outliers", {"name": "Caller", "most": "Peak", "override": "Override"}).draw(rows)
    if answer.capped:
        blocks.subheading(
            "Capped by today's limit", "The most refused. Their real demand is unknown"
        )
        rows = [
            {"name": each["caller"], "refused": each["observed_limited"]} for each in answer.capped
        ]
        Table("capped", {"name": "Caller", "refused": "Refused in the log"}).draw(rows)


def _forecast(scope: Scope, found: Study, _: Limit) -> None:
    picked = controls.choice("Clients", "clients", words.BEHAVIOURS, width=260)
    behaviour = next((each for each in BEHAVIOURS if each == picked), None)
    answer = candidate.answer(
        scope,
        "forecast",
        behaviour,
        "Letting clients react…",
        lambda: forecast(found.simulation, behaviour),
    )
    blocks.conclusion(briefing.forecast_conclusion(found, answer))
    cases = {"Forecast": answer.expected}
    cases |= {f"If each newcomer {name}": each for name, each in answer.alternatives.items()}
    columns = {
        "case": "Case",
        "limited": "Refused",
        "failed": "Failed",
        "unfinished": "Left waiting",
    }
    columns |= {"median_wait_s": "Median wait", "load_share": "Extra load"}
    Table("forecast", columns).draw(
        [{"case": name, "load_share": e.extra_load, **vars(e)} for name, e in cases.items()]
    )
    clients = found.with_forecast(answer).clients.sort_by([("forecast_limited", "descending")])
    rows = [
        {
            "name": client_name(each),
            "behaviour": each["behaviour"].capitalize() + " (assumed)" * (not each["learned"]),
            "replay": each["limited"],
            "forecast": each["forecast_limited"],
        }
        for each in clients.to_pylist()
        if each["limited"] or each["forecast_limited"]
    ]
    if rows:
        columns = {
            "name": "Caller",
            "behaviour": "After a refusal",
            "replay": "Refused in the replay",
        }
        Table("reactions", columns | {"forecast": "In the forecast"}).page(
            Listing.of(scope.view, rows), 8
        )
    blocks.subheading("Assumptions")
    draw(blocks.messages(answer.assumptions))


def _calibration(scope: Scope, found: Study, _: Limit) -> None:
    agreement = found.calibrated.agreement
    blocks.conclusion(briefing.calibration(agreement))
    if agreement.compared:
        blocks.tiles(
            Tile("Decisions that agree", str(Percent(agreement.share or 0))),
            Tile("Refused in the log", cell(agreement.observed)),
            Tile("Missed by the replay", cell(agreement.missed)),
            Tile("Only in the replay", cell(agreement.extra)),
        )
    draw(blocks.messages(found.hints))


def _gateway(scope: Scope, found: Study, _: Limit) -> None:
    uploads = shelf.configs()
    own = uploads.get(address.get("policy"))
    config = (
        own.config
        if own
        else scope.answer("config", "Reading…", lambda: config_behind(scope.policy))
    )
    alike = [e.config for e in uploads.values() if e.policy.gateway == scope.policy.gateway]
    if not (config := config or (alike[-1] if alike else None)):
        upload = tag("a", "Upload it", href=address.link("data"))
        advice = [upload, ", and then choose this policy again."]
        blocks.banner("not_checked", "The gateway's config is not beside this policy", advice)
        return
    diff, notes = config.diff_for(found.simulation.policy)
    if not diff:
        blocks.note(f"{config.name} already has these limits.")
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        blocks.subheading(
            f"The change to {config.name}", blocks.sentence("apply it with `patch -p1`")
        )
        controls.download(
            "Download the diff", "limits.diff", diff, disabled=bool(candidate.failure())
        )
    st.code(diff.decode(errors="replace"), "diff")
    draw(blocks.messages(notes))
