"""What the Data page, and every other, shows while there is no store."""

from pathlib import Path

import streamlit as st

from gateaudit.audit.loading import load_policy
from gateaudit.dashboard import stores, widgets
from gateaudit.dashboard.startup import Startup
from gateaudit.policies.view import View
from gateaudit.reports import figures
from gateaudit.reports.questions.traffic import timeline


def render(startup: Startup) -> None:
    st.title("Welcome to gateaudit", anchor=False)
    st.write("Who uses how much, what would another limit do, and does the API keep its promises?")
    st.header("Load a sample", anchor=False)
    st.caption("Each is a day of synthetic traffic.")
    for column, (name, story) in zip(
        st.columns(len(stores.SAMPLES), border=True), stores.SAMPLES.items(), strict=True
    ):
        with column:
            st.subheader(name, anchor=False)
            st.caption(story)
            view = View(stores.snapshot_of(stores.sample_store(name)), load_policy(name))
            widgets.chart(
                figures.traffic(timeline(view, 48)).update_layout(height=170), f"preview-{name}"
            )
            st.button(
                f"Load {name}",
                on_click=widgets.open_page,
                args=["overview"],
                kwargs={"sample": name},
            )
    st.header("Or use your own logs", anchor=False)
    uploads = st.file_uploader(
        "Access logs, plain or compressed. The format is detected.", accept_multiple_files=True
    )
    if uploads and st.button("Add to the store", type="primary"):
        with st.spinner("Reading…"):
            stores.ingest_uploads(uploads, Path(startup.store), load_policy(startup.policy))
        st.rerun()
    st.caption("For large logs or a custom format, run this. The page notices by itself.")
    st.code("gateaudit ingest /var/log/nginx/access.log* --store DIR", language="bash")
