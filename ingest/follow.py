"""Watching logs for growth and rotation."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from gateaudit.core.errors import InputError
from gateaudit.ingest.inputs.buckets import is_url
from gateaudit.ingest.inputs.files import LogFile, find_files, names_before_rotation
from gateaudit.ingest.inputs.interface import Stamp

INTERVAL_S = 1.0
_MOST_HELD_OPEN = 200
# A server goes on writing to a file that was moved away until it is told to reopen its log.
_HELD_AFTER_MOVE_S = 300


class Follower:
    """Lines that were written just before a rotation are in a file of another name, or of none.

    A log that is moved, compressed or deleted is read through a descriptor that is held open. One
    that is copied and truncated is found again among its neighbours.
    """

    def __init__(
        self, arguments: Sequence[str], store: Path, notify: Callable[[str], None]
    ) -> None:
        """Make this before the first ingest, so that a rotation during that is noticed."""
        if any(map(is_url, arguments)):
            raise InputError("--follow is for local files: for a bucket, repeat the ingest")
        self._arguments, self._store, self._notify = arguments, store.resolve(), notify
        self._held: dict[int, tuple[LogFile, float]] = {}
        self._seen: dict[str, Stamp] = {}
        self._sizes: dict[int, int] = {}
        listed = self._listed()
        self._hold(listed)
        # Rotated files that are there already are not wanted, under whatever name they get later.
        self._old = {stamp[:2] for each in _rotated(listed) if (stamp := each.stamp())}
        self._started = time.time()
        self._unsettled: dict[str, Stamp] = {}

    def close(self) -> None:
        for log, _ in self._held.values():
            os.close(cast(int, log.descriptor))
        self._held.clear()

    def __iter__(self) -> Iterator[list[LogFile]]:
        """Yields the logs whenever any has changed, for ever."""
        while True:
            if logs := self.look():
                yield logs
            time.sleep(INTERVAL_S)

    def look(self) -> list[LogFile]:
        """All the logs to read, or none if nothing has changed."""
        listed = self._listed()
        self._hold(listed)
        copies = list(
            filter(self._is_new_copy, _rotated([*listed, *(e for e, _ in self._held.values())]))
        )
        logs = {stamp[0]: (log, stamp) for log in (*copies, *listed) if (stamp := log.stamp())}
        self._notice_truncation(logs.values(), listed)
        logs = {
            inode: (log, stamp) for inode, (log, _) in self._held.items() if (stamp := log.stamp())
        } | logs
        now = {f"{inode} {log.name}": stamp for inode, (log, stamp) in logs.items()}
        changed, self._seen = now != self._seen, now
        return [log for log, _ in logs.values()] if changed else []

    def _listed(self) -> list[LogFile]:
        logs = []
        for argument in self._arguments:
            # During rotation a file is missing for a moment.
            with suppress(InputError):
                logs += find_files(argument, self._store, [])
        # One that is gone by the time it is read must not stop the others.
        return [replace(each, named=False) for each in logs]

    def _hold(self, listed: list[LogFile]) -> None:
        now = time.monotonic()
        stamps = {stamp: log for log in listed if (stamp := log.stamp())}
        for stamp in sorted(stamps, key=lambda each: -each[2])[:_MOST_HELD_OPEN]:
            held = self._held.get(stamp[0])
            with suppress(OSError):
                descriptor = (
                    held[0].descriptor if held else os.open(stamps[stamp].name, os.O_RDONLY)
                )
                self._held[stamp[0]] = replace(stamps[stamp], descriptor=descriptor), now
        for inode, (log, listed_at) in list(self._held.items()):
            is_read = self._seen.get(f"{inode} {log.name}") == log.stamp()
            if now - listed_at > _HELD_AFTER_MOVE_S and is_read:
                os.close(cast(int, self._held.pop(inode)[0].descriptor))

    def _is_new_copy(self, log: LogFile) -> bool:
        """It must also have stopped growing, since a copy or an archive takes a while to write."""
        stamp = log.stamp()
        if stamp is None or stamp[:2] in self._old:
            return False
        was, self._unsettled[log.name] = self._unsettled.get(log.name), stamp
        with suppress(OSError):
            # Compressing an old file keeps its time of last writing.
            return was == stamp and Path(log.name).stat().st_mtime >= self._started - INTERVAL_S
        return False

    def _notice_truncation(
        self, logs: Iterable[tuple[LogFile, Stamp]], listed: list[LogFile]
    ) -> None:
        sizes = {stamp[0]: stamp[1] for _, stamp in logs}
        for log in listed:
            stamp = log.stamp()
            if stamp and stamp[1] < self._sizes.get(stamp[0], 0) and not _rotated([log]):
                self._notify(
                    f"{log.label} was truncated, and no copy is beside it: "
                    "unless the copy's folder is followed too, "
                    "the lines of its last second are missing"
                )
        self._sizes = sizes


def _rotated(logs: Iterable[LogFile]) -> list[LogFile]:
    """Neighbours with names such as `access.log.1`, `access.log-20260504.gz` or `access.1.log`."""
    by_folder = defaultdict(set)
    for log in logs:
        by_folder[Path(log.name).parent].add(Path(log.name).name)
    found = []
    for folder, names in by_folder.items():
        with suppress(OSError):
            for each in folder.iterdir():
                if each.name not in names and not names.isdisjoint(
                    names_before_rotation(each.name)
                ):
                    found.append(LogFile(str(each), named=False))
    return found
