"""What every page shows while there are no logs."""

import streamlit as st

from gateaudit.audit.loading import load_policy
from gateaudit.dashboard import address, stores
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.sections import uploads
from gateaudit.dashboard.startup import Startup
from gateaudit.policies.view import View
from gateaudit.reports.figures import Charts
from gateaudit.reports.questions.traffic import timeline

_BUCKETS = 48


def render(startup: Startup) -> None:
    questions = (
        "Who uses how much, what would another limit do, and does the API keep its promises?"
    )
    blocks.heading("Welcome to gateaudit", [questions])
    blocks.subheading("Use your own logs")
    uploads.render(startup)
    blocks.note(
        blocks.sentence("for large logs, run `gateaudit ingest`. This page notices by itself")
    )
    blocks.subheading("Or look at a sample", "Each is a day of synthetic traffic")
    columns = st.columns(len(stores.SAMPLES))
    for column, (name, story) in zip(columns, stores.SAMPLES.items(), strict=True):
        with column, blocks.card(name, name):
            blocks.note(story)
            snapshot = stores.whole(stores.sample_store(name))
            rows = timeline(View(snapshot, load_policy(name)), _BUCKETS).to_pylist()
            controls.chart(Charts(snapshot).traffic(rows, _BUCKETS, height=170), name)
            own = address.all_of(name)
            blocks.buttons({f"Open {name}": address.link(address.HOME, **own)})
