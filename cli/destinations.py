"""Making sure, before any work is done, that each output can be written and destroys no input."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gateaudit.cli.options import LogOptions
from gateaudit.core.errors import InputError, StoreError
from gateaudit.ingest.inputs import STDIN, find_logs
from gateaudit.policies.model import Policy
from gateaudit.store.manifest import read_manifest
from gateaudit.store.schema import DEFAULT_STORE


def inputs_of(source: LogOptions, *policies: Policy | None) -> Iterator[str | Path]:
    """Every file that the command reads, however it was named."""
    yield from (each.name for each in find_logs([e for e in source.files if "://" not in e]))
    yield from (file for each in policies if each for file in each.files)
    yield from source.log_format or ()


def check_writable(
    outputs: Iterable[Path | None], inputs: Iterable[str | Path], store: Path | None
) -> None:
    """The logs that `store` was made from count as inputs too."""
    paths = [each for each in outputs if each and str(each) != STDIN]
    if not paths:
        return
    store = store or DEFAULT_STORE
    inputs = list(inputs)
    with suppress(StoreError):
        inputs += [*(each.path for each in read_manifest(store).sources.values() if each.head)]
    read = set(map(_identity, inputs)) - {None}
    written = Counter(map(os.path.realpath, paths))
    for path in paths:
        problem = None
        if _identity(path) in read:
            problem = "it is also an input"
        elif store.resolve() in path.resolve().parents:
            problem = "it is inside the store"
        elif written[os.path.realpath(path)] > 1 and not path.is_char_device():
            problem = "two outputs have this name"
        elif path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else "its folder does not exist"
        if problem:
            raise InputError(f"cannot write {path}: {problem}")


def _identity(name: str | Path) -> tuple[int, int] | None:
    """The same under every link to a regular file."""
    with suppress(OSError, ValueError):
        status = os.fstat(0) if name == STDIN else Path(name).stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
