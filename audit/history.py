"""What a store remembers of its findings, in a file beside the manifest.

It holds no text from a log, only fingerprints and keyed hashes. So a secret that a later policy
masks, or a request that is pruned, cannot live on here.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from gateaudit.core.errors import StoreError
from gateaudit.store.manifest import write_private

FORMAT_VERSION = 1
FILE = "history.json"

State = Literal["new", "known", "accepted", "gone", "back"]
News = Literal["new", "back", "lapsed", "spread"]
"""`lapsed` is a finding that is no longer accepted, and `spread` one that has new callers."""


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Acceptance(_Stored):
    reason: str
    expires: date
    policy: str


class Untold(_Stored):
    """News that some of the URLs of `--notify` have not had yet."""

    news: News
    callers: list[str] = []
    delivered: list[str] = []
    was_tried: bool = False


class Entry(_Stored):
    rule: str
    subject: str
    """A hash of the route or the caller."""
    first_us: int
    last_us: int
    state: State = "new"
    acceptance: Acceptance | None = None
    callers: list[str] | None = []
    """Hashes of those that it has reached. None once they are too many for another to be news."""
    share: float = 1
    """Of its subject's requests, those that were hits."""
    watched_us: int = 0
    quiet_runs: int = 0
    quiet_requests: int = 0
    """The audits with new requests, and the subject's requests, from `last_us` to `watched_us`."""
    untold: Untold | None = None


class _Version(_Stored):
    version: int = FORMAT_VERSION


class History(_Version):
    notifies: bool = False
    """Once `--notify` has been used, an audit by hand does not keep news from the next one."""
    findings: dict[str, Entry] = {}


def read_history(folder: Path) -> History:
    path = folder / FILE
    try:
        content = path.read_bytes()
        if _Version.model_validate_json(content).version <= FORMAT_VERSION:
            return History.model_validate_json(content)
        problem = "is from a newer gateaudit: upgrade"
    except FileNotFoundError:
        return History()
    except OSError as failure:
        problem = f"cannot be read: {failure.strerror}"
    except ValueError:
        problem = "is damaged: restore it, or delete it to have every finding count as new"
    raise StoreError(f"the history of findings, {path}, {problem}")


def write_history(folder: Path, history: History) -> None:
    draft = folder / f"{FILE}.tmp"
    try:
        write_private(draft, history.model_dump_json().encode())
        draft.replace(folder / FILE)
    except OSError as failure:
        raise _unwritable(folder, failure) from None


@contextmanager
def locked_history(folder: Path, patience_s: float) -> Iterator[History]:
    """Two audits at once must not both take a finding for new. Ingests need not wait for this."""
    lock = FileLock(folder / "history.lock", mode=0o600)
    try:
        lock.acquire(patience_s)
    except Timeout:
        raise StoreError(f"another audit is holding the history of findings in {folder}") from None
    except OSError as failure:
        raise _unwritable(folder, failure) from None
    try:
        yield read_history(folder)
    finally:
        lock.release()


def _unwritable(folder: Path, failure: OSError) -> StoreError:
    return StoreError(f"cannot write the history of findings in {folder}: {failure.strerror}")
