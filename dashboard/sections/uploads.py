"""Adding logs, a gateway's config or an OpenAPI file. No upload can reach a file of the server."""

from collections.abc import Callable
from pathlib import Path

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from gateaudit.core.errors import GateauditError, InputError
from gateaudit.dashboard import address, scope_bar, shelf, stores, words
from gateaudit.dashboard.parts import blocks, controls
from gateaudit.dashboard.startup import Startup
from gateaudit.ingest.formats.definition import built_in
from gateaudit.policies.openapi.operations import Api
from gateaudit.reports.document import counted
from gateaudit.reports.questions.gateway import Config, names_no_file
from gateaudit.store.plan import ReadOptions

_DETECTED = "Detect it"


def render(startup: Startup) -> None:
    if outcome := st.session_state.get("upload outcome"):
        tone, text, message = outcome
        blocks.banner(tone, text, blocks.sentence(message))
    logs, config, api = st.columns(3)
    with logs, blocks.card("logs", "Logs"):
        _logs(startup)
    with config, blocks.card("config", "Gateway config"):
        _config()
    with api, blocks.card("openapi", "OpenAPI file"):
        _openapi()


def _uploader(label: str) -> list[UploadedFile]:
    """It keeps its files after a failure, for another try, and is empty after a success."""
    key = f"upload {label}-{st.session_state.get('uploads done', 0)}"
    return st.file_uploader(
        label, accept_multiple_files=True, key=key, label_visibility="collapsed"
    )


def _submit(label: str, files: list[UploadedFile], work: Callable[[], str]) -> None:
    """The outcome stays until the next upload, whatever refreshes the page meanwhile."""
    if not st.button(label, type="primary", disabled=not files) or not files:
        return
    with st.spinner("Reading…"):
        try:
            st.session_state["upload outcome"] = "info", "Uploaded", work()
            st.session_state["uploads done"] = st.session_state.get("uploads done", 0) + 1
        except GateauditError as error:
            st.session_state["upload outcome"] = "error", "The upload failed", str(error)
    st.rerun()


def _logs(startup: Startup) -> None:
    blocks.note("Access logs, plain or compressed. They are added to the store.")
    files = _uploader("Logs")
    with st.expander("How to read them"):
        log_format = st.selectbox(
            words.LOG_FORMAT,
            [_DETECTED, *built_in()],
            accept_new_options=True,
            help="Choose one, or paste an nginx or Apache format.",
        )
        zone = st.text_input(words.LOG_ZONE, placeholder="For times that state none")
        proxies = st.number_input(
            words.PROXIES, 0, 100, None, help="Those that set X-Forwarded-For."
        )

    def work() -> str:
        stated = None if log_format == _DETECTED else log_format
        if stated and not names_no_file(stated):
            raise InputError(f"“{words.LOG_FORMAT}” takes a format's name or text, but no file")
        policies = [shelf.chosen_policy(startup, ""), shelf.started_policy(startup)]
        options = ReadOptions(stated, zone.strip() or None, proxies)
        ingested = stores.ingest_uploads(files, Path(startup.store), policies, options)
        was_sample = scope_bar.sample_of(startup)
        narrowing = ("since", "until", "range", "caller", "route") if was_sample else ()
        address.change(sample=scope_bar.OWN_LOGS * startup.demo, **dict.fromkeys(narrowing, ""))
        added = f"Added {counted(ingested.added, 'request')} from {counted(ingested.files, 'file')}"
        return "; ".join([added, *ingested.notes])

    _submit("Add to the store", files, work)


def _config() -> None:
    kinds = "of Envoy, Kong, Traefik, HAProxy or nginx, whose includes need `nginx -T`"
    blocks.note(blocks.sentence(kinds))
    files = _uploader("Gateway config")

    def work() -> str:
        config = Config.of_upload({each.name: each.getvalue() for each in files})
        policy = config.policy()
        upload = shelf.UploadedConfig(config, policy)
        address.change(policy=shelf.keep(upload, (each.getvalue() for each in files)))
        return (
            f"The policy is now {policy.name}, with {counted(len(policy.active_limits), 'limit')}"
        )

    _submit("Use as the policy", files, work)


def _openapi() -> None:
    blocks.note("One file, in JSON or YAML. Responses are then checked against it.")
    files = _uploader("OpenAPI file")

    def work() -> str:
        if files[1:]:
            raise InputError("bundle the OpenAPI files into one")
        api = Api(Path(files[0].name).name, content := files[0].getvalue())
        address.change(openapi=shelf.keep(api, [content]))
        return f"The audit now uses {api.name}, with {counted(len(api.operations), 'operation')}"

    _submit("Check against it", files, work)
    if uploaded := shelf.apis():
        names = {"": "The policy's own, if any", **{key: e.name for key, e in uploaded.items()}}
        controls.choice("In use", "openapi", names)
