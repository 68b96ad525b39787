"""Change the limits, and see who would be refused or delayed."""

import streamlit as st

from gateaudit.core.errors import GateauditError
from gateaudit.dashboard import address, candidate, scope
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.parts.markup import tag
from gateaudit.dashboard.parts.tables import Table
from gateaudit.dashboard.sections import editors, outcome
from gateaudit.policies.loader import policy_yaml
from gateaudit.reports.questions.candidate import differences
from gateaudit.reports.wording import listing

chosen = scope.current()
actions = blocks.heading("What-if", chosen.statement)
try:
    policy = candidate.of(chosen)
except GateauditError as error:
    blocks.failure(error, "The candidate does not fit this policy")
    st.button("Reset", on_click=candidate.reset, args=[chosen])
    st.stop()

is_changed, failure = policy is not chosen.policy, candidate.failure()
with actions:
    st.button(
        "Reset",
        icon=":material/undo:",
        key="reset",
        disabled=not (is_changed or failure),
        on_click=candidate.reset,
        args=[chosen],
    )
    controls.download(
        "Download the policy",
        "candidate.yaml",
        policy_yaml(policy),
        type="primary",
        disabled=bool(failure),
    )

limit = editors.chosen_limit(chosen, policy)
if address.get("editor") == "yaml":
    editor, results = st.container(), st.container()
else:
    editor, results = st.columns([1, 2])
with editor:
    with blocks.card("editor", height="content"):
        if blocks.tabs({"controls": "Controls", "yaml": "YAML"}, "editor") == "yaml":
            editors.draw_yaml(chosen, policy)
        elif limit:
            editors.draw_controls(chosen, policy, limit)
            editors.draw_override(chosen, policy, limit)
        else:
            st.button("Add a limit", type="primary", on_click=editors.add_limit, args=[chosen])
        if failure:
            blocks.failure(failure, "This edit was not applied")
            st.button("Discard the edit", on_click=candidate.discard_failure)
    if kept := candidate.others(chosen):
        blocks.note(f"Your candidate for {listing(kept)} is kept under that policy.")

with results:
    study = outcome.draw_summary(chosen, policy) if limit else None
    if not limit:
        upload = tag("a", "upload the gateway's config", href=address.link("data"))
        blocks.banner("not_checked", "There is no limit to replay", ["Add one, or ", upload, "."])
    if is_changed:
        fits = len(address.get(address.CANDIDATE)) <= address.LONGEST_CANDIDATE
        link = blocks.copy_link("a", address.link("what-if"))
        aside = link if fits else "Too large for a link, so download it before you reload"
        with blocks.card("differences", "What differs from today", aside, height="content"):
            columns = {"setting": "Setting", "today": "Today", "candidate": "Candidate"}
            Table("differences", columns).draw(differences(chosen.policy, policy))
    if study and limit:
        outcome.draw_details(chosen, study, limit)
