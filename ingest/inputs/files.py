"""Logs on this machine: files, folders, globs and standard input."""

# Among many small files, pathlib would take longer than reading them does.
# ruff: noqa: PTH100, PTH110, PTH112, PTH113, PTH116, PTH118, PTH120, PTH123, PTH207, PTH208

import glob
import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from gateaudit.core.errors import InputError
from gateaudit.ingest.inputs.interface import Input, Stamp, UnreadableError

STDIN = "-"


@dataclass(frozen=True)
class LogFile(Input):
    shown_as: str | None = None
    descriptor: int | None = None
    """Of the file, if it is held open. It can then be read after it was moved or deleted."""

    @property
    def label(self) -> str:
        return _as_text(self.shown_as or self.name)

    @cached_property
    def location(self) -> str:
        return self.label if self.name == STDIN else _as_text(os.path.abspath(self.name))

    @property
    def _readable(self) -> str:
        return self.name if self.descriptor is None else f"/dev/fd/{self.descriptor}"

    def stamp(self) -> Stamp | None:
        try:
            status = os.stat(self._readable)
        except OSError:
            return None
        is_file = self.name != STDIN and stat.S_ISREG(status.st_mode)
        return (status.st_ino, status.st_size, status.st_ctime_ns) if is_file else None

    def open(self) -> io.BufferedReader:
        try:
            if self.name == STDIN:
                return open(sys.stdin.fileno(), "rb", closefd=False)
            return open(self._readable, "rb")
        except OSError as failure:
            raise UnreadableError(self.label, failure.strerror) from None


def _as_text(name: str) -> str:
    """Valid text, whatever bytes the file system holds."""
    return os.fsencode(name).decode(errors="replace")


def find_files(argument: str, skip: Path | None, left_out: list[str]) -> list[LogFile]:
    path = Path(argument)
    if argument == STDIN or (path.exists() and not path.is_dir()):
        return [LogFile(argument, named=True)]
    is_folder = path.is_dir()
    roots = [argument] if is_folder else glob.glob(argument, recursive=True)
    visited = {str(skip)} if skip else set()
    files = [file for root in roots for file in _files_in(str(Path(root)), visited, left_out)]
    if skip and not is_folder:
        is_stored = cache(lambda folder: Path(folder).resolve().is_relative_to(skip))
        files = [each for each in files if not is_stored(os.path.dirname(each))]
    if not files:
        problem = "the folder has no files" if is_folder else "no such file or folder"
        raise InputError(f"{argument}: {problem}")
    return [LogFile(each, named=False) for each in files]


def _files_in(root: str, visited: set[str], left_out: list[str]) -> Iterator[str]:
    """Links are followed. A broken one counts as a file, so that failing to read it is reported."""
    if os.path.isfile(root) or not os.path.exists(root):
        yield root
    elif not os.path.isdir(root):
        left_out.append(f"{root} (not a regular file)")
    elif os.path.realpath(root) not in visited:
        visited.add(os.path.realpath(root))
        try:
            names = sorted(os.listdir(root))
        except OSError as failure:
            raise InputError(f"cannot read {root}: {failure.strerror}") from None
        for name in names:
            child = name if root == os.curdir else os.path.join(root, name)
            if not name.startswith("."):
                yield from _files_in(child, visited, left_out)
            elif os.path.realpath(child) not in visited:
                left_out.append(f"{child} (hidden)")


def names_before_rotation(name: str) -> Iterator[str]:
    """What a file or a path may have been called before it was rotated."""
    name = re.sub(r"\.(gz|zst)$", "", name)
    yield name
    for suffix in re.finditer(r"(?=([._-]\d[\d._T-]*?)(\.[A-Za-z]+)?$)", name):
        yield name[: suffix.start()] + (suffix[2] or "")
