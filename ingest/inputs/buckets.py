"""Logs in object storage: one object, a prefix or a glob."""

import io
import re
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from gateaudit.core.errors import InputError
from gateaudit.ingest.inputs.clouds import SCHEMES, cause_of, connect
from gateaudit.ingest.inputs.interface import Input, Stamp, UnreadableError

AT_A_TIME = 16
_REQUEST_BYTES = 8 << 20
_WILDCARD = re.compile(r"[*?\[]")


def is_url(text: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z\d]+://", text) is not None


@dataclass(frozen=True)
class BucketObject(Input):
    size: int
    changed_ns: int
    started: list[Future[io.BufferedReader]] = field(default_factory=list, compare=False)
    """Its download, if that was begun ahead of its turn."""

    def stamp(self) -> Stamp:
        return 0, self.size, self.changed_ns

    def open(self) -> io.BufferedReader:
        return self.started.pop().result() if self.started else self.download()

    def download(self) -> io.BufferedReader:
        # The time of a change is in whole seconds. Within that second, the object could be
        # replaced after it was read, by one with the same stamp.
        time.sleep(min(max(self.changed_ns / 1e9 + 1 - time.time(), 0), 1))
        reader: io.BufferedReader = io.BufferedReader(
            _Download(self.name), min(self.size + 1, _REQUEST_BYTES)
        )
        reader.peek(1)
        return reader


class _Download(io.RawIOBase):
    """Reads by ranges, so that an object of any size is streamed."""

    def __init__(self, url: str) -> None:
        self._url = url
        with _explained(url):
            storage, path = _located(url)
            self._file = storage.open_input_file(path)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        with _explained(self._url):
            return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _explained(self._url):
            return int(self._file.readinto(buffer))


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UnreadableError(url, "it is not there any more") from None
    except (OSError, pa.ArrowException) as failure:
        raise UnreadableError(url, cause_of(failure)) from None


def _located(url: str) -> tuple[Any, str]:
    scheme, _, path = url.partition("://")
    return connect(scheme, path.partition("/")[0]), path


def downloading_ahead(logs: Sequence[Input]) -> Generator[Input, None, None]:
    """The same logs. Of those in buckets, the next few have begun to download."""
    with ThreadPoolExecutor(AT_A_TIME) as pool:
        waiting: deque[Input] = deque()
        for log in logs:
            waiting.append(
                replace(log, started=[pool.submit(log.download)])
                if isinstance(log, BucketObject)
                else log
            )
            if len(waiting) > AT_A_TIME:
                yield waiting.popleft()
        yield from waiting


def is_gone(url: str) -> bool:
    """Only if the bucket says so: an object that cannot be asked about may still be there."""
    with suppress(InputError), _explained(url):
        storage, path = _located(url)
        return not storage.get_file_info(path).is_file
    return False


def find_objects(url: str, left_out: list[str]) -> list[Input]:
    scheme, _, path = url.partition("://")
    if scheme not in SCHEMES:
        raise InputError(
            f"{scheme}:// cannot be read: give files, or an s3://, gs:// or az:// prefix"
        )
    if not re.match(r"[\w.$-]+(/|$)", path) or re.search(r"\?.*=", path):
        # The URL is not repeated, since what is wrong with it is likely a key or a signature.
        raise InputError(f"write {scheme}://BUCKET/PREFIX, and give credentials in the environment")
    with _explained(url):
        storage, _ = _located(url)
        found = list(_Lister(storage).objects(path))
    depth, logs = path.rstrip("/").count("/") + 1, list[Input]()
    for each in found:
        name = f"{scheme}://{each.path}"
        if any(part.startswith(".") for part in each.path.split("/")[depth:]):
            left_out.append(f"{name} (hidden)")
        else:
            logs.append(BucketObject(name, each.path == path, each.size, each.mtime_ns or 0))
    if not logs:
        raise InputError(f"{url}: no object has this name or prefix")
    return logs


class _Lister:
    """Goes folder by folder, so that a narrow glob does not list a whole bucket."""

    def __init__(self, storage: Any) -> None:
        self._storage = storage

    def objects(self, path: str) -> Iterable[Any]:
        bucket, *parts = path.rstrip("/").split("/")
        if not parts:
            return self._matching(bucket, [])
        exact = self._storage.get_file_info(path.rstrip("/"))
        if exact.is_file and not path.endswith("/"):
            return [exact]
        if _WILDCARD.search(path):
            return self._matching(bucket, parts)
        # As in the clouds' own tools, a prefix may end in the middle of a name.
        return (
            self._matching(path.rstrip("/"), [])
            if exact.type.name == "Directory" or path.endswith("/")
            else self._matching(bucket, [*parts[:-1], f"{parts[-1]}*"])
        )

    def _matching(self, folder: str, parts: list[str]) -> Iterator[Any]:
        if not parts or parts == ["**"]:
            yield from (each for each in self._list(folder, recursive=True) if each.is_file)
            return
        first, *rest = parts
        if rest and not _WILDCARD.search(first):
            yield from self._matching(f"{folder}/{first}", rest)
            return
        if first == "**":
            yield from self._matching(folder, rest)
        for child in self._list(folder, recursive=False):
            if child.is_file:
                yield from [child] if not rest and fnmatchcase(child.base_name, first) else []
            elif fnmatchcase(child.base_name, first):
                yield from self._matching(child.path, parts if first == "**" else rest)

    def _list(self, folder: str, *, recursive: bool) -> list[Any]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(folder, allow_not_found=True, recursive=recursive)
        return list(self._storage.get_file_info(selector))
