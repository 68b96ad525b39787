"""The data that all viewers share: snapshots, samples, policies and audits."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import IO

import streamlit as st

from gateaudit.audit.loading import load_policy
from gateaudit.audit.opening import ingest_logs, store_for
from gateaudit.audit.run import Audit, audit
from gateaudit.core.errors import InputError
from gateaudit.core.times import TimeRange
from gateaudit.dashboard.startup import Startup
from gateaudit.ingest.inputs import LogFile
from gateaudit.policies.model import Policy
from gateaudit.store.manifest import MANIFEST
from gateaudit.store.snapshot import Snapshot

SAMPLES = {
    "bcs": "A noisy MCP agent, and a release that starts leaking a field",
    "finance-os": "A nightly sync that hits its limit, and a client that hammers after 429",
    "ngensia": "An hour of operation warnings, and a client that repeats its commands",
}
# New data means working everything out again, so a large store is reopened less often.
_REQUESTS_A_SECOND_OF_PATIENCE = 100_000


def _version(folder: Path) -> tuple[int, int] | None:
    try:
        status = (folder / MANIFEST).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def exists(folder: Path) -> bool:
    return _version(folder) is not None


class _Latest:
    def __init__(self, folder: Path) -> None:
        readable = store_for([load_policy(Startup.current().policy)], folder)
        self.folder, self.version, self.opened = folder, _version(folder), time.monotonic()
        self.snapshot = Snapshot(readable)

    def is_current(self) -> bool:
        patience_s = self.snapshot.requests // _REQUESTS_A_SECOND_OF_PATIENCE
        return time.monotonic() - self.opened < patience_s or self.version == _version(self.folder)


@st.cache_resource(max_entries=4, show_spinner="Opening the store…", validate=_Latest.is_current)
def _latest(folder: str) -> _Latest:
    return _Latest(Path(folder))


@st.cache_resource(max_entries=4, show_spinner=False)
def _narrowed(
    _whole: Snapshot, identity: str, span: tuple[int, int], _time_range: TimeRange
) -> Snapshot:
    return Snapshot(_whole.folder, _time_range, _whole.manifest)


def snapshot_of(folder: Path, time_range: TimeRange | None = None) -> Snapshot:
    whole = _latest(str(folder.absolute())).snapshot
    time_range = time_range and time_range.dated(whole.extent.last_us)
    return (
        _narrowed(whole, whole.identity, time_range.span, time_range)
        if time_range and time_range != TimeRange()
        else whole
    )


def forget() -> None:
    _latest.clear()
    _narrowed.clear()


def audit_of(snapshot: Snapshot, policy: Policy) -> Audit:
    with st.spinner("Checking the rules…"):
        key = ("audit", policy.name, policy.model_dump_json(), time.strftime("%F", time.gmtime()))
        return snapshot.memo.get(key, lambda: audit(snapshot, policy))


@st.cache_resource(show_spinner="Loading the sample…")
def _sample(name: str) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="gateaudit-sample-")
    log = str(files("gateaudit.sample_logs") / f"{name}.jsonl.gz")
    ingest_logs([LogFile(log, named=True, shown_as=f"sample_logs/{name}.jsonl.gz")], folder.name)
    return folder


def sample_store(name: str) -> Path:
    """Apart from the user's own store, which synthetic traffic must never enter."""
    return Path(_sample(name).name)


def ingest_uploads(uploads: Sequence[IO[bytes]], folder: Path, policy: Policy) -> None:
    """Detection only: a `--log-format` from a viewer could name a file on the server."""
    with tempfile.TemporaryDirectory(prefix="gateaudit-upload-") as scratch:
        logs = []
        for number, upload in enumerate(uploads):
            path = Path(scratch) / str(number)
            with path.open("wb") as file:
                shutil.copyfileobj(upload, file)
            logs.append(LogFile(str(path), named=True, shown_as=upload.name))
        if not ingest_logs(logs, folder, policies=[policy]).sources:
            raise InputError("the upload holds no requests")
