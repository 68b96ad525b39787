"""Watching logs for growth and rotation."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gateaudit.core.errors import InputError
from gateaudit.ingest.inputs import LogFile, find_logs

INTERVAL_S = 1.0


def watch(arguments: Sequence[str], store: Path) -> Iterator[list[LogFile]]:
    """Yields the logs whenever any has changed, for ever."""
    seen: dict[int, tuple[LogFile, tuple[int, int, int]]] = {}
    while True:
        logs = []
        for argument in arguments:
            # During rotation a file is missing for a moment.
            with suppress(InputError):
                logs += find_logs([argument], skip=store.resolve())
        now = {stamp[0]: (log, stamp) for log in logs if (stamp := log.stamp())}
        # A file that was renamed away may have got more lines since the last look, and may still.
        for inode in seen.keys() - now.keys():
            now |= _renamed(inode, seen[inode][0].path.parent)
        if now != seen:
            seen = now
            yield [log for log, _ in now.values()]
        time.sleep(INTERVAL_S)


def _renamed(inode: int, folder: Path) -> dict[int, tuple[LogFile, tuple[int, int, int]]]:
    siblings = (LogFile(str(each), named=False) for each in folder.glob("*"))
    return {s[0]: (log, s) for log in siblings if (s := log.stamp()) and s[0] == inode}
