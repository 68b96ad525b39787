"""The snapshots that all viewers share, of the dashboard's own store and of the samples."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import IO

import streamlit as st

from gateaudit.audit.opening import ingest_logs, store_for
from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange
from gateaudit.dashboard import shelf
from gateaudit.dashboard.startup import Startup
from gateaudit.ingest.inputs import LogFile
from gateaudit.ingest.run import Ingested
from gateaudit.policies.model import Policy
from gateaudit.reports.questions.narrowing import narrowed
from gateaudit.store.manifest import MANIFEST
from gateaudit.store.plan import ReadOptions
from gateaudit.store.snapshot import Snapshot

SAMPLES = {
    "bcs": "A noisy MCP agent, and a release that starts leaking a field",
    "finance-os": "A nightly sync that hits its limit, and a client that hammers after 429",
    "ngensia": "An hour of operation warnings, and a client that repeats its commands",
}
# New data means working results out again, so a large store is reopened less often.
_REQUESTS_A_SECOND_OF_PATIENCE = 100_000


def exists(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


class _Latest:
    def __init__(self, folder: Path) -> None:
        self._policy = shelf.started_policy(Startup.current())
        readable = store_for([self._policy], folder)
        self._manifest, self._opened = folder / MANIFEST, time.monotonic()
        self._stamp = shelf.stamp(self._manifest)
        self.snapshot = Snapshot(readable)

    def is_current(self) -> bool:
        """A policy that was edited may mask more."""
        if self._policy is not shelf.started_policy(Startup.current()):
            return False
        patience_s = self.snapshot.requests // _REQUESTS_A_SECOND_OF_PATIENCE
        is_recent = time.monotonic() - self._opened < patience_s
        return is_recent or self._stamp == shelf.stamp(self._manifest)


@st.cache_resource(max_entries=4, show_spinner="Opening the store…", validate=_Latest.is_current)
def _latest(folder: str) -> _Latest:
    return _Latest(Path(folder))


def whole(folder: Path) -> Snapshot:
    return _latest(str(folder.absolute())).snapshot


@st.cache_resource(max_entries=4, show_spinner=False)
def _within(_whole: Snapshot, _time_range: TimeRange, key: str) -> Snapshot:
    return Snapshot(_whole.folder, _time_range, _whole.manifest, verify=bool(_whole.damaged))


def within(everything: Snapshot, time_range: TimeRange) -> Snapshot:
    if time_range == TimeRange() and str(time_range.zone) == "UTC":
        return everything
    return _within(everything, time_range, _key(everything, time_range))


@st.cache_resource(max_entries=6, show_spinner=False)
def _only(_in_range: Snapshot, _policy: Policy, caller: str, route: str, key: str) -> Snapshot:
    return narrowed(_in_range, _policy, caller, route)


def only(in_range: Snapshot, policy: Policy, caller: str, route: str) -> Snapshot:
    if not (caller or route):
        return in_range
    key = _key(in_range, in_range.time_range) + policy.limits_key
    return _only(in_range, policy, caller, route, key)


def _key(snapshot: Snapshot, time_range: TimeRange) -> str:
    return f"{snapshot.identity} {time_range.span} {time_range.zone}"


def forget() -> None:
    for each in (_latest, _within, _only):
        each.clear()


@st.cache_resource(show_spinner="Loading the sample…")
def _sample(name: str) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="gateaudit-sample-")
    log = str(files("gateaudit.sample_logs") / f"{name}.jsonl.gz")
    ingest_logs([LogFile(log, named=True, shown_as=f"{name}.jsonl.gz")], folder.name)
    return folder


def sample_store(name: str) -> Path:
    """Apart from the user's own store, which synthetic traffic must never enter."""
    return Path(_sample(name).name)


def ingest_uploads(
    uploads: Sequence[IO[bytes]], folder: Path, policies: Sequence[Policy], options: ReadOptions
) -> Ingested:
    with tempfile.TemporaryDirectory(prefix="gateaudit-upload-") as scratch:
        logs = []
        for number, upload in enumerate(uploads):
            path = Path(scratch) / str(number)
            upload.seek(0)
            with path.open("wb") as file:
                shutil.copyfileobj(upload, file)
            logs.append(LogFile(str(path), named=True, shown_as=upload.name))
        ingested = ingest_logs(logs, folder, policies=policies, options=options)
    _latest.clear()
    if not ingested.sources:
        raise InputError("; ".join(["the upload holds no requests", *ingested.notes]))
    return ingested
